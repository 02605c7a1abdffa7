/*
 * Runs device batches. It queues up to RONDEL_GPU_DEPTH rounds at a time, phase
 * by phase and in order, whichever batches they belong to.
 *
 * Stages wait for each other on the GPU, by events, and so does a round for the
 * last one in its buffer. The host only waits until local ranks have queued the
 * stages that it depends on. It polls the GPU to retire rounds, and where data
 * goes through host memory.
 */
#include "ops/cuda/paths/adasum.h"
#include "ops/cuda/select.h"

/* A phase returns RONDEL_DONE if it has no round to work on. */
typedef rondel_progress phase(rondel_cuda *cuda,
                              rondel_gpu_batch_status *batch_status);

static rondel_round *round_of(rondel_cuda *cuda, uint64_t number)
{
    return &cuda->buffers.rounds[number % RONDEL_GPU_DEPTH];
}

static rondel_inflight *inflight_of(rondel_cuda *cuda, uint64_t number)
{
    return &cuda->buffers.inflight[number % RONDEL_GPU_INFLIGHT];
}

static bool has_room(const rondel_pipeline *pipeline)
{
    return pipeline->queued[RONDEL_STAGE_PACK] - pipeline->retired <
           RONDEL_GPU_INFLIGHT;
}

static void count_stage(rondel_cuda *cuda, rondel_gpu_stage stage)
{
    uint64_t rounds = ++cuda->pipeline.queued[stage];

    if (cuda->path->shares_buffers && cuda->status == RONDEL_OK)
        rondel__peer_flags_post(&cuda->peer_flags, stage, rounds);
}

static void end_stage(rondel_cuda *cuda, rondel_round *round,
                      rondel_gpu_stage stage)
{
    rondel__stream_record(rondel__cuda_stream(cuda, stage), round->done[stage]);
    count_stage(cuda, stage);
}

static void give_back(rondel_cuda *cuda, rondel_gpu_batch_status *batch_status)
{
    cuda->splitter.state = RONDEL_SPLITTER_IDLE;
    batch_status->taken = true;
}

static void end_launches(rondel_cuda *cuda, CUevent fence,
                         rondel_gpu_batch_status *batch_status)
{
    if (cuda->path->release_turn)
        cuda->path->release_turn(cuda);
    batch_status->fence = fence;
}

/* Its caller has launched this batch, so it only has to be retired. It counts
 * as a round, as it is one on ranks that did not launch early, and all must
 * take the same buffer next. */
static void follow_launched(rondel_cuda *cuda,
                            rondel_gpu_batch_status *batch_status)
{
    rondel_inflight *inflight = inflight_of(cuda, cuda->pipeline.prepared++);

    inflight->fence = cuda->splitter.batch->fence;
    inflight->last = true;
    for (int stage = 0; stage < RONDEL_STAGE_COUNT; stage++)
        count_stage(cuda, (rondel_gpu_stage)stage);
    give_back(cuda, batch_status);
    end_launches(cuda, inflight->fence, batch_status);
}

static rondel_progress begin_batch(rondel_cuda *cuda,
                                   rondel_gpu_batch_status *batch_status)
{
    const rondel_pipeline *pipeline = &cuda->pipeline;
    const rondel_device_path *path = cuda->path;
    rondel_splitter *splitter = &cuda->splitter;
    rondel_progress progress;

    if (splitter->state != RONDEL_SPLITTER_WAITING)
        return RONDEL_DONE;
    if (!has_room(pipeline) || ((path->take_turn || splitter->batch->fence) &&
                                pipeline->queued[RONDEL_STAGE_UNPACK] <
                                    pipeline->queued[RONDEL_STAGE_PACK]))
        return RONDEL_BLOCKED;
    progress = path->take_turn ? path->take_turn(cuda) : RONDEL_DONE;
    if (progress != RONDEL_DONE)
        return progress;
    if (splitter->batch->fence)
        follow_launched(cuda, batch_status);
    else if (splitter->batch->reduction.op == RONDEL_ADASUM)
        rondel__gpu_adasum_plan(cuda);
    else
        rondel__splitter_plan(cuda);
    return RONDEL_MOVED;
}

