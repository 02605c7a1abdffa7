/* The back end that works anywhere. It hands a batch's chunks to the tasks. */
#include "ops/cpu/fpmode.h"
#include "ops/mpi/chunk.h"

#include <stdlib.h>

static const rondel_schedule *const schedules[] = {
    [RONDEL_ALLREDUCE] = &rondel__mpi_allreduce,
    [RONDEL_REDUCE] = &rondel__mpi_reduce,
    [RONDEL_REDUCE_SCATTER] = &rondel__mpi_reduce_scatter,
    [RONDEL_BROADCAST] = &rondel__mpi_broadcast,
    [RONDEL_ALLGATHER] = &rondel__mpi_allgather,
    [RONDEL_GATHER] = &rondel__mpi_pairwise,
    [RONDEL_SCATTER] = &rondel__mpi_pairwise,
    [RONDEL_ALLTOALL] = &rondel__mpi_pairwise,
};

typedef struct mpi_backend {
    rondel_mpi_state mpi;
    rondel_task tasks[RONDEL_TASKS];

    /* Chunks go to the tasks in turn, in the same way on every rank. */
    uint64_t chunk; /* the first that no task has taken */
    int next_task;
} mpi_backend;

static bool is_free(const rondel_task *task)
{
    return !task->next && task->request_count == 0;
}

static bool can_load(const mpi_backend *self)
{
    return self->chunk < self->mpi.chunks &&
           is_free(&self->tasks[self->next_task]);
}

static void load_tasks(mpi_backend *self)
{
    while (can_load(self)) {
        rondel_task *task = &self->tasks[self->next_task];

        task->chunk = self->chunk++;
        if (!self->mpi.schedule->load(task))
            continue;
        task->next = self->mpi.schedule->first;
        if (task->slots.base && !self->mpi.schedule->no_local_step)
            task->wait = (struct rondel_flag_wait){
                RONDEL_FLAG_RELEASED, task->sequence++, 0,
                self->mpi.placement->local_size};
        self->next_task = (self->next_task + 1) % RONDEL_TASKS;
    }
}

static rondel_progress mpi_poll(void *context, rondel_status *status)
{
    mpi_backend *self = context;
    bool moved = false;
    bool polling = false;
    bool done;
    rondel_fpmode mode;

    load_tasks(self);
    done = self->chunk == self->mpi.chunks;
    rondel__fpmode_enter(&mode);
    for (int i = 0; i < RONDEL_TASKS; i++) {
        moved |= rondel__task_advance(&self->tasks[i]);
        polling |= self->tasks[i].request_count > 0;
        done &= is_free(&self->tasks[i]);
    }
    rondel__fpmode_leave(&mode);

    *status = self->mpi.status;
    if (*status != RONDEL_OK)
        return RONDEL_BROKEN;
    if (done)
        return RONDEL_DONE;
    if (moved || can_load(self))
        return RONDEL_MOVED;
    return polling ? RONDEL_POLLING : RONDEL_BLOCKED;
}

/* In a reduction, the inbox must hold a shard from every local rank. */
static size_t full_chunk_count(const rondel_mpi_state *mpi)
{
    size_t inbox_bytes = (size_t)mpi->most_local * mpi->kernel.wire_bytes;
    size_t widest = rondel__max(inbox_bytes, mpi->kernel.partial_bytes);

    if (!rondel__traits(mpi->batch->collective)->reduces)
        return mpi->buffer_bytes;
    return mpi->buffer_bytes / widest * (size_t)mpi->least_local;
}

static const rondel_schedule *schedule_of(const rondel_batch *batch,
                                          const rondel_placement *placement)
{
    if (rondel__quantizes(batch, placement))
        return &rondel__mpi_quantized;
    return batch->partials ? &rondel__mpi_allreduce_partials
                           : schedules[batch->collective];
}

static void mpi_start(void *context, const rondel_batch *batch)
{
    mpi_backend *self = context;
    rondel_mpi_state *mpi = &self->mpi;

    mpi->batch = batch;
    rondel__cursor_prepare(&mpi->kernel, mpi->ctx->isa, batch,
                           mpi->placement->size);
    mpi->schedule = schedule_of(batch, mpi->placement);
    mpi->chunk_count = full_chunk_count(mpi);
    mpi->chunks = rondel__divide_up(batch->count, mpi->chunk_count);
    if (mpi->schedule->plan)
        mpi->schedule->plan(mpi);
    self->chunk = 0;
    self->next_task = 0;
}

/* Messages of a failed batch may still arrive, and so keep their buffers. */
static void mpi_cancel(void *context)
{
    mpi_backend *self = context;
    const rondel_comm *comm = self->mpi.ctx->data;

    for (int i = 0; i < RONDEL_TASKS; i++) {
        rondel_task *task = &self->tasks[i];

        if (task->request_count == 0)
            continue;
        for (int request = 0; request < task->request_count; request++)
            rondel__comm_abandon(&task->requests[request]);
        rondel__comm_release_later(comm, free, task->inbox);
        task->inbox = NULL;
        if (task->slots.base)
            rondel__segment_pin(self->mpi.ctx->segment, comm);
    }
}

