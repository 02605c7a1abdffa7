/* A set of calls, and the ways in which ranks can make them. */
#ifndef RONDEL_TEST_MPI_WORKLOAD_H
#define RONDEL_TEST_MPI_WORKLOAD_H

#include "test/mpi/call.h"
#include "test/support/modes.h"

typedef struct workload {
    test_group group;
    mode mode;       /* of the threads that make the calls */
    uint64_t random; /* differs by rank */
    int count;
    call *calls;
} workload;

workload workload_create(layout l); /* for the world */
workload workload_create_for(test_group g);
void workload_destroy(workload *w);

/* Each adds a call with a name of its own and no tensors yet. NULL options are
 * the defaults. Unless they are given, the op is a sum and roots take turns. */
call *workload_add(workload *w, collective kind);
call *workload_reduction(workload *w, collective kind, rondel_op op,
                         const rondel_options *options);
call *workload_allreduce(workload *w, rondel_op op,
                         const rondel_options *options);
call *workload_broadcast(workload *w, int root);

/* Add calls of every dtype, op and compression, with and without scales, at
 * sizes that `seed` draws from 0 to `most` elements. */
void workload_add_every_reduction(workload *w, collective kind, uint64_t seed,
                                  size_t most);

/* Add one call of each kind, whose result shows the group's placement. */
void workload_add_every_kind(workload *w, int64_t rows);

/* One blocking call after another, so that none is fused. */
void workload_run_singly(workload *w, const job *j);

/* All in flight together, started in order. */
void workload_run_together(workload *w, const job *j);

/* All in flight together, started by several threads, in an order that differs
 * on each rank and each time. */
void workload_run_shuffled(workload *w, const job *j, int threads);

/* Singly, and then shuffled, when the names are in the registry. */
void workload_run_and_destroy(workload *w, const job *j);

#endif