/* Makes the packing wait for all that read the buffer's last round. Returns
 * false if some of them have not queued their reads yet. */
static bool await_buffer(rondel_cuda *cuda, uint64_t number)
{
    rondel_gpu_stream stream = rondel__cuda_stream(cuda, RONDEL_STAGE_PACK);
    uint64_t last = number - RONDEL_GPU_DEPTH;

    if (number < RONDEL_GPU_DEPTH)
        return true;
    if (cuda->pipeline.queued[RONDEL_STAGE_UNPACK] <= last ||
        (cuda->path->shares_buffers &&
         !rondel__peer_flags_await(&cuda->peer_flags, stream,
                                   RONDEL_STAGE_UNPACK, last)))
        return false;
    rondel__stream_wait(stream,
                        round_of(cuda, last)->done[RONDEL_STAGE_UNPACK]);
    return true;
}

static rondel_progress pack(rondel_cuda *cuda,
                            rondel_gpu_batch_status *batch_status)
{
    uint64_t number = cuda->pipeline.queued[RONDEL_STAGE_PACK];
    rondel_round *round = round_of(cuda, number);

    if (cuda->splitter.state != RONDEL_SPLITTER_SPLITTING)
        return RONDEL_DONE;
    if (!has_room(&cuda->pipeline) || !await_buffer(cuda, number))
        return RONDEL_BLOCKED;
    round->number = number;
    round->timer = &inflight_of(cuda, number)->timer;
    round->timer->running = rondel__timeline_active(cuda->params.timeline);
    rondel__round_pack(cuda, round);
    end_stage(cuda, round, RONDEL_STAGE_PACK);
    if (round->plan.algorithm->whole)
        cuda->splitter.state = RONDEL_SPLITTER_LENDING;
    else if (round->last)
        give_back(cuda, batch_status);
    return RONDEL_MOVED;
}

static rondel_progress prepare(rondel_cuda *cuda,
                               rondel_gpu_batch_status *batch_status)
{
    rondel_pipeline *pipeline = &cuda->pipeline;
    rondel_round *round = round_of(cuda, pipeline->prepared);
    rondel_progress progress = RONDEL_DONE;

    (void)batch_status;
    if (pipeline->prepared == pipeline->queued[RONDEL_STAGE_PACK])
        return RONDEL_DONE;
    if (round->plan.algorithm->prepare)
        progress =
            rondel__stream_query(rondel__cuda_stream(cuda, RONDEL_STAGE_PACK),
                                 round->done[RONDEL_STAGE_PACK])
                ? round->plan.algorithm->prepare(cuda, round)
                : RONDEL_POLLING;
    pipeline->prepared += progress == RONDEL_DONE;
    return progress == RONDEL_DONE ? RONDEL_MOVED : progress;
}

static rondel_progress exchange(rondel_cuda *cuda,
                                rondel_gpu_batch_status *batch_status)
{
    uint64_t number = cuda->pipeline.queued[RONDEL_STAGE_EXCHANGE];
    rondel_round *round = round_of(cuda, number);
    rondel_round_step *step;
    rondel_progress progress;

    (void)batch_status;
    if (number == cuda->pipeline.prepared)
        return RONDEL_DONE;
    if (!round->exchanging)
        rondel__stream_wait(rondel__exchange_stream(cuda),
                            round->done[RONDEL_STAGE_PACK]);
    round->exchanging = true;
    step = round->plan.algorithm->steps[round->step];
    if (!step) {
        end_stage(cuda, round, RONDEL_STAGE_EXCHANGE);
        return RONDEL_MOVED;
    }
    progress = step(cuda, round);
    round->step += progress == RONDEL_DONE;
    return progress == RONDEL_DONE ? RONDEL_MOVED : progress;
}

/* A round's own events are recorded again long before it is retired. */
static CUevent record_fence(rondel_cuda *cuda, const rondel_round *round)
{
    rondel_inflight *inflight = inflight_of(cuda, round->number);

    if (cuda->status == RONDEL_OK)
        cuda->status = rondel__gpu_create_event(&cuda->gpu, &inflight->event,
                                                CU_EVENT_DISABLE_TIMING);
    rondel__stream_record(rondel__cuda_stream(cuda, RONDEL_STAGE_UNPACK),
                          inflight->event);
    inflight->last = round->last;
    inflight->fence = inflight->event;
    return inflight->fence;
}

