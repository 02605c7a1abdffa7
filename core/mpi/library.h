/* Finds the process's MPI library. linked.c serves a build that is linked
 * against one, and loader.c a build with plug-ins. */
#ifndef RONDEL_CORE_MPI_LIBRARY_H
#define RONDEL_CORE_MPI_LIBRARY_H

#include "core/mpi/abi.h"

/* Load MPI if need be. It stays loaded, so all calls give the same table.
 * `named` is RONDEL_MPI_LIBRARY. */
rondel_status rondel__mpi_load(const char *named, const rondel_mpi_abi **mpi);

/* The same if the process has an MPI library already, and otherwise NULL. */
const rondel_mpi_abi *rondel__mpi_loaded(void);

#endif
