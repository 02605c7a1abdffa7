/*
 * Where the ranks wait for each other before MPI_Finalize does.
 *
 * That cannot say who is missing. And if a rank gives up while it waits there,
 * Open MPI 4's launcher may crash, or never return.
 */
#ifndef RONDEL_CORE_MPI_EXIT_BARRIER_H
#define RONDEL_CORE_MPI_EXIT_BARRIER_H

#include "core/mpi/comms.h"
#include "core/mpi/deadline.h"

/* Zeroed, it is closed. Each rank looks out for the next, round a ring. */
typedef struct rondel_lobby {
    bool open;
    MPI_Comm comm;
    int previous, next;
    char next_name[96]; /* as in "rank 3 on node1" */
} rondel_lobby;

/* Collective. It opens only if all ranks promise to wait in it. */
rondel_status rondel__lobby_open(rondel_lobby *lobby, MPI_Comm comm,
                                 bool promises);

/* Until all have come, and then close it. The guard is told whom
 * to blame meanwhile. */
void rondel__lobby_wait(rondel_lobby *lobby, rondel_deadline *guard);

#endif
