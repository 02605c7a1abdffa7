/* Starts MPI, and makes the first communicator of an engine's ranks. */
#ifndef RONDEL_CORE_MPI_CONNECT_H
#define RONDEL_CORE_MPI_CONNECT_H

#include "core/launch/deadline.h"
#include "core/transport/comm.h"

/* An engine's ranks: the whole job, unless there is a handle or a list. */
typedef struct rondel_scope {
    const int64_t *handle; /* of a communicator, as Fortran knows it */
    const int *ranks;
    size_t count;
} rondel_scope;

/* Collective. It fails if the members' lists differ, or at the deadline. */
rondel_status rondel__mpi_connect(rondel_scope scope, rondel_deadline *deadline,
                                  rondel_comm *comm);

#endif
