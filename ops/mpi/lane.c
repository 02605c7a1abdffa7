#include "ops/mpi/lane.h"

#include "core/util.h"
#include "ops/cpu/fpmode.h"

#include <stdlib.h>

enum { LANES = 2, LANE_BUFFERS = 3, MOST_TREE_CHILDREN = 32 };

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

static void track(rondel_lane *lane, int code, const char *call)
{
    lane->route->status = rondel__mpi_check(code, call);
    if (code == MPI_SUCCESS)
        lane->request_count++;
}

void rondel__lane_send(rondel_lane *lane, int rank, const char *data,
                       size_t bytes)
{
    if (bytes > 0 && lane->route->status == RONDEL_OK)
        track(lane,
              MPI_Isend(data, (int)bytes, MPI_BYTE, rank, lane->tag,
                        lane->route->comm,
                        &lane->requests[lane->request_count]),
              "MPI_Isend");
}

void rondel__lane_receive(rondel_lane *lane, int rank, char *data, size_t bytes)
{
    if (bytes > 0 && lane->route->status == RONDEL_OK)
        track(lane,
              MPI_Irecv(data, (int)bytes, MPI_BYTE, rank, lane->tag,
                        lane->route->comm,
                        &lane->requests[lane->request_count]),
              "MPI_Irecv");
}

/* Retire completed messages; true once there are none left. */
static bool settle(rondel_lane *lane)
{
    while (lane->request_count > 0 && lane->route->status == RONDEL_OK) {
        int done = 0;

        lane->route->status =
            rondel__mpi_check(MPI_Test(&lane->requests[lane->request_count - 1],
                                       &done, MPI_STATUS_IGNORE),
                              "MPI_Test");
        if (!done)
            break;
        lane->request_count--;
    }
    return lane->request_count == 0 && lane->route->status == RONDEL_OK;
}

static bool advance(rondel_lane *lane)
{
    bool moved = false;

    while (settle(lane) && lane->next) {
        rondel_stage *stage = lane->next;

        lane->next = NULL;
        stage(lane);
        moved = true;
    }
    return moved;
}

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
        rondel__cursor_skip(&self->cursor, lane->count);
        self->left -= lane->count;
        self->turn = (self->turn + 1) % LANES;
    }
}

static rondel_progress mpi_poll(void *context, rondel_status *status)
{
    road *self = context;
    bool moved = false;
    bool done;
    rondel_fpmode mode;

    load_lanes(self);
    done = self->left == 0;
    rondel__fpmode_enter(&mode);
    for (int i = 0; i < LANES; i++) {
        moved |= advance(&self->lanes[i]);
        done &= is_free(&self->lanes[i]);
    }
    rondel__fpmode_leave(&mode);

    *status = self->route.status;
    if (*status != RONDEL_OK)
        return RONDEL_BROKEN;
    if (done)
        return RONDEL_DONE;
    moved |= self->left > 0 && is_free(&self->lanes[self->turn]);
    return moved ? RONDEL_MOVED : RONDEL_POLLING;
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
    if (lane->request_count > 0)
        lane->wire = NULL;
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
        free(self->lanes[i].wire);
        free(self->lanes[i].requests);
    }
    free(self->route.wires);
    free(self);
}

static bool open_lane(rondel_lane *lane, rondel_route *route, int tag)
{
    size_t requests =
        2 * (size_t)route->placement->local_size + MOST_TREE_CHILDREN;

    lane->route = route;
    lane->tag = tag;
    lane->requests = calloc(requests, sizeof(MPI_Request));
    lane->wire =
        aligned_alloc(RONDEL_LINE_BYTES, LANE_BUFFERS * route->buffer_bytes);
    if (!lane->requests || !lane->wire)
        return false;
    lane->inbox = lane->wire + route->buffer_bytes;
    lane->partial = lane->inbox + route->buffer_bytes;
    return true;
}

static void plan_route(rondel_route *route, const rondel_site *site)
{
    const rondel_placement *placement = site->placement;

    route->placement = placement;
    route->comm = site->data;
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
    .open = mpi_open,
    .start = mpi_start,
    .poll = mpi_poll,
    .cancel = mpi_cancel,
    .close = mpi_close,
};
