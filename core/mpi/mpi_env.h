/* MPI and the environment that it starts in. */
#ifndef RONDEL_CORE_MPI_MPI_ENV_H
#define RONDEL_CORE_MPI_MPI_ENV_H

#include "core/mpi/abi.h"

/* Whether this MPI will find no launcher that it can use, or needs none. It
 * then silently makes the process rank 0 of 1. */
bool rondel__mpi_is_singleton(const rondel_mpi_abi *mpi);

/* Start MPI with variables that steer it. `interface` is RONDEL_INTERFACE. */
rondel_status rondel__mpi_init(const rondel_mpi_abi *mpi,
                               const char *interface);

#endif
