/* Looks for the MPI library that belongs to the launcher of this process. */
#ifndef RONDEL_CORE_MPI_SEARCH_H
#define RONDEL_CORE_MPI_SEARCH_H

#include "core/rondel.h"

/* The ABIs, by the names of their plug-ins. */
#define RONDEL_ABI_OPEN_MPI "openmpi"
#define RONDEL_ABI_MPICH "mpich"
#define RONDEL_ABI_STANDARD "mpi_abi"

/* Load one library, with global symbols. `engine` is the folder of the engine's
 * library, and only an ABI with a plug-in in its mpi/ is looked for. */
rondel_status rondel__mpi_search(const char *engine);

#endif
