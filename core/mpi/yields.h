/*
 * Where it thinks that cores are shared, Open MPI yields in every poll that
 * finds nothing. On a busy host each such poll costs a time slice. So the
 * engine turns that off while it polls, and chooses by itself how to wait.
 */
#ifndef RONDEL_CORE_MPI_YIELDS_H
#define RONDEL_CORE_MPI_YIELDS_H

#include <stdbool.h>

/* Whether MPI was set to yield. All calls here come after MPI's start. */
bool rondel__mpi_yields(void);

/* These affect the whole process, so the application's own MPI calls yield only
 * outside such a pair. */
void rondel__mpi_suspend_yields(void);
void rondel__mpi_resume_yields(void);

#endif
