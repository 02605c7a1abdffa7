#include "ops/cuda/pipeline.h"

static CUevent event_of(const rondel_pipeline *pipeline, rondel_gpu_stage stage,
                        uint64_t round)
{
    return pipeline->route.mesh->events[stage][round % RONDEL_MESH_BUFFERS];
}

static bool all_packed(const rondel_pipeline *pipeline)
{
    return pipeline->packed.span == pipeline->route.batch->span_count;
}

/* The bulletin counts this rank too, so no stage overtakes the one before it.
 */
static bool may_queue(const rondel_pipeline *pipeline, rondel_gpu_stage stage)
{
    const rondel_bulletin *bulletin = pipeline->route.mesh->bulletin;
    bool two_shot = pipeline->route.scheme == RONDEL_TWO_SHOT;
    uint64_t rounds = pipeline->queued[stage] + 1;

    if (stage == RONDEL_STAGE_PACK)
        return !all_packed(pipeline) &&
               (rounds <= RONDEL_MESH_BUFFERS ||
                rondel__bulletin_reached(bulletin, RONDEL_STAGE_UNPACK,
                                         rounds - RONDEL_MESH_BUFFERS));
    if (stage == RONDEL_STAGE_REDUCE)
        return two_shot &&
               rondel__bulletin_reached(bulletin, RONDEL_STAGE_PACK, rounds);
    return rondel__bulletin_reached(
        bulletin, two_shot ? RONDEL_STAGE_REDUCE : RONDEL_STAGE_PACK, rounds);
}

static rondel_status queue_kernels(rondel_pipeline *pipeline,
                                   rondel_gpu_stage stage, uint64_t number)
{
    const rondel_gpu_route *route = &pipeline->route;
    rondel_round *round = &pipeline->rounds[number % RONDEL_MESH_BUFFERS];
    rondel_status status = RONDEL_OK;

    if (stage == RONDEL_STAGE_PACK) {
        *round = (rondel_round){.number = number, .begin = pipeline->packed};
        status = rondel__round_pack(route, round);
        pipeline->packed = round->end;
        return status;
    }
    if (stage == RONDEL_STAGE_REDUCE || route->scheme == RONDEL_ONE_SHOT)
        status = rondel__round_reduce(route, round);
    if (stage == RONDEL_STAGE_UNPACK && status == RONDEL_OK)
        status = rondel__round_unpack(route, round);
    return status;
}

/* This and retire() give RONDEL_PENDING if it is too early. */
static rondel_status queue(rondel_pipeline *pipeline, rondel_gpu_stage stage)
{
    const rondel_gpu *gpu = pipeline->route.mesh->gpu;
    uint64_t round = pipeline->queued[stage];
    rondel_status status;

    if (!may_queue(pipeline, stage))
        return RONDEL_PENDING;
    status = queue_kernels(pipeline, stage, round);
    if (status == RONDEL_OK)
        status = RONDEL_CU(gpu->driver, cuEventRecord,
                           event_of(pipeline, stage, round), gpu->stream);
    if (status == RONDEL_OK)
        pipeline->queued[stage]++;
    return status;
}

static rondel_status retire(rondel_pipeline *pipeline, rondel_gpu_stage stage)
{
    const rondel_mesh *mesh = pipeline->route.mesh;
    uint64_t round = pipeline->finished[stage];
    rondel_status status;

    if (round == pipeline->queued[stage])
        return RONDEL_PENDING;
    status = RONDEL_CU(mesh->gpu->driver, cuEventQuery,
                       event_of(pipeline, stage, round));
    if (status == RONDEL_OK)
        rondel__bulletin_post(mesh->bulletin, stage,
                              ++pipeline->finished[stage]);
    return status;
}

/* Do one thing. News for the peers comes first, then the oldest round. */
static rondel_status advance(rondel_pipeline *pipeline)
{
    rondel_status status = RONDEL_PENDING;

    for (int i = 0; i < RONDEL_STAGE_COUNT && status == RONDEL_PENDING; i++)
        status = retire(pipeline, (rondel_gpu_stage)i);
    for (int i = RONDEL_STAGE_COUNT; i > 0 && status == RONDEL_PENDING; i--)
        status = queue(pipeline, (rondel_gpu_stage)(i - 1));
    return status;
}

static bool gpu_is_busy(const rondel_pipeline *pipeline)
{
    for (int stage = 0; stage < RONDEL_STAGE_COUNT; stage++)
        if (pipeline->finished[stage] < pipeline->queued[stage])
            return true;
    return false;
}

void rondel__pipeline_start(rondel_pipeline *pipeline, const rondel_mesh *mesh,
                            const rondel_batch *batch)
{
    rondel__gpu_route_plan(&pipeline->route, mesh, batch);
    pipeline->packed = (rondel_gpu_cursor){0};
    /* Catch up on the rounds that had no such stage. */
    pipeline->queued[RONDEL_STAGE_REDUCE] = pipeline->queued[RONDEL_STAGE_PACK];
    pipeline->finished[RONDEL_STAGE_REDUCE] =
        pipeline->queued[RONDEL_STAGE_PACK];
}

rondel_status rondel__pipeline_poll(rondel_pipeline *pipeline,
                                    rondel_progress *progress)
{
    rondel_status status = advance(pipeline);
    bool busy = gpu_is_busy(pipeline);

    if (status == RONDEL_PENDING) {
        *progress = busy ? RONDEL_POLLING : RONDEL_BLOCKED;
        return RONDEL_OK;
    }
    *progress =
        !busy && rondel__pipeline_fence(pipeline) ? RONDEL_DONE : RONDEL_MOVED;
    return status;
}

CUevent rondel__pipeline_fence(const rondel_pipeline *pipeline)
{
    uint64_t rounds = pipeline->queued[RONDEL_STAGE_UNPACK];

    if (!all_packed(pipeline) || rounds < pipeline->queued[RONDEL_STAGE_PACK])
        return NULL;
    return event_of(pipeline, RONDEL_STAGE_UNPACK, rounds - 1);
}
