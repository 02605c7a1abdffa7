/* Broadcast over MPI. Each chunk goes down a binomial tree of the nodes, in
 * which one rank carries it for each, and then spreads within the node. */
#include "ops/mpi/binomial.h"
#include "ops/mpi/lane.h"

static rondel_binomial tree_of_nodes(const rondel_route *route)
{
    return rondel__binomial(route->placement->node, route->root_node,
                            route->placement->node_count);
}

static int carrier_on(const rondel_route *route, int node)
{
    return node == route->root_node
               ? route->batch->root
               : rondel__placement_rank(route->placement, node, 0);
}

static void pass_on(rondel_lane *lane)
{
    rondel_binomial tree = tree_of_nodes(lane->route);

    for (int i = 0; i < tree.child_count; i++)
        rondel__lane_send(lane, carrier_on(lane->route, tree.children[i]),
                          lane->wire, lane->count);
    lane->route->local->spread(lane);
}

void rondel__mpi_broadcast(rondel_lane *lane)
{
    const rondel_route *route = lane->route;
    rondel_cursor inputs = lane->cursor;

    if (route->placement->local_rank != route->carrier) {
        route->local->spread(lane);
    } else if (route->placement->node == route->root_node) {
        rondel__cursor_pack(&inputs, &route->kernel, lane->wire, lane->count);
        pass_on(lane);
    } else {
        rondel__lane_receive(lane,
                             carrier_on(route, tree_of_nodes(route).parent),
                             lane->wire, lane->count);
        lane->next = pass_on;
    }
}
