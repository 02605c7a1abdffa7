/*
 * Allreduce over MPI. The owners of a shard go through recursive halving and
 * doubling, in which the even node of a pair speaks for both. A ring would be
 * as fast, but would add each shard in another order.
 */
#include "ops/mpi/reduce_tree.h"

static rondel_stage halve;

/* What a leaf keeps of the shard after halving up to the present distance. */
static rondel_part half_of(const rondel_lane *lane, int leaf)
{
    rondel_part part = rondel__lane_own_shard(lane);

    for (int bit = 1; bit <= lane->distance; bit *= 2) {
        size_t lower = part.count / 2;

        part = leaf & bit
                   ? (rondel_part){part.start + lower, part.count - lower}
                   : (rondel_part){part.start, lower};
    }
    return part;
}

static void unfold(rondel_lane *lane)
{
    int node = lane->route->placement->node;

    if (node < 2 * rondel__bracket_of(lane).pairs)
        rondel__lane_send_wire(lane, rondel__owner_on(lane, node + 1),
                               rondel__lane_own_shard(lane));
    lane->finish(lane);
}

static void redouble(rondel_lane *lane)
{
    rondel_bracket bracket = rondel__bracket_of(lane);
    int partner = bracket.leaf ^ lane->distance;
    int rank = rondel__owner_on(lane, rondel__bracket_node(bracket, partner));

    rondel__lane_receive_wire(lane, rank, half_of(lane, partner));
    rondel__lane_send_wire(lane, rank, half_of(lane, bracket.leaf));
    lane->distance /= 2;
    lane->next = lane->distance > 0 ? redouble : unfold;
}

static void combine_half(rondel_lane *lane)
{
    bool last = rondel__partial_combine(
        lane, half_of(lane, rondel__bracket_of(lane).leaf));

    if (!last)
        lane->distance *= 2;
    lane->next = last ? redouble : halve;
}

static void halve(rondel_lane *lane)
{
    rondel_bracket bracket = rondel__bracket_of(lane);
    int partner = bracket.leaf ^ lane->distance;
    int node = rondel__bracket_node(bracket, partner);

    rondel__partial_receive(lane, node, half_of(lane, bracket.leaf));
    rondel__partial_send(lane, node, half_of(lane, partner));
    lane->next = combine_half;
}

static void combine_pair(rondel_lane *lane)
{
    rondel__partial_combine_pair(lane);
    lane->next = halve;
}

static void fold(rondel_lane *lane)
{
    int node = lane->route->placement->node;
    rondel_part own = rondel__lane_own_shard(lane);

    if (node >= 2 * rondel__bracket_of(lane).pairs) {
        lane->next = halve;
    } else if (node % 2 == 0) {
        rondel__partial_receive(lane, node + 1, own);
        lane->next = combine_pair;
    } else {
        rondel__lane_receive_wire(lane, rondel__owner_on(lane, node - 1), own);
        rondel__partial_send(lane, node - 1, own);
        lane->next = lane->finish;
    }
}

static void begin(rondel_lane *lane)
{
    rondel__summation_begin(lane, fold, lane->route->local->gather);
}

const rondel_schedule rondel__mpi_allreduce = {
    rondel__summation_plan, rondel__lane_load_whole, .first = begin};

/* ---- Where the nodes have reduced their own ranks already ---- */

static void plan_partials(rondel_route *route)
{
    route->chunk_count =
        rondel__summation_chunk(route) / (size_t)route->least_local;
    route->chunks = rondel__divide_up(route->batch->count, route->chunk_count);
}

/* A piece of each owner's tensor is its shard of the chunk. */
static bool load_partials(rondel_lane *lane)
{
    bool loaded = rondel__lane_load_whole(lane);

    lane->count *= (size_t)lane->route->least_local;
    return loaded;
}

static void keep_shard(rondel_lane *lane)
{
    rondel_part own = rondel__lane_own_shard(lane);

    rondel__cursor_unpack(&lane->cursor, &lane->route->kernel,
                          rondel__lane_wire(lane, own), own.count);
    lane->route->local->leave(lane);
}

static void begin_partials(rondel_lane *lane)
{
    rondel_part own = rondel__lane_own_shard(lane);
    rondel_cursor inputs = lane->cursor;

    rondel__cursor_pack(&inputs, &lane->route->kernel, lane->partial,
                        own.count);
    lane->finish = keep_shard;
    lane->distance = 1;
    lane->next = own.count > 0 ? fold : keep_shard;
}

const rondel_schedule rondel__mpi_allreduce_partials = {
    plan_partials, load_partials, .first = begin_partials};
