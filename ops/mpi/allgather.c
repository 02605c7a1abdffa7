/*
 * Allgather over MPI. A chunk has the same fraction of every rank's flow, in
 * order of position. Each node's carrier collects the node's pieces, and
 * doubles what it has in each exchange with another. So a piece enters a node
 * once, and a chunk takes as many steps as the logarithm of the nodes.
 */
#include "ops/mpi/chunk.h"

/* Each piece is rounded up, so a chunk keeps a byte in hand for every rank. */
static void plan(rondel_route *route)
{
    int size = route->placement->size;
    uint64_t total = 0;

    for (int rank = 0; rank < size; rank++)
        total += route->batch->slices[rank].count;
    route->chunk_count = route->buffer_bytes - (size_t)size;
    route->chunks = rondel__divide_up(total, route->chunk_count);
}

static rondel_flow flow_at(const rondel_lane *lane, int position)
{
    const rondel_route *route = lane->route;

    return route->batch->slices[route->placement->rank_at[position]];
}

static uint64_t full_piece(const rondel_lane *lane, rondel_flow flow)
{
    return rondel__divide_up(flow.count, lane->route->chunks);
}

/* Local ranks take turns as the carrier, to share the cost of the network. */
static bool load(rondel_lane *lane)
{
    const rondel_route *route = lane->route;

    lane->count = 0;
    for (int at = 0; at < route->placement->size; at++) {
        rondel_flow flow = flow_at(lane, at);

        lane->count += rondel__piece_count(flow.count, full_piece(lane, flow),
                                           lane->chunk);
        lane->starts[at + 1] = (uint32_t)lane->count;
    }
    lane->carrier = (int)(lane->chunk % (uint64_t)route->least_local);
    lane->distance = 1;
    return lane->count > 0;
}

static rondel_part pieces(const rondel_lane *lane, int from, int to)
{
    return (rondel_part){lane->starts[from],
                         lane->starts[to] - lane->starts[from]};
}

static rondel_part local_piece(const rondel_lane *lane, int local_rank)
{
    const rondel_placement *placement = lane->route->placement;
    int at = placement->node_start[placement->node] + local_rank;

    return pieces(lane, at, at + 1);
}

/* The piece must not be empty. */
static rondel_cursor cursor_at(const rondel_lane *lane, int position)
{
    rondel_flow flow = flow_at(lane, position);

    return rondel__cursor_at(flow, lane->chunk * full_piece(lane, flow));
}

static void unpack(rondel_lane *lane, const char *wire)
{
    const rondel_route *route = lane->route;
    int own = rondel__placement_position(route->placement);

    for (int at = 0; at < route->placement->size; at++) {
        rondel_part piece = pieces(lane, at, at + 1);
        rondel_cursor cursor;

        if (piece.count == 0)
            continue;
        cursor = cursor_at(lane, at);
        if (at == own)
            rondel__cursor_copy(&cursor, &route->kernel, piece.count);
        else
            rondel__cursor_unpack(&cursor, &route->kernel, wire + piece.start,
                                  piece.count);
    }
}

/* Send or receive the pieces of `count` nodes, going round past the last. */
static void move_nodes(rondel_lane *lane, int partner, int first, int count,
                       void (*move)(rondel_lane *, int, rondel_part))
{
    const rondel_placement *placement = lane->route->placement;
    const int *start = placement->node_start;
    int rank = rondel__placement_rank(placement, partner, lane->carrier);
    int beyond = first + count - placement->node_count;

    move(lane, rank,
         pieces(lane, start[first],
                start[beyond > 0 ? placement->node_count : first + count]));
    if (beyond > 0)
        move(lane, rank, pieces(lane, 0, start[beyond]));
}

/* The carrier has `distance` nodes' pieces, starting with its own. */
static void redouble(rondel_lane *lane)
{
    const rondel_placement *placement = lane->route->placement;
    int nodes = placement->node_count;
    int distance = lane->distance;
    int count = distance < nodes - distance ? distance : nodes - distance;
    int ahead = (placement->node + distance) % nodes;

    if (count <= 0 || placement->local_rank != lane->carrier) {
        lane->route->local->spread(lane, unpack);
        return;
    }
    move_nodes(lane, ahead, ahead, count, rondel__lane_receive_wire);
    move_nodes(lane, (placement->node + nodes - distance) % nodes,
               placement->node, count, rondel__lane_send_wire);
    lane->distance *= 2;
    lane->next = redouble;
}

static void begin(rondel_lane *lane)
{
    const rondel_route *route = lane->route;
    rondel_part own = local_piece(lane, route->placement->local_rank);

    if (own.count > 0) {
        rondel_cursor inputs =
            cursor_at(lane, rondel__placement_position(route->placement));

        rondel__cursor_pack(&inputs, &route->kernel,
                            rondel__lane_wire(lane, own), own.count);
    }
    route->local->collect(lane, local_piece, redouble);
}

const rondel_schedule rondel__mpi_allgather = {plan, load, begin,
                                               .one_way = true};
