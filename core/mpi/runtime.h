/* Starts and finalizes MPI, which all engines of a process share. */
#ifndef RONDEL_CORE_MPI_RUNTIME_H
#define RONDEL_CORE_MPI_RUNTIME_H

#include "core/launch/deadline.h"
#include "core/mpi/abi.h"

/* Start MPI, or join an application that did. If Rondel started it, Rondel
 * finalizes it when the process exits with status 0. */
rondel_status rondel__runtime_start(const rondel_settings *settings,
                                    const rondel_mpi_abi **mpi);

bool rondel__runtime_started_mpi(void);

/* Collective. The ranks will meet in an exit barrier before MPI_Finalize. If
 * they are only part of the job, that holds just for each rank's first part. */
rondel_status rondel__runtime_open_exit_barrier(const rondel_comm *comm);

/* Peers may be stuck or gone, so finalizing could hang: exit without it. */
void rondel__runtime_mark_fault(void);

#endif
