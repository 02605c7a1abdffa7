/* Which elements a collective takes from which rank to which. */
#ifndef BENCH_ROUTE_H
#define BENCH_ROUTE_H

#include "collective.h"

#include <stdint.h>

typedef struct bench_route {
    bench_collective collective;
    int ranks;
    int root;
    int64_t count; /* elements in the whole array */
} bench_route;

/* Where the parts are equal, the count is rounded down to allow that. */
bench_route route_of(bench_collective collective, int ranks, int root,
                     int64_t count);

int route_next(const bench_route *route, int rank);
int route_previous(const bench_route *route, int rank);

/* Whether the one's input has a bearing on the other's output. */
bool route_connects(const bench_route *route, int from, int to);

/* The elements that go from one to the other, if they are connected. */
int64_t route_part(const bench_route *route, int from, int to);

#endif
