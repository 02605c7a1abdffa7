/*
 * A barrier in which the ranks wait for each other before MPI_Finalize.
 *
 * MPI_Finalize cannot say which rank is missing. And if a rank gives up while
 * it waits there, Open MPI 4's launcher may crash, or never return.
 */
#ifndef RONDEL_CORE_MPI_EXIT_BARRIER_H
#define RONDEL_CORE_MPI_EXIT_BARRIER_H

#include "core/launch/deadline.h"
#include "core/transport/comm.h"

/* A zeroed barrier is closed. Each rank watches for the next one in a ring. */
typedef struct rondel_exit_barrier {
    rondel_comm comm; /* its size is 0 while the barrier is closed */
    int previous, next;
    char next_name[96]; /* as in "rank 3 on node1" */
} rondel_exit_barrier;

/* Collective. The barrier opens only if all ranks will wait in it. */
rondel_status rondel__exit_barrier_open(rondel_exit_barrier *barrier,
                                        const rondel_comm *comm,
                                        bool will_wait);

/* Wait until all ranks have come, and then close the barrier. Meanwhile the
 * deadline is told which rank to blame. */
void rondel__exit_barrier_wait(rondel_exit_barrier *barrier,
                               rondel_deadline *deadline);

#endif
