/* The collectives that can be measured, and what sets each apart. */
#ifndef BENCH_COLLECTIVE_H
#define BENCH_COLLECTIVE_H

#include <stdbool.h>

typedef enum bench_collective {
    ALLREDUCE,
    REDUCE,
    REDUCE_SCATTER,
    BROADCAST,
    ALLGATHER,
    GATHER,
    SCATTER,
    ALLTOALL,
    ALLGATHERV,
    GATHERV,
    ALLTOALLV,
    SENDRECV,
    PINGPONG,
    BARRIER,
    COLLECTIVE_COUNT
} bench_collective;

typedef enum bench_trait {
    HAS_DATA = 1 << 0,
    REDUCES = 1 << 1,
    FROM_ROOT = 1 << 2, /* only the root has an input */
    TO_ROOT = 1 << 3,   /* only the root has an output */
    WITH_ROOT = 1 << 4, /* only the root and the next rank take part */
    CUTS = 1 << 5,      /* an input has a part for each rank */
    JOINS = 1 << 6,     /* an output has a part from each rank */
    RAGGED = 1 << 7,    /* those parts differ in size */
    IN_PLACE = 1 << 8,  /* it can work in place */
    NAMED = 1 << 9,     /* a model's tensors can be submitted together */
    ONE_WAY = FROM_ROOT | TO_ROOT, /* a sender needs no answer */
    HAS_ROOT = ONE_WAY | WITH_ROOT
} bench_trait;

const char *collective_name(bench_collective collective);

/* Whether it has any of the traits. */
bool collective_has(bench_collective collective, unsigned traits);

/* Bus bandwidth over algorithm bandwidth, as nccl-tests defines it. */
double collective_bus_factor(bench_collective collective, int ranks);

#endif
