/* Lists the collectives that can be measured, and says how each moves its data.
 */
#ifndef BENCH_COMMON_COLLECTIVE_H
#define BENCH_COMMON_COLLECTIVE_H

#include <stdbool.h>
#include <stdint.h>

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
    FROM_ROOT = 1 << 2,     /* only the root has an input */
    TO_ROOT = 1 << 3,       /* only the root has an output */
    ROOT_AND_NEXT = 1 << 4, /* only the root and the next rank take part */
    SCATTERS = 1 << 5,      /* an input has a part for each rank */
    GATHERS = 1 << 6,       /* an output has a part from each rank */
    RAGGED = 1 << 7,        /* those parts differ in size */
    IN_PLACE = 1 << 8,      /* it can work in place */
    NAMED = 1 << 9,         /* its calls take names, so it can run a model */
    ONE_WAY = FROM_ROOT | TO_ROOT, /* a sender does not wait */
    HAS_ROOT = ONE_WAY | ROOT_AND_NEXT
} bench_trait;

const char *collective_name(bench_collective collective);

/* Return whether the collective has any of the traits. */
bool collective_has(bench_collective collective, unsigned traits);

/* Return busbw divided by algbw, as nccl-tests defines them. */
double collective_bus_factor(bench_collective collective, int ranks);

/* This says which elements of an array go from which rank to which. */
typedef struct bench_partition {
    bench_collective collective;
    int ranks;
    int root;
    int64_t count; /* elements in the whole array */
} bench_partition;

/* If the parts must be equal, this rounds the count down to a multiple of the
 * ranks. */
bench_partition partition_of(bench_collective collective, int ranks, int root,
                             int64_t count);

int partition_next_rank(const bench_partition *partition, int rank);
int partition_previous_rank(const bench_partition *partition, int rank);

/* Return whether the input of rank `from` affects the output of rank `to`. */
bool partition_sends(const bench_partition *partition, int from, int to);

/* Return the number of elements that `from` sends to `to`, if it sends any. */
int64_t partition_count(const bench_partition *partition, int from, int to);

#endif
