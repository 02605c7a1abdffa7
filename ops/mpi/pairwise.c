/*
 * All-to-all, gather and scatter over MPI, in which every byte has just one
 * receiver, and so goes straight there.
 *
 * At distance d, a rank sends to the one d ahead and receives from the one d
 * behind. Piece n of that flow takes lane (d + n) % LANES, so both ends know
 * its tag whatever their other flows. Each lane works through the batch by
 * itself.
 */
#include "ops/mpi/chunk.h"

static rondel_stage exchange;

static void plan(rondel_route *route)
{
    route->chunk_count = route->buffer_bytes;
    route->chunks = RONDEL_LANES;
}

static void move_to(rondel_lane *lane, int distance)
{
    lane->distance = distance;
    lane->chunk = (unsigned)(lane->index - distance) % RONDEL_LANES;
}

static bool load(rondel_lane *lane)
{
    move_to(lane, 1);
    return true;
}

static int rank_ahead(const rondel_lane *lane, int distance)
{
    const rondel_placement *placement = lane->route->placement;

    return (placement->rank + placement->size + distance) % placement->size;
}

static bool take(rondel_lane *lane, int from, int to)
{
    const rondel_route *route = lane->route;

    return rondel__lane_take(
        lane,
        rondel__batch_flow(route->batch, route->placement->rank, from, to),
        lane->chunk);
}

static void next_piece(rondel_lane *lane)
{
    lane->chunk += RONDEL_LANES;
    lane->next = exchange;
    lane->resting = true;
}

static void unpack(rondel_lane *lane)
{
    rondel__cursor_unpack(&lane->cursor, &lane->route->kernel, lane->inbox,
                          lane->count);
    next_piece(lane);
}

/* The last distance leads back to this rank. */
static void keep_own(rondel_lane *lane)
{
    int rank = lane->route->placement->rank;

    if (!take(lane, rank, rank))
        return;
    rondel__cursor_copy(&lane->cursor, &lane->route->kernel, lane->count);
    next_piece(lane);
}

static void exchange(rondel_lane *lane)
{
    int rank = lane->route->placement->rank;
    int to = rank_ahead(lane, lane->distance);
    int from = rank_ahead(lane, -lane->distance);
    bool sends;

    if (to == rank) {
        keep_own(lane);
        return;
    }
    sends = take(lane, rank, to);
    if (sends) {
        rondel__cursor_pack(&lane->cursor, &lane->route->kernel, lane->partial,
                            lane->count);
        rondel__lane_send(lane, to, lane->partial, lane->count);
    }
    if (take(lane, from, rank) || sends) {
        rondel__lane_receive(lane, from, lane->inbox, lane->count);
        lane->next = unpack;
    } else {
        move_to(lane, lane->distance + 1);
        lane->next = exchange;
    }
}

const rondel_schedule rondel__mpi_pairwise = {plan, load, exchange,
                                              .one_way = true, .aloof = true};
