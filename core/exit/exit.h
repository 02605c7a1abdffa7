/* What happens to a process's engines when it exits. */
#ifndef RONDEL_CORE_EXIT_EXIT_H
#define RONDEL_CORE_EXIT_EXIT_H

#include <stdbool.h>
#include <sys/queue.h>

/* A function that runs when the process exits with status 0, or before MPI is
 * finalized, whoever does that. */
typedef struct rondel_finalizer rondel_finalizer;
typedef void rondel_finalize_fn(rondel_finalizer *finalizer, bool before_mpi);

struct rondel_finalizer {
    rondel_finalize_fn *run; /* NULL unless armed */
    LIST_ENTRY(rondel_finalizer) link;
};

void rondel__finalizer_arm(rondel_finalizer *finalizer,
                           rondel_finalize_fn *run);

/* Does nothing unless it is armed and has not run. */
void rondel__finalizer_disarm(rondel_finalizer *finalizer);

void rondel__finalizers_run(bool before_mpi);

/* Have exit() call the handler with its status, and begin the exit order. */
void rondel__exit_watch(void (*handler)(int exit_status));

/* For a process without MPI: run the finalizers at exit. May be repeated. */
void rondel__exit_watch_without_mpi(void);

#endif
