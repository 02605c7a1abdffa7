#include "ops/mpi/lane.h"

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

void rondel__lane_send_wire(rondel_lane *lane, int rank, rondel_part part)
{
    rondel__lane_send(lane, rank, rondel__lane_wire(lane, part),
                      rondel__lane_bytes(lane, part.count));
}

void rondel__lane_receive_wire(rondel_lane *lane, int rank, rondel_part part)
{
    rondel__lane_receive(lane, rank, rondel__lane_wire(lane, part),
                         rondel__lane_bytes(lane, part.count));
}

void rondel__lane_unpack(rondel_lane *lane, const char *wire)
{
    const rondel_route *route = lane->route;

    if (route->batch->collective == RONDEL_BROADCAST &&
        route->batch->root == route->placement->rank)
        rondel__cursor_copy(&lane->cursor, &route->kernel, lane->count);
    else
        rondel__cursor_unpack(&lane->cursor, &route->kernel, wire, lane->count);
}

static bool gate_is_open(rondel_lane *lane)
{
    struct rondel_gate *gate = &lane->gate;

    for (; gate->from < gate->to; gate->from++) {
        rondel_berth *berth = rondel__region_at(lane->berths, gate->from);

        if (atomic_load_explicit(&berth->marks[gate->mark].turn,
                                 memory_order_acquire) < gate->turn)
            return false;
    }
    return true;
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

bool rondel__lane_advance(rondel_lane *lane)
{
    bool moved = false;

    while (settle(lane) && lane->next && gate_is_open(lane)) {
        rondel_stage *stage = lane->next;

        lane->next = NULL;
        stage(lane);
        moved = true;
    }
    return moved;
}
