/* Broadcast over MPI: each chunk goes down a binomial tree. */
#include "ops/mpi/lane.h"

/* This rank's place in the tree, where the root is 0. */
static int place_of(const rondel_route *route)
{
    int place = route->placement->rank - route->batch->root;

    return place < 0 ? place + route->placement->size : place;
}

static int rank_at(const rondel_route *route, int64_t place)
{
    return (int)((place + route->batch->root) % route->placement->size);
}

/* A place's children add a bit below its lowest one; the farthest goes first.
 */
static void send_to_children(rondel_lane *lane)
{
    int place = place_of(lane->route);
    int step = place ? (place & -place) / 2 : 1 << 30;

    for (; step > 0; step /= 2)
        if (step < lane->route->placement->size - place)
            rondel__lane_send(lane, rank_at(lane->route, place + step),
                              lane->wire, lane->count);
}

static void relay(rondel_lane *lane)
{
    send_to_children(lane);
    rondel__cursor_unpack(&lane->cursor, &lane->route->kernel, lane->wire,
                          lane->count);
}

void rondel__mpi_broadcast(rondel_lane *lane)
{
    const rondel_route *route = lane->route;
    rondel_cursor inputs = lane->cursor;
    int place = place_of(route);

    if (place != 0) {
        rondel__lane_receive(lane, rank_at(route, place & (place - 1)),
                             lane->wire, lane->count);
        lane->next = relay;
        return;
    }
    rondel__cursor_pack(&inputs, &route->kernel, lane->wire, lane->count);
    send_to_children(lane);
    rondel__cursor_copy(&lane->cursor, &route->kernel, lane->count);
}
