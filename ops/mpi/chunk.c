#include "ops/mpi/chunk.h"

static void track(rondel_lane *lane, rondel_status status)
{
    lane->route->status = status;
    if (status == RONDEL_OK)
        lane->request_count++;
}

static int tag_at(const rondel_lane *lane, int receiver)
{
    return rondel__backend_tag(lane->route->ctx, receiver,
                               RONDEL_TAG_FIRST_LANE + lane->index);
}

/* MPI completes a short send at once, and queues it at the receiver. A rank
 * that only sends could fill that queue with a whole tensor, so past the first
 * chunks it waits for the match. */
void rondel__lane_send(rondel_lane *lane, int rank, const char *data,
                       size_t bytes)
{
    const rondel_route *route = lane->route;
    bool paced = route->one_way && lane->chunk >= RONDEL_LANES;

    if (bytes > 0 && route->status == RONDEL_OK)
        track(lane, (paced ? rondel__comm_send_sync : rondel__comm_send)(
                        route->ctx->data, route->placement->world_rank[rank],
                        tag_at(lane, rank), data, bytes,
                        &lane->requests[lane->request_count]));
}

void rondel__lane_receive(rondel_lane *lane, int rank, char *data, size_t bytes)
{
    const rondel_route *route = lane->route;

    if (bytes > 0 && route->status == RONDEL_OK)
        track(lane, rondel__comm_recv(
                        route->ctx->data, route->placement->world_rank[rank],
                        tag_at(lane, route->placement->rank), data, bytes,
                        &lane->requests[lane->request_count]));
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

bool rondel__lane_take(rondel_lane *lane, rondel_flow flow, uint64_t number)
{
    size_t each = lane->route->chunk_count;

    lane->count = rondel__piece_count(flow.count, each, number);
    if (lane->count > 0)
        lane->cursor = rondel__cursor_at(flow, number * each);
    return lane->count > 0;
}

void rondel__lane_set_root(rondel_lane *lane, int root)
{
    const rondel_placement *placement = lane->route->placement;

    lane->root = root;
    lane->root_node = rondel__placement_node_of(placement, root);
    lane->carrier = lane->root_node == placement->node
                        ? rondel__placement_local(placement, root)
                        : 0;
}

bool rondel__lane_load_whole(rondel_lane *lane)
{
    const rondel_batch *batch = lane->route->batch;

    rondel__lane_set_root(lane, batch->root);
    return rondel__lane_take(lane, rondel__batch_whole(batch), lane->chunk);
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
        rondel_status status =
            rondel__comm_test(&lane->requests[lane->request_count - 1]);

        if (status == RONDEL_PENDING)
            break;
        lane->route->status = status;
        if (status == RONDEL_OK)
            lane->request_count--;
    }
    return lane->request_count == 0 && lane->route->status == RONDEL_OK;
}

bool rondel__lane_advance(rondel_lane *lane)
{
    bool moved = false;

    lane->resting = false;
    while (!lane->resting && settle(lane) && lane->next && gate_is_open(lane)) {
        rondel_stage *stage = lane->next;

        lane->next = NULL;
        stage(lane);
        moved = true;
    }
    return moved;
}
