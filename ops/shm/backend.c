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

static size_t part_bytes(const rondel_backend_context *ctx)
{
    return sizeof(rondel_shm_part) +
           (size_t)ctx->placement->size * shard_bytes(ctx) * RONDEL_SHM_DEPTH;
}

static size_t shm_shared_bytes(const rondel_backend_context *ctx)
{
    return rondel__segment_footprint(part_bytes(ctx)) + rondel__offers_bytes();
}

static rondel_status shm_backend_open(const rondel_backend_context *ctx,
                                      void **self)
{
    int size = ctx->placement->size;
    rondel_shm *shm =
        calloc(1, sizeof *shm + (size_t)size * (sizeof(void *) +
                                                sizeof(rondel_peer_flows)));

    *self = NULL;
    if (shm)
        shm->zero_copy = rondel__zero_copy_create(
            ctx, rondel__segment_reserve(ctx->segment, rondel__offers_bytes()));
    if (!shm || !shm->zero_copy) {
        free(shm);
        return rondel__no_memory("the shared-memory path");
    }
    shm->flows = (rondel_peer_flows *)&shm->wires[size];
    shm->segment = ctx->segment;
    shm->parts = rondel__segment_reserve(ctx->segment, part_bytes(ctx));
    shm->isa = ctx->isa;
    shm->rank = ctx->placement->rank;
    shm->size = size;
    shm->shard_bytes = shard_bytes(ctx);
    *self = shm;
    return RONDEL_OK;
}

static bool start_oneshot(rondel_shm *shm, const rondel_batch *batch)
{
    shm->batch = batch;
    shm->left[RONDEL_PACKED] = batch->count;
    shm->step = rondel__shm_oneshot;
    return rondel__oneshot_prepare(&shm->kernel, shm->isa, batch, shm->size);
}

static void start_pipeline(rondel_shm *shm, const rondel_batch *batch)
{
    for (int stage = 0; stage < RONDEL_SHM_STAGES; stage++) {
        shm->cursors[stage] = rondel__cursor_start(batch);
        shm->left[stage] = batch->count;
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

static void shm_start(void *self, const rondel_batch *batch)
{
    rondel_shm *shm = self;

    shm->zero_copy_bytes = 0;
    if (start_oneshot(shm, batch))
        return;
    shm->offered = rondel__zero_copy_start(shm->zero_copy, batch);
    if (!shm->offered)
        start_pipeline(shm, batch);
}

static rondel_progress poll_zero_copy(rondel_shm *shm, rondel_status *status)
{
    rondel_progress progress = rondel__zero_copy_poll(shm->zero_copy, status);
    const rondel_batch *rest;

    if (progress != RONDEL_DONE)
        return progress;
    shm->offered = false;
    shm->zero_copy_bytes = rondel__zero_copy_done_bytes(shm->zero_copy);
    rest = rondel__zero_copy_rest(shm->zero_copy);
    if (rest && !start_oneshot(shm, rest))
        start_pipeline(shm, rest);
    return rest ? RONDEL_MOVED : RONDEL_DONE;
}

static rondel_progress shm_poll(void *self, rondel_status *status)
{
    rondel_shm *shm = self;
    rondel_progress progress;
    rondel_fpmode mode;

    if (shm->offered)
        return poll_zero_copy(shm, status);
    *status = RONDEL_OK;
    rondel__fpmode_enter(&mode);
    progress = shm->step(shm);
    rondel__fpmode_leave(&mode);
    return progress;
}

static uint64_t shm_zero_copy_bytes(const void *self)
{
    return ((const rondel_shm *)self)->zero_copy_bytes;
}

rondel_zero_copy *rondel__shm_zero_copy(void *backend)
{
    return ((rondel_shm *)backend)->zero_copy;
}

static void shm_withdraw(void *self)
{
    rondel__zero_copy_withdraw(rondel__shm_zero_copy(self));
}

static void shm_close(void *self)
{
    free(rondel__shm_zero_copy(self));
    free(self);
}

const rondel_backend rondel__backend_shm = {
    .name = "shm",
    .shared_bytes = shm_shared_bytes,
    .open = shm_backend_open,
    .start = shm_start,
    .poll = shm_poll,
    .zero_copy_bytes = shm_zero_copy_bytes,
    .withdraw = shm_withdraw,
    .close = shm_close,
};
