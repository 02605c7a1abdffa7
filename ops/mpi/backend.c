/* The back end: cuts a batch into chunks, and keeps the lanes moving. */
#include "ops/cpu/fpmode.h"
#include "ops/mpi/binomial.h"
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
    rondel_route route;
    rondel_lane lanes[RONDEL_LANES];

    /* A batch's chunks take the lanes in turn, alike on every rank. */
    const rondel_schedule *schedule;
    uint64_t chunk; /* the first that is not yet on a lane */
    int turn;
} mpi_backend;

static bool is_free(const rondel_lane *lane)
{
    return !lane->next && lane->request_count == 0;
}

static bool can_load(const mpi_backend *self)
{
    return self->chunk < self->route.chunks &&
           is_free(&self->lanes[self->turn]);
}

static void load_lanes(mpi_backend *self)
{
    while (can_load(self)) {
        rondel_lane *lane = &self->lanes[self->turn];

        lane->chunk = self->chunk++;
        if (!self->schedule->load(lane))
            continue;
        lane->next = self->schedule->first;
        if (lane->berths.base && !self->schedule->aloof)
            lane->gate =
                (struct rondel_gate){RONDEL_MARK_DRAINED, lane->turn++, 0,
                                     self->route.placement->local_size};
        self->turn = (self->turn + 1) % RONDEL_LANES;
    }
}

static rondel_progress mpi_poll(void *context, rondel_status *status)
{
    mpi_backend *self = context;
    bool moved = false;
    bool polling = false;
    bool done;
    rondel_fpmode mode;

    load_lanes(self);
    done = self->chunk == self->route.chunks;
    rondel__fpmode_enter(&mode);
    for (int i = 0; i < RONDEL_LANES; i++) {
        moved |= rondel__lane_advance(&self->lanes[i]);
        polling |= self->lanes[i].request_count > 0;
        done &= is_free(&self->lanes[i]);
    }
    rondel__fpmode_leave(&mode);

    *status = self->route.status;
    if (*status != RONDEL_OK)
        return RONDEL_BROKEN;
    if (done)
        return RONDEL_DONE;
    if (moved || can_load(self))
        return RONDEL_MOVED;
    return polling ? RONDEL_POLLING : RONDEL_BLOCKED;
}

static void mpi_start(void *context, const rondel_batch *batch)
{
    mpi_backend *self = context;
    rondel_route *route = &self->route;

    route->batch = batch;
    rondel__cursor_prepare(&route->kernel, route->ctx->isa, batch,
                           route->placement->size);
    self->schedule = batch->partials ? &rondel__mpi_allreduce_partials
                                     : schedules[batch->collective];
    route->one_way = self->schedule->one_way;
    self->schedule->plan(route);
    self->chunk = 0;
    self->turn = 0;
}

/* Messages of a broken batch may yet arrive, so their buffers are given up. */
static void abandon(rondel_lane *lane)
{
    for (int i = 0; i < lane->request_count; i++)
        rondel__comm_abandon(&lane->requests[i]);
    if (lane->request_count == 0)
        return;
    lane->inbox = NULL;
    if (lane->berths.base)
        rondel__segment_pin(lane->route->ctx->node);
}

static void mpi_cancel(void *context)
{
    mpi_backend *self = context;

    for (int i = 0; i < RONDEL_LANES; i++)
        abandon(&self->lanes[i]);
}

static void mpi_close(void *context)
{
    mpi_backend *self = context;

    for (int i = 0; i < RONDEL_LANES; i++) {
        free(self->lanes[i].inbox);
        free(self->lanes[i].requests);
        free(self->lanes[i].starts);
    }
    free(self->route.wires);
    free(self->route.rota);
    free(self);
}

static size_t berth_bytes(const rondel_route *route)
{
    return rondel__segment_footprint(sizeof(rondel_berth) +
                                     route->buffer_bytes);
}

static bool open_lane(rondel_lane *lane, rondel_route *route, int index)
{
    bool shares_wire = route->local == &rondel__local_segment;
    size_t requests =
        2 * ((size_t)route->placement->local_size + RONDEL_BINOMIAL_CHILDREN);

    lane->route = route;
    lane->index = index;
    lane->starts =
        calloc((size_t)route->placement->size + 1, sizeof *lane->starts);
    lane->requests = calloc(requests, sizeof *lane->requests);
    lane->inbox = aligned_alloc(RONDEL_LINE_BYTES,
                                (shares_wire ? 2 : 3) * route->buffer_bytes);
    if (!lane->starts || !lane->requests || !lane->inbox)
        return false;
    lane->partial = lane->inbox + route->buffer_bytes;
    lane->wire = lane->partial + route->buffer_bytes;
    if (shares_wire) {
        rondel_berth *mine;

        lane->berths =
            rondel__segment_reserve(route->ctx->node, berth_bytes(route));
        mine = rondel__region_at(lane->berths, route->placement->local_rank);
        lane->wire = mine->wire;
    }
    return true;
}

static void plan_route(rondel_route *route, const rondel_backend_context *ctx)
{
    const rondel_placement *placement = ctx->placement;

    route->ctx = ctx;
    route->placement = placement;
    route->local =
        ctx->segment ? &rondel__local_segment : &rondel__local_messages;
    route->least_local = rondel__placement_least_local(placement);
    for (int node = 0; node < placement->node_count; node++) {
        int ranks =
            placement->node_start[node + 1] - placement->node_start[node];

        if (ranks > route->most_local)
            route->most_local = ranks;
    }
    route->buffer_bytes = rondel__round_up(
        rondel__max(ctx->chunk_bytes,
                    (size_t)placement->size * RONDEL_MAX_PARTIAL_BYTES),
        RONDEL_LINE_BYTES);
}

static void fill_rota(rondel_route *route)
{
    const rondel_placement *placement = route->placement;
    const int *start = placement->node_start;
    int *next = route->rota;

    for (int local = 0; local < route->most_local; local++)
        for (int node = 0; node < placement->node_count; node++)
            if (start[node] + local < start[node + 1])
                *next++ = rondel__placement_rank(placement, node, local);
}

static size_t mpi_shared_bytes(const rondel_backend_context *ctx)
{
    rondel_route route = {0};

    plan_route(&route, ctx);
    return ctx->segment ? RONDEL_LANES * berth_bytes(&route) : 0;
}

static rondel_status mpi_open(const rondel_backend_context *ctx, void **out)
{
    mpi_backend *self = calloc(1, sizeof *self);
    bool complete;

    *out = NULL;
    if (!self)
        return rondel__no_memory("the MPI path");
    plan_route(&self->route, ctx);
    self->route.rota = calloc((size_t)ctx->placement->size, sizeof(int));
    self->route.wires =
        calloc((size_t)ctx->placement->local_size, sizeof(void *));
    complete = self->route.wires && self->route.rota;
    for (int i = 0; i < RONDEL_LANES; i++)
        complete &= open_lane(&self->lanes[i], &self->route, i);
    if (!complete) {
        mpi_close(self);
        return rondel__no_memory("the MPI path");
    }
    fill_rota(&self->route);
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
