/* Broadcast over MPI. Each chunk goes down a binomial tree of the nodes, in
 * which one rank carries it for each, and then spreads within the node. */
#include "ops/mpi/binomial.h"
#include "ops/mpi/chunk.h"

static rondel_binomial tree_of_nodes(const rondel_lane *lane)
{
    const rondel_placement *placement = lane->route->placement;

    return rondel__binomial(placement->node, lane->root_node,
                            placement->node_count);
}

static int carrier_on(const rondel_lane *lane, int node)
{
    return node == lane->root_node
               ? lane->root
               : rondel__placement_rank(lane->route->placement, node, 0);
}

static void unpack(rondel_lane *lane, const char *wire)
{
    const rondel_route *route = lane->route;

    if (lane->root == route->placement->rank)
        rondel__cursor_copy(&lane->cursor, &route->kernel, lane->count);
    else
        rondel__cursor_unpack(&lane->cursor, &route->kernel, wire, lane->count);
}

static void pass_on(rondel_lane *lane)
{
    rondel_binomial tree = tree_of_nodes(lane);

    for (int i = 0; i < tree.child_count; i++)
        rondel__lane_send(lane, carrier_on(lane, tree.children[i]), lane->wire,
                          lane->count);
    lane->route->local->spread(lane, unpack);
}

static void begin(rondel_lane *lane)
{
    const rondel_route *route = lane->route;
    rondel_cursor inputs = lane->cursor;

    if (route->placement->local_rank != lane->carrier) {
        route->local->spread(lane, unpack);
    } else if (route->placement->node == lane->root_node) {
        rondel__cursor_pack(&inputs, &route->kernel, lane->wire, lane->count);
        pass_on(lane);
    } else {
        rondel__lane_receive(lane, carrier_on(lane, tree_of_nodes(lane).parent),
                             lane->wire, lane->count);
        lane->next = pass_on;
    }
}

static void plan(rondel_route *route)
{
    route->chunk_count = route->buffer_bytes;
    route->chunks = rondel__divide_up(route->batch->count, route->chunk_count);
}

const rondel_schedule rondel__mpi_broadcast = {plan, rondel__lane_load_whole,
                                               begin, .one_way = true};
