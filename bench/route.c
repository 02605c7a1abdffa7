#include "route.h"

bench_route route_of(bench_collective collective, int ranks, int root,
                     int64_t count)
{
    if (collective_has(collective, CUTS | JOINS) &&
        !collective_has(collective, RAGGED))
        count -= count % ranks;
    return (bench_route){collective, ranks, root, count};
}

int route_next(const bench_route *route, int rank)
{
    return (rank + 1) % route->ranks;
}

int route_previous(const bench_route *route, int rank)
{
    return (rank + route->ranks - 1) % route->ranks;
}

bool route_connects(const bench_route *route, int from, int to)
{
    int root = route->root, partner = route_next(route, root);

    if (collective_has(route->collective, FROM_ROOT))
        return from == root;
    if (collective_has(route->collective, TO_ROOT))
        return to == root;
    if (collective_has(route->collective, WITH_ROOT))
        return (from == root && to == partner) ||
               (from == partner && to == root);
    return route->collective != SENDRECV || to == route_next(route, from);
}

/* The elements in the first so many parts, whose sizes are as 1, 2, 3... */
static int64_t ragged_sum(const bench_route *route, int64_t parts)
{
    int64_t weight = parts * (parts + 1) / 2;
    int64_t total = route->ranks * (route->ranks + INT64_C(1)) / 2;

    /* In two terms, since count * weight may overflow. */
    return route->count / total * weight +
           route->count % total * weight / total;
}

int64_t route_part(const bench_route *route, int from, int to)
{
    int index = from;

    if (!collective_has(route->collective, CUTS | JOINS))
        return route->count;
    if (!collective_has(route->collective, RAGGED))
        return route->count / route->ranks;
    /* Each rank sends one part of every size, and receives one too. */
    if (collective_has(route->collective, CUTS))
        index = (to - from + route->ranks) % route->ranks;
    return ragged_sum(route, index + 1) - ragged_sum(route, index);
}