static void mpi_close(void *context)
{
    mpi_backend *self = context;

    for (int i = 0; i < RONDEL_TASKS; i++) {
        free(self->tasks[i].inbox);
        free(self->tasks[i].requests);
        free(self->tasks[i].starts);
        free(self->tasks[i].windows);
    }
    free(self->mpi.shares);
    free(self->mpi.wires);
    free(self->mpi.order);
    free(self);
}

static size_t slot_bytes(const rondel_mpi_state *mpi)
{
    return rondel__segment_footprint(sizeof(rondel_task_slot) +
                                     mpi->buffer_bytes);
}

static bool open_task(rondel_task *task, rondel_mpi_state *mpi, int index)
{
    bool shares_wire = mpi->ctx->node_shares_segment;
    size_t requests = 2 * ((size_t)mpi->placement->local_size +
                           rondel__max((size_t)mpi->placement->node_count,
                                       RONDEL_BINOMIAL_CHILDREN));

    task->mpi = mpi;
    task->index = index;
    task->starts =
        calloc((size_t)mpi->placement->size + 1, sizeof *task->starts);
    task->windows = calloc((size_t)mpi->placement->size, sizeof *task->windows);
    task->requests = calloc(requests, sizeof *task->requests);
    task->inbox = aligned_alloc(RONDEL_LINE_BYTES,
                                (shares_wire ? 2 : 3) * mpi->buffer_bytes);
    if (!task->starts || !task->windows || !task->requests || !task->inbox)
        return false;
    task->partial = task->inbox + mpi->buffer_bytes;
    task->wire = task->partial + mpi->buffer_bytes;
    if (shares_wire) {
        rondel_task_slot *mine;

        task->slots =
            rondel__segment_reserve(mpi->ctx->segment, slot_bytes(mpi));
        mine = rondel__region_at(task->slots, mpi->placement->local_rank);
        task->wire = mine->wire;
    }
    return true;
}

/* A buffer holds a partial element for each rank, or from each local rank a
 * block for each node. */
static size_t least_buffer_bytes(const rondel_mpi_state *mpi)
{
    return rondel__max((size_t)mpi->placement->size * RONDEL_MAX_PARTIAL_BYTES,
                       (size_t)mpi->most_local *
                           (size_t)mpi->placement->node_count *
                           RONDEL_INT8_BLOCK * sizeof(float));
}

static void init_state(rondel_mpi_state *mpi, const rondel_backend_context *ctx)
{
    const rondel_placement *placement = ctx->placement;

    mpi->ctx = ctx;
    mpi->placement = placement;
    mpi->local = ctx->node_shares_segment ? &rondel__local_segment
                                          : &rondel__local_messages;
    mpi->least_local = rondel__placement_least_local(placement);
    mpi->most_local = rondel__placement_most_local(placement);
    mpi->buffer_bytes =
        rondel__round_up(rondel__max(ctx->chunk_bytes, least_buffer_bytes(mpi)),
                         RONDEL_LINE_BYTES);
}

static void fill_order(rondel_mpi_state *mpi)
{
    const rondel_placement *placement = mpi->placement;
    const int *start = placement->node_start;
    int *next = mpi->order;

    for (int local = 0; local < mpi->most_local; local++)
        for (int node = 0; node < placement->node_count; node++)
            if (start[node] + local < start[node + 1])
                *next++ = rondel__placement_rank(placement, node, local);
}

static size_t mpi_shared_bytes(const rondel_backend_context *ctx)
{
    rondel_mpi_state mpi = {0};

    init_state(&mpi, ctx);
    return ctx->node_shares_segment ? RONDEL_TASKS * slot_bytes(&mpi) : 0;
}

static rondel_status mpi_open(const rondel_backend_context *ctx, void **out)
{
    mpi_backend *self = calloc(1, sizeof *self);
    bool complete;

    *out = NULL;
    if (!self)
        return rondel__no_memory("the path between hosts");
    init_state(&self->mpi, ctx);
    self->mpi.order = calloc((size_t)ctx->placement->size, sizeof(int));
    self->mpi.wires =
        calloc((size_t)ctx->placement->local_size, sizeof(void *));
    self->mpi.shares =
        calloc((size_t)ctx->placement->size, sizeof *self->mpi.shares);
    complete = self->mpi.wires && self->mpi.order && self->mpi.shares;
    for (int i = 0; i < RONDEL_TASKS; i++)
        complete &= open_task(&self->tasks[i], &self->mpi, i);
    if (!complete) {
        mpi_close(self);
        return rondel__no_memory("the path between hosts");
    }
    fill_order(&self->mpi);
    *out = self;
    return RONDEL_OK;
}

const rondel_backend rondel__backend_mpi = {
    .name = "mpi",
    .shared_bytes = mpi_shared_bytes,
    .open = mpi_open,
    .start = mpi_start,
    .poll = mpi_poll,
    .cancel = mpi_cancel,
    .close = mpi_close,
};
