#include "ops/cuda/pipeline.h"

#include "ops/cuda/driver/state.h"

/* Each phase gives RONDEL_DONE if it has no round to work on. */
typedef rondel_progress phase(rondel_cuda *cuda,
                              rondel_gpu_batch_status *batch_status);

static rondel_round *round_of(rondel_cuda *cuda, uint64_t number)
{
    return &cuda->buffers.rounds[number % RONDEL_GPU_DEPTH];
}

static void close_stage(rondel_cuda *cuda, rondel_round *round,
                        rondel_gpu_stage stage)
{
    rondel__queue_record(rondel__cuda_queue(cuda, stage), round->done[stage]);
    cuda->pipeline.queued[stage]++;
}

static bool is_free(const rondel_cuda *cuda, uint64_t number)
{
    uint64_t earlier = number + 1 - rondel__min(number + 1, RONDEL_GPU_DEPTH);

    return cuda->path->shares_buffers
               ? rondel__bulletin_reached(&cuda->bulletin, RONDEL_STAGE_UNPACK,
                                          earlier)
               : cuda->pipeline.finished[RONDEL_STAGE_UNPACK] >= earlier;
}

static rondel_progress pack(rondel_cuda *cuda,
                            rondel_gpu_batch_status *batch_status)
{
    uint64_t number = cuda->pipeline.queued[RONDEL_STAGE_PACK];
    rondel_round *round = round_of(cuda, number);

    if (!cuda->cutter.batch)
        return RONDEL_DONE;
    if (!is_free(cuda, number))
        return RONDEL_BLOCKED;
    round->number = number;
    round->stopwatch.running = rondel__timeline_active(cuda->params.timeline);
    rondel__round_pack(cuda, round);
    close_stage(cuda, round, RONDEL_STAGE_PACK);
    batch_status->taken = round->last;
    if (round->last)
        cuda->cutter.batch = NULL;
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
    if (round->route.scheme->prepare)
        progress = cuda->pipeline.finished[RONDEL_STAGE_PACK] > round->number
                       ? round->route.scheme->prepare(cuda, round)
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
    if (round->step == 0 && !round->route.scheme->prepare)
        rondel__queue_wait(rondel__cuda_queue(cuda, RONDEL_STAGE_EXCHANGE),
                           round->done[RONDEL_STAGE_PACK]);
    step = round->route.scheme->steps[round->step];
    if (!step) {
        close_stage(cuda, round, RONDEL_STAGE_EXCHANGE);
        return RONDEL_MOVED;
    }
    progress = cuda->porter ? rondel__porter_take(cuda->porter, step, round)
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
    if (round->route.scheme->gathers &&
        !rondel__bulletin_reached(&cuda->bulletin, RONDEL_STAGE_EXCHANGE,
                                  number + 1))
        return RONDEL_BLOCKED;
    rondel__queue_wait(rondel__cuda_queue(cuda, RONDEL_STAGE_UNPACK),
                       round->done[RONDEL_STAGE_EXCHANGE]);
    rondel__round_unpack(cuda, round);
    close_stage(cuda, round, RONDEL_STAGE_UNPACK);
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
    if (!rondel__queue_reached(rondel__cuda_queue(cuda, stage),
                               round->done[stage]))
        return RONDEL_POLLING;
    ++*finished;
    if (cuda->path->shares_buffers)
        rondel__bulletin_post(&cuda->bulletin, stage, *finished);
    if (stage == RONDEL_STAGE_UNPACK) {
        rondel__stopwatch_report(&round->stopwatch, &cuda->gpu,
                                 cuda->params.timeline);
        batch_status->finished = round->last;
    }
    return RONDEL_MOVED;
}

/* No stage is seen to finish before the one that it follows. */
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

/* News for the peers comes first. The exchange comes last, as it may have work
 * at every poll, and the GPU should not wait for that to end. */
rondel_progress rondel__pipeline_poll(rondel_cuda *cuda,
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
    if (cuda->path->watch)
        cuda->path->watch(cuda);
    return progress;
}
