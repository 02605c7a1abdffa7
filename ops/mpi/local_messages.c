/* The stages within a node that has no segment. */
#include "ops/mpi/binomial.h"
#include "ops/mpi/chunk.h"

static int rank_of(const rondel_lane *lane, int local_rank)
{
    const rondel_placement *placement = lane->route->placement;

    return rondel__placement_rank(placement, placement->node, local_rank);
}

static size_t own_bytes(const rondel_lane *lane)
{
    return rondel__lane_bytes(lane, rondel__lane_own_shard(lane).count);
}

static void scatter(rondel_lane *lane, rondel_stage *next)
{
    const rondel_placement *placement = lane->route->placement;
    size_t bytes = own_bytes(lane);

    for (int local = 0; local < placement->local_size; local++) {
        if (local == placement->local_rank)
            continue;
        rondel__lane_receive(lane, rank_of(lane, local),
                             lane->inbox + (size_t)local * bytes, bytes);
        rondel__lane_send_wire(lane, rank_of(lane, local),
                               rondel__lane_shard(lane, local));
    }
    lane->next = next;
}

static const char *shard_from(const rondel_lane *lane, int local_rank)
{
    return lane->inbox + (size_t)local_rank * own_bytes(lane);
}

static void collect(rondel_lane *lane, rondel_division *parts,
                    rondel_stage *next)
{
    const rondel_placement *placement = lane->route->placement;
    int own = placement->local_rank;

    lane->next = next;
    if (own != lane->carrier) {
        rondel__lane_send_wire(lane, rank_of(lane, lane->carrier),
                               parts(lane, own));
        return;
    }
    for (int local = 0; local < placement->local_size; local++)
        if (local != own)
            rondel__lane_receive_wire(lane, rank_of(lane, local),
                                      parts(lane, local));
}

static void unpack_shards(rondel_lane *lane)
{
    rondel__cursor_unpack(&lane->cursor, &lane->route->kernel, lane->wire,
                          lane->count);
}

static void gather(rondel_lane *lane)
{
    const rondel_placement *placement = lane->route->placement;

    for (int local = 0; local < placement->local_size; local++) {
        if (local == placement->local_rank)
            continue;
        rondel__lane_receive_wire(lane, rank_of(lane, local),
                                  rondel__lane_shard(lane, local));
        rondel__lane_send_wire(lane, rank_of(lane, local),
                               rondel__lane_own_shard(lane));
    }
    lane->next = unpack_shards;
}

static rondel_binomial tree_of_ranks(const rondel_lane *lane)
{
    const rondel_placement *placement = lane->route->placement;

    return rondel__binomial(placement->local_rank, lane->carrier,
                            placement->local_size);
}

static void pass_on(rondel_lane *lane)
{
    rondel_binomial tree = tree_of_ranks(lane);

    for (int i = 0; i < tree.child_count; i++)
        rondel__lane_send(lane, rank_of(lane, tree.children[i]), lane->wire,
                          lane->count);
    lane->unpack(lane, lane->wire);
}

static void spread(rondel_lane *lane, rondel_unpacker *unpack)
{
    int parent = tree_of_ranks(lane).parent;

    lane->unpack = unpack;
    if (parent < 0) {
        pass_on(lane);
        return;
    }
    rondel__lane_receive(lane, rank_of(lane, parent), lane->wire, lane->count);
    lane->next = pass_on;
}

static void leave(rondel_lane *lane)
{
    (void)lane;
}

const rondel_local rondel__local_messages = {scatter, shard_from, collect,
                                             gather,  spread,     leave};