static rondel_progress unpack(rondel_cuda *cuda,
                              rondel_gpu_batch_status *batch_status)
{
    uint64_t number = cuda->pipeline.queued[RONDEL_STAGE_UNPACK];
    rondel_gpu_stream stream = rondel__cuda_stream(cuda, RONDEL_STAGE_UNPACK);
    rondel_round *round = round_of(cuda, number);
    CUevent fence;

    if (number == cuda->pipeline.queued[RONDEL_STAGE_EXCHANGE])
        return RONDEL_DONE;
    if (round->plan.algorithm->gathers &&
        !rondel__peer_flags_await(&cuda->peer_flags, stream,
                                  RONDEL_STAGE_EXCHANGE, number))
        return RONDEL_BLOCKED;
    rondel__stream_wait(stream, round->done[RONDEL_STAGE_EXCHANGE]);
    rondel__round_unpack(cuda, round);
    end_stage(cuda, round, RONDEL_STAGE_UNPACK);
    fence = record_fence(cuda, round);
    if (round->plan.algorithm->whole)
        give_back(cuda, batch_status);
    if (round->last)
        end_launches(cuda, fence, batch_status);
    return RONDEL_MOVED;
}

/* An aborted or failed NCCL kernel ends like any other, so a batch succeeds
 * only if the path has no error afterwards. */
static rondel_progress retire(rondel_cuda *cuda,
                              rondel_gpu_batch_status *batch_status)
{
    rondel_pipeline *pipeline = &cuda->pipeline;
    rondel_inflight *inflight = inflight_of(cuda, pipeline->retired);
    bool finished;

    if (pipeline->retired == pipeline->queued[RONDEL_STAGE_UNPACK])
        return RONDEL_DONE;
    finished = rondel__stream_query(
        rondel__cuda_stream(cuda, RONDEL_STAGE_UNPACK), inflight->fence);
    if (cuda->path->check_errors && cuda->status == RONDEL_OK)
        cuda->path->check_errors(cuda);
    if (!finished)
        return RONDEL_POLLING;
    pipeline->retired++;
    rondel__timer_report(&inflight->timer, &cuda->gpu, cuda->params.timeline);
    batch_status->finished = inflight->last;
    return RONDEL_MOVED;
}

/* Does one piece of work. The exchange comes last, as it may have work at every
 * poll and would starve the others. After a failure, kernels may still be
 * running. */
static rondel_progress advance(rondel_cuda *cuda,
                               rondel_gpu_batch_status *batch_status)
{
    static phase *const phases[] = {retire, unpack,  begin_batch,
                                    pack,   prepare, exchange};
    rondel_progress progress = RONDEL_BLOCKED;

    for (size_t i = 0; i < RONDEL_COUNT_OF(phases); i++) {
        progress =
            rondel__progress_of_both(progress, phases[i](cuda, batch_status));
        if (progress == RONDEL_MOVED || cuda->status != RONDEL_OK)
            break;
    }
    return progress;
}

void rondel__cuda_start(rondel_cuda *cuda, const rondel_batch *batch)
{
    cuda->splitter.batch = batch;
    cuda->splitter.state = RONDEL_SPLITTER_WAITING;
}

rondel_progress rondel__cuda_poll(rondel_cuda *cuda,
                                  rondel_gpu_batch_status *batch_status,
                                  rondel_status *status)
{
    rondel_progress progress = RONDEL_BROKEN;

    *batch_status = (rondel_gpu_batch_status){0};
    if (!cuda->path)
        return rondel__select_path_poll(cuda, status);
    if (cuda->status == RONDEL_OK)
        cuda->status = rondel__gpu_enter(&cuda->gpu);
    if (cuda->status == RONDEL_OK) {
        progress = advance(cuda, batch_status);
        rondel__gpu_leave(&cuda->gpu);
    }
    *status = cuda->status;
    return *status == RONDEL_OK ? progress : RONDEL_BROKEN;
}
