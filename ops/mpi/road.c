/* The back end: cuts a batch into chunks, and keeps the lanes moving. */
#include "ops/cpu/fpmode.h"
#include "ops/mpi/binomial.h"
#include "ops/mpi/lane.h"

#include <stdlib.h>

/* Enough to keep a link busy while some wait for MPI's handshake, which queues
 * behind the others' data. */
enum { LANES = 8 };

typedef struct road {
    rondel_route route;
    const rondel_isa *isa;
    rondel_lane lanes[LANES];

    /* Chunk n of a batch takes lane n % LANES, on every rank. */
    rondel_stage *first_stage;
    rondel_cursor cursor;
    uint64_t left;      /* elements not yet on a lane */
    size_t chunk_count; /* elements in a full chunk */
    int turn;
} road;

static bool is_free(const rondel_lane *lane)
{
    return !lane->next && lane->request_count == 0;
}

static void load_lanes(road *self)
{
    while (self->left > 0 && is_free(&self->lanes[self->turn])) {
        rondel_lane *lane = &self->lanes[self->turn];

        lane->cursor = self->cursor;
        lane->count = rondel__min(self->left, self->chunk_count);
        lane->next = self->first_stage;
        if (lane->berths.base)
            lane->gate =
                (struct rondel_gate){RONDEL_MARK_DRAINED, lane->turn, 0,
                                     self->route.placement->local_size};
        lane->turn++;
        rondel__cursor_skip(&self->cursor, lane->count);
        self->left -= lane->count;
        self->turn = (self->turn + 1) % LANES;
    }
}

static rondel_progress mpi_poll(void *context, rondel_status *status)
{
    road *self = context;
    bool moved = false;
    bool polling = false;
    bool done;
    rondel_fpmode mode;

    load_lanes(self);
    done = self->left == 0;
    rondel__fpmode_enter(&mode);
    for (int i = 0; i < LANES; i++) {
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
    moved |= self->left > 0 && is_free(&self->lanes[self->turn]);
    if (moved)
        return RONDEL_MOVED;
    return polling ? RONDEL_POLLING : RONDEL_BLOCKED;
}

static void find_root(rondel_route *route)
{
    const rondel_placement *placement = route->placement;
    int position = 0;

    while (placement->rank_at[position] != route->batch->root)
        position++;
    route->root_node = 0;
    while (placement->node_start[route->root_node + 1] <= position)
        route->root_node++;
    route->carrier = route->root_node == placement->node
                         ? position - placement->node_start[placement->node]
                         : 0;
}

static void mpi_start(void *context, const rondel_batch *batch)
{
    road *self = context;
    rondel_route *route = &self->route;

    route->batch = batch;
    rondel__kernel_prepare(&route->kernel, self->isa, &batch->reduction,
                           route->placement->size);
    self->cursor = rondel__cursor_start(batch);
    self->left = batch->count;
    self->turn = 0;
    if (batch->collective == RONDEL_BROADCAST) {
        find_root(route);
        self->first_stage = rondel__mpi_broadcast;
        self->chunk_count = route->buffer_bytes;
    } else {
        self->first_stage = rondel__mpi_allreduce;
        self->chunk_count = rondel__mpi_allreduce_chunk(route);
    }
}

/* Messages of a broken batch may yet arrive, so their buffers are given up. */
static void abandon(rondel_lane *lane)
{
    for (int i = 0; i < lane->request_count; i++)
        if (lane->requests[i] != MPI_REQUEST_NULL)
            MPI_Request_free(&lane->requests[i]);
    if (lane->request_count == 0)
        return;
    lane->inbox = NULL;
    if (lane->berths.base)
        rondel__node_pin(lane->route->node);
}

static void mpi_cancel(void *context)
{
    road *self = context;

    for (int i = 0; i < LANES; i++)
        abandon(&self->lanes[i]);
}

static void mpi_close(void *context)
{
    road *self = context;

    for (int i = 0; i < LANES; i++) {
        free(self->lanes[i].inbox);
        free(self->lanes[i].requests);
    }
    free(self->route.wires);
    free(self);
}

static size_t berth_bytes(const rondel_route *route)
{
    return rondel__node_footprint(sizeof(rondel_berth) + route->buffer_bytes);
}

static bool open_lane(rondel_lane *lane, rondel_route *route, int tag)
{
    bool shares_wire = route->local == &rondel__local_segment;
    size_t requests =
        2 * ((size_t)route->placement->local_size + RONDEL_BINOMIAL_CHILDREN);

    lane->route = route;
    lane->tag = tag;
    lane->requests = calloc(requests, sizeof(MPI_Request));
    lane->inbox = aligned_alloc(RONDEL_LINE_BYTES,
                                (shares_wire ? 2 : 3) * route->buffer_bytes);
    if (!lane->requests || !lane->inbox)
        return false;
    lane->partial = lane->inbox + route->buffer_bytes;
    lane->wire = lane->partial + route->buffer_bytes;
    if (shares_wire) {
        rondel_berth *mine;

        lane->berths = rondel__node_carve(route->node, berth_bytes(route));
        mine = rondel__region_at(lane->berths, route->placement->local_rank);
        lane->wire = mine->wire;
    }
    return true;
}

static void plan_route(rondel_route *route, const rondel_site *site)
{
    const rondel_placement *placement = site->placement;

    route->placement = placement;
    route->local =
        site->segment ? &rondel__local_segment : &rondel__local_messages;
    route->comm = site->data;
    route->node = site->node;
    route->least_local = placement->size;
    for (int node = 0; node < placement->node_count; node++) {
        int ranks =
            placement->node_start[node + 1] - placement->node_start[node];

        if (ranks < route->least_local)
            route->least_local = ranks;
        if (ranks > route->most_local)
            route->most_local = ranks;
    }
    route->buffer_bytes = rondel__round_up(
        rondel__max(site->chunk_bytes,
                    (size_t)route->most_local * RONDEL_MAX_PARTIAL_BYTES),
        RONDEL_LINE_BYTES);
}

static size_t mpi_shared_bytes(const rondel_site *site)
{
    rondel_route route = {0};

    plan_route(&route, site);
    return site->segment ? LANES * berth_bytes(&route) : 0;
}

static rondel_status mpi_open(const rondel_site *site, void **out)
{
    road *self = calloc(1, sizeof *self);
    bool complete;

    *out = NULL;
    if (!self)
        return rondel__no_memory("the MPI path");
    plan_route(&self->route, site);
    self->isa = site->isa;
    self->route.wires =
        calloc((size_t)site->placement->local_size, sizeof(void *));
    complete = self->route.wires != NULL;
    for (int i = 0; i < LANES; i++)
        complete &= open_lane(&self->lanes[i], &self->route, i);
    if (!complete) {
        mpi_close(self);
        return rondel__no_memory("the MPI path");
    }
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
