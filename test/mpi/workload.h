/* A set of calls, and the ways in which ranks can make them. */
#ifndef RONDEL_TEST_MPI_WORKLOAD_H
#define RONDEL_TEST_MPI_WORKLOAD_H

#include "test/mpi/call.h"
#include "test/support/modes.h"

typedef struct workload {
    layout layout;
    mode mode;       /* of the threads that make the calls */
    uint64_t random; /* differs by rank */
    int count;
    call *calls;
} workload;

workload workload_create(layout l);
void workload_destroy(workload *w);

/* Each adds a call with a name of its own and no tensors yet. NULL options are
 * the defaults. */
call *workload_allreduce(workload *w, rondel_op op,
                         const rondel_options *options);
call *workload_broadcast(workload *w, int root);

/* Add calls of every dtype, op and compression, with and without scales, at
 * sizes that `seed` draws from 0 to `most` elements. */
void workload_add_every_reduction(workload *w, uint64_t seed, size_t most);

/* One blocking call after another, so that none is fused. */
void workload_run_singly(workload *w, const job *j);

/* All in flight together, started in order. */
void workload_run_together(workload *w, const job *j);

/* All in flight together, started by several threads, in an order that differs
 * on each rank and each time. */
void workload_run_shuffled(workload *w, const job *j, int threads);

#endif
