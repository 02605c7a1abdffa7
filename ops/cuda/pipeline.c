/*
 * Runs device batches. It takes up to RONDEL_GPU_DEPTH rounds at a time through
 * their phases, in order, whichever batches they belong to.
 *
 * A rank's own stages wait for each other on the GPU, by events. It waits for
 * local ranks on the host, by their flags. A buffer is packed again once every
 * rank that reads it has unpacked.
 */
#include "ops/cuda/paths/nccl_thread.h"
#include "ops/cuda/select.h"

/* A phase returns RONDEL_DONE if it has no round to work on. */
typedef rondel_progress phase(rondel_cuda *cuda,
                              rondel_gpu_batch_status *batch_status);

static rondel_round *round_of(rondel_cuda *cuda, uint64_t number)
{
    return &cuda->buffers.rounds[number % RONDEL_GPU_DEPTH];
}

static void end_stage(rondel_cuda *cuda, rondel_round *round,
                      rondel_gpu_stage stage)
{
    rondel__stream_record(rondel__cuda_stream(cuda, stage), round->done[stage]);
    cuda->pipeline.queued[stage]++;
}

static bool is_free(const rondel_cuda *cuda, uint64_t number)
{
    uint64_t earlier = number + 1 - rondel__min(number + 1, RONDEL_GPU_DEPTH);

    return cuda->path->shares_buffers
               ? rondel__peer_flags_reached(&cuda->peer_flags,
                                            RONDEL_STAGE_UNPACK, earlier)
               : cuda->pipeline.finished[RONDEL_STAGE_UNPACK] >= earlier;
}

static rondel_progress pack(rondel_cuda *cuda,
                            rondel_gpu_batch_status *batch_status)
{
    uint64_t number = cuda->pipeline.queued[RONDEL_STAGE_PACK];
    rondel_round *round = round_of(cuda, number);

    if (!cuda->splitter.batch)
        return RONDEL_DONE;
    if (!is_free(cuda, number))
        return RONDEL_BLOCKED;
    round->number = number;
    round->timer.running = rondel__timeline_active(cuda->params.timeline);
    rondel__round_pack(cuda, round);
    end_stage(cuda, round, RONDEL_STAGE_PACK);
    batch_status->taken = round->last;
    if (round->last)
        cuda->splitter.batch = NULL;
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
        progress = cuda->pipeline.finished[RONDEL_STAGE_PACK] > round->number
                       ? round->plan.algorithm->prepare(cuda, round)
                       : RONDEL_BLOCKED;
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
    if (round->step == 0 && !round->plan.algorithm->prepare)
        rondel__stream_wait(rondel__exchange_stream(cuda),
                            round->done[RONDEL_STAGE_PACK]);
    step = round->plan.algorithm->steps[round->step];
    if (!step) {
        end_stage(cuda, round, RONDEL_STAGE_EXCHANGE);
        return RONDEL_MOVED;
    }
    progress = cuda->nccl_thread
                   ? rondel__nccl_thread_run(cuda->nccl_thread, step, round)
                   : step(cuda, round);
    round->step += progress == RONDEL_DONE;
    return progress == RONDEL_DONE ? RONDEL_MOVED : progress;
}

static rondel_progress unpack(rondel_cuda *cuda,
                              rondel_gpu_batch_status *batch_status)
{
    uint64_t number = cuda->pipeline.queued[RONDEL_STAGE_UNPACK];
    rondel_round *round = round_of(cuda, number);

    if (number == cuda->pipeline.queued[RONDEL_STAGE_EXCHANGE])
        return RONDEL_DONE;
    if (round->plan.algorithm->gathers &&
        !rondel__peer_flags_reached(&cuda->peer_flags, RONDEL_STAGE_EXCHANGE,
                                    number + 1))
        return RONDEL_BLOCKED;
    rondel__stream_wait(rondel__cuda_stream(cuda, RONDEL_STAGE_UNPACK),
                        round->done[RONDEL_STAGE_EXCHANGE]);
    rondel__round_unpack(cuda, round);
    end_stage(cuda, round, RONDEL_STAGE_UNPACK);
    if (round->last)
        batch_status->fence = round->done[RONDEL_STAGE_UNPACK];
    return RONDEL_MOVED;
}

static rondel_progress retire_stage(rondel_cuda *cuda, rondel_gpu_stage stage,
                                    rondel_gpu_batch_status *batch_status)
{
    uint64_t *finished = &cuda->pipeline.finished[stage];
    rondel_round *round = round_of(cuda, *finished);

    if (*finished == cuda->pipeline.queued[stage])
        return RONDEL_DONE;
    if (!rondel__stream_query(rondel__cuda_stream(cuda, stage),
                              round->done[stage]))
        return RONDEL_POLLING;
    ++*finished;
    if (cuda->path->shares_buffers)
        rondel__peer_flags_post(&cuda->peer_flags, stage, *finished);
    if (stage == RONDEL_STAGE_UNPACK) {
        rondel__timer_report(&round->timer, &cuda->gpu, cuda->params.timeline);
        batch_status->finished = round->last;
    }
    return RONDEL_MOVED;
}

/* A round's stages are retired in order, whichever event is seen first. */
static rondel_progress retire(rondel_cuda *cuda,
                              rondel_gpu_batch_status *batch_status)
{
    const uint64_t *finished = cuda->pipeline.finished;
    rondel_progress progress = RONDEL_DONE;

    for (int i = 0; i < RONDEL_STAGE_COUNT && progress != RONDEL_MOVED; i++)
        if (i == 0 || finished[i] < finished[i - 1])
            progress = rondel__progress_of_both(
                progress,
                retire_stage(cuda, (rondel_gpu_stage)i, batch_status));
    return progress;
}

/* Does one piece of work. Retiring comes first, as peers wait for it. The
 * exchange comes last, as it may have work at every poll and would starve the
 * others. After a failure, kernels may still be running. */
static rondel_progress advance(rondel_cuda *cuda,
                               rondel_gpu_batch_status *batch_status)
{
    static phase *const phases[] = {retire, unpack, pack, prepare, exchange};
    rondel_progress progress = RONDEL_BLOCKED;

    for (size_t i = 0; i < RONDEL_COUNT_OF(phases); i++) {
        progress =
            rondel__progress_of_both(progress, phases[i](cuda, batch_status));
        if (progress == RONDEL_MOVED || cuda->status != RONDEL_OK)
            return progress;
    }
    if (cuda->path->check_errors)
        cuda->path->check_errors(cuda);
    return progress;
}

void rondel__cuda_start(rondel_cuda *cuda, const rondel_batch *batch)
{
    cuda->splitter.batch = batch;
    cuda->splitter.plan.algorithm = NULL;
}

rondel_progress rondel__cuda_poll(rondel_cuda *cuda,
                                  rondel_gpu_batch_status *batch_status,
                                  rondel_status *status)
{
    rondel_progress progress = RONDEL_BROKEN;

    *batch_status = (rondel_gpu_batch_status){0};
    if (!cuda->path)
        return rondel__select_path_poll(cuda, status);
    if (!cuda->splitter.plan.algorithm)
        rondel__splitter_plan(cuda);
    if (cuda->status == RONDEL_OK)
        cuda->status = rondel__gpu_enter(&cuda->gpu);
    if (cuda->status == RONDEL_OK) {
        progress = advance(cuda, batch_status);
        rondel__gpu_leave(&cuda->gpu);
    }
    *status = cuda->status;
    return *status == RONDEL_OK ? progress : RONDEL_BROKEN;
}
