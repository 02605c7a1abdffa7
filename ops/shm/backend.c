/* The shared-memory back end: picks the algorithm for a batch, and runs it. */
#include "ops/cpu/fpmode.h"
#include "ops/shm/stages.h"

#include <stdlib.h>

static size_t shard_bytes(const rondel_backend_context *ctx)
{
    return rondel__round_up(
        rondel__divide_up(ctx->chunk_bytes, (size_t)ctx->placement->size),
        RONDEL_LINE_BYTES);
}

static size_t shm_shared_bytes(const rondel_backend_context *ctx)
{
    return sizeof(rondel_shm_part) +
           (size_t)ctx->placement->size * shard_bytes(ctx) * RONDEL_SHM_DEPTH;
}

static rondel_status shm_backend_open(const rondel_backend_context *ctx,
                                      void **self)
{
    int size = ctx->placement->size;
    rondel_shm *shm =
        calloc(1, sizeof *shm + (size_t)size * (sizeof(void *) +
                                                sizeof(rondel_peer_flows)));

    *self = shm;
    if (!shm)
        return rondel__no_memory("the shared-memory path");
    shm->flows = (rondel_peer_flows *)&shm->wires[size];
    shm->segment = ctx->segment;
    shm->parts = rondel__segment_reserve(ctx->segment, shm_shared_bytes(ctx));
    shm->isa = ctx->isa;
    shm->rank = ctx->placement->rank;
    shm->size = size;
    shm->shard_bytes = shard_bytes(ctx);
    return RONDEL_OK;
}

static void shm_start(void *self, const rondel_batch *batch)
{
    rondel_shm *shm = self;

    shm->batch = batch;
    for (int stage = 0; stage < RONDEL_SHM_STAGES; stage++) {
        shm->cursors[stage] = rondel__cursor_start(batch);
        shm->left[stage] = batch->count;
    }
    if (rondel__oneshot_prepare(&shm->kernel, shm->isa, batch, shm->size)) {
        shm->step = rondel__shm_oneshot;
        return;
    }
    rondel__cursor_prepare(&shm->kernel, shm->isa, batch, shm->size);
    shm->chunk_count =
        shm->shard_bytes / shm->kernel.wire_bytes * (size_t)shm->size;
    if (batch->shares || batch->slices)
        rondel__shm_exchange_start(shm);
    else if (batch->collective == RONDEL_BROADCAST)
        shm->step = rondel__shm_broadcast;
    else
        shm->step = rondel__shm_allreduce;
}

static rondel_progress shm_poll(void *self, rondel_status *status)
{
    rondel_shm *shm = self;
    rondel_progress progress;
    rondel_fpmode mode;

    *status = RONDEL_OK;
    rondel__fpmode_enter(&mode);
    progress = shm->step(shm);
    rondel__fpmode_leave(&mode);
    return progress;
}

const rondel_backend rondel__backend_shm = {
    .name = "shm",
    .shared_bytes = shm_shared_bytes,
    .open = shm_backend_open,
    .start = shm_start,
    .poll = shm_poll,
    .close = free,
};
