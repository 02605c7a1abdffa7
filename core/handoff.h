/* Passing a file descriptor to the other ranks of a node. */
#ifndef RONDEL_CORE_HANDOFF_H
#define RONDEL_CORE_HANDOFF_H

#include "core/os.h"

#include <mpi.h>

/* Collective; all ranks succeed or all fail. The others get a copy of rank 0's
 * descriptor in *fd, which is theirs to close even after a failure. */
rondel_status rondel__handoff(const rondel_os *os, MPI_Comm local, int *fd);

#endif
