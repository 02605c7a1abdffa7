/* The stages within a node whose ranks can read each other's `wire`. A rank
 * packs a lane's next chunk only once all have drained the last. */
#include "ops/mpi/chunk.h"

#include <string.h>

static const char *wire_of(const rondel_lane *lane, int local_rank)
{
    const rondel_berth *berth = rondel__region_at(lane->berths, local_rank);

    return berth->wire;
}

static void mark(rondel_lane *lane, rondel_mark what)
{
    rondel_berth *mine =
        rondel__region_at(lane->berths, lane->route->placement->local_rank);

    atomic_store_explicit(&mine->marks[what].turn, lane->turn,
                          memory_order_release);
    rondel__segment_notify(lane->route->ctx->node);
}

static void await(rondel_lane *lane, rondel_mark what, int from, int to,
                  rondel_stage *next)
{
    lane->gate = (struct rondel_gate){what, lane->turn, from, to};
    lane->next = next;
}

static void scatter(rondel_lane *lane, rondel_stage *next)
{
    mark(lane, RONDEL_MARK_PACKED);
    await(lane, RONDEL_MARK_PACKED, 0, lane->route->placement->local_size,
          next);
}

static const char *shard_from(const rondel_lane *lane, int local_rank)
{
    return wire_of(lane, local_rank) +
           rondel__lane_bytes(lane, rondel__lane_own_shard(lane).start);
}

static void leave(rondel_lane *lane)
{
    mark(lane, RONDEL_MARK_DRAINED);
}

static void copy_parts(rondel_lane *lane)
{
    for (int local = 0; local < lane->route->placement->local_size; local++) {
        rondel_part part = lane->parts(lane, local);

        if (local != lane->carrier)
            memcpy(rondel__lane_wire(lane, part),
                   wire_of(lane, local) + rondel__lane_bytes(lane, part.start),
                   rondel__lane_bytes(lane, part.count));
    }
    lane->next = lane->finish;
}

static void collect(rondel_lane *lane, rondel_division *parts,
                    rondel_stage *next)
{
    const rondel_placement *placement = lane->route->placement;

    mark(lane, RONDEL_MARK_REDUCED);
    lane->parts = parts;
    lane->next = lane->finish = next;
    if (placement->local_rank == lane->carrier)
        await(lane, RONDEL_MARK_REDUCED, 0, placement->local_size, copy_parts);
}

static void unpack_shards(rondel_lane *lane)
{
    for (int owner = 0; owner < lane->route->least_local; owner++) {
        rondel_part shard = rondel__lane_shard(lane, owner);

        rondel__cursor_unpack(&lane->cursor, &lane->route->kernel,
                              wire_of(lane, owner) +
                                  rondel__lane_bytes(lane, shard.start),
                              shard.count);
    }
    leave(lane);
}

static void gather(rondel_lane *lane)
{
    mark(lane, RONDEL_MARK_REDUCED);
    await(lane, RONDEL_MARK_REDUCED, 0, lane->route->least_local,
          unpack_shards);
}

static void unpack_whole(rondel_lane *lane)
{
    lane->unpack(lane, wire_of(lane, lane->carrier));
    leave(lane);
}

static void spread(rondel_lane *lane, rondel_unpacker *unpack)
{
    lane->unpack = unpack;
    if (lane->route->placement->local_rank == lane->carrier) {
        mark(lane, RONDEL_MARK_COMPLETED);
        unpack_whole(lane);
    } else {
        await(lane, RONDEL_MARK_COMPLETED, lane->carrier, lane->carrier + 1,
              unpack_whole);
    }
}

const rondel_local rondel__local_segment = {scatter, shard_from, collect,
                                            gather,  spread,     leave};
