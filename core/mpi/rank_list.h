/* A communicator of some of the ranks of MPI_COMM_WORLD, made by them alone. */
#ifndef RONDEL_CORE_MPI_RANK_LIST_H
#define RONDEL_CORE_MPI_RANK_LIST_H

#include "core/mpi/deadline.h"

#include <mpi.h>

/* Fails if the members' lists differ, or at the guard's deadline. */
rondel_status rondel__rank_list_connect(const int *ranks, size_t count,
                                        rondel_deadline *guard, MPI_Comm *comm);

#endif
