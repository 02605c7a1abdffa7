/*
 * Reduce and reduce-scatter over MPI. Each shard climbs the tree towards the
 * root's node, so every other node sends it just once. In a reduce-scatter the
 * ranks take turns as the root, which evens out what the nodes receive.
 */
#include "ops/mpi/reduce_tree.h"

static rondel_stage climb;

/* Of two sides that combine, the one that lies as the root does goes on. */
static int speaker_for(const rondel_lane *lane, rondel_bracket bracket,
                       int leaf)
{
    return rondel__bracket_node(bracket, leaf) +
           (leaf < bracket.pairs ? lane->root_node % 2 : 0);
}

static void meet(rondel_lane *lane, int node, bool goes_on,
                 rondel_stage *combine)
{
    if (goes_on)
        rondel__partial_receive(lane, node, rondel__lane_own_shard(lane));
    else
        rondel__partial_send(lane, node, rondel__lane_own_shard(lane));
    lane->next = goes_on ? combine : lane->finish;
}

static void combine_leaves(rondel_lane *lane)
{
    bool last = rondel__partial_combine(lane, rondel__lane_own_shard(lane));

    lane->distance *= 2;
    lane->next = last ? lane->finish : climb;
}

static void climb(rondel_lane *lane)
{
    rondel_bracket bracket = rondel__bracket_of(lane);
    int astray = bracket.leaf ^ rondel__bracket_leaf(bracket, lane->root_node);

    meet(lane, speaker_for(lane, bracket, bracket.leaf ^ lane->distance),
         !(astray & lane->distance), combine_leaves);
}

static void combine_pair(rondel_lane *lane)
{
    rondel__partial_combine_pair(lane);
    lane->next = climb;
}

static void fold(rondel_lane *lane)
{
    rondel_bracket bracket = rondel__bracket_of(lane);
    int node = lane->route->placement->node;

    if (bracket.leaf < bracket.pairs)
        meet(lane, node ^ 1, node == speaker_for(lane, bracket, bracket.leaf),
             combine_pair);
    else
        lane->next = climb;
}

static void unpack(rondel_lane *lane)
{
    const rondel_route *route = lane->route;

    if (lane->root == route->placement->rank)
        rondel__cursor_unpack(&lane->cursor, &route->kernel, lane->wire,
                              lane->count);
    route->local->leave(lane);
}

static void deliver(rondel_lane *lane)
{
    const rondel_route *route = lane->route;

    if (route->placement->node == lane->root_node)
        route->local->collect(lane, rondel__lane_shard, unpack);
    else
        route->local->leave(lane);
}

static void begin(rondel_lane *lane)
{
    rondel__summation_begin(lane, fold, deliver);
}

const rondel_schedule rondel__mpi_reduce = {
    rondel__summation_plan, rondel__lane_load_whole, begin, .one_way = true};

static void plan_shares(rondel_route *route)
{
    route->chunk_count = rondel__summation_chunk(route);
    route->chunks =
        rondel__divide_up(route->batch->longest, route->chunk_count) *
        (uint64_t)route->placement->size;
}

static bool load_share(rondel_lane *lane)
{
    const rondel_route *route = lane->route;
    uint64_t size = (uint64_t)route->placement->size;

    rondel__lane_set_root(lane, route->rota[lane->chunk % size]);
    return rondel__lane_take(lane, route->batch->shares[lane->root],
                             lane->chunk / size);
}

const rondel_schedule rondel__mpi_reduce_scatter = {plan_shares, load_share,
                                                    begin, .one_way = true};
