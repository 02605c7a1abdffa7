/* Starts and finalizes MPI, which all engines of a process share. */
#ifndef RONDEL_CORE_MPI_RUNTIME_H
#define RONDEL_CORE_MPI_RUNTIME_H

#include "core/mpi/comm.h"
#include "core/mpi/deadline.h"

#include <sys/queue.h>

/* Start MPI, or join an application that did. If Rondel started it, Rondel
 * finalizes it when the process exits with status 0. */
rondel_status rondel__runtime_start(void);

/* An engine's ranks: the whole job, unless there is a handle or a list. */
typedef struct rondel_scope {
    const int64_t *handle; /* of a communicator, as Fortran knows it */
    const int *ranks;
    size_t count;
} rondel_scope;

/* Collective. It fails if the members' lists differ, or at the deadline. */
rondel_status rondel__connect(rondel_scope scope, rondel_deadline *deadline,
                              rondel_comm *comm);

bool rondel__runtime_started_mpi(void);

/* Collective. The ranks will meet in an exit barrier before MPI_Finalize. If
 * they are only part of the job, that holds just for each rank's first part. */
rondel_status rondel__runtime_open_exit_barrier(const rondel_comm *comm);

/* Peers may be stuck or gone, so finalizing could hang: exit without it. */
void rondel__runtime_mark_fault(void);

/* A function that runs before MPI is finalized, whoever does that. */
typedef struct rondel_finalizer {
    void (*run)(struct rondel_finalizer *finalizer); /* NULL unless armed */
    LIST_ENTRY(rondel_finalizer) link;
} rondel_finalizer;

void rondel__finalizer_arm(rondel_finalizer *finalizer,
                           void (*run)(rondel_finalizer *));

/* Does nothing unless it is armed and has not run. */
void rondel__finalizer_disarm(rondel_finalizer *finalizer);

#endif
