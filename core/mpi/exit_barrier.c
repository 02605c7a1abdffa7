#include "core/mpi/exit_barrier.h"

#include "core/mpi/exit_order.h"
#include "core/util/clock.h"

#include <stdio.h>
#include <unistd.h>

/* This also connects the neighbours, while both are known to be there. */
static rondel_status introduce(rondel_lobby *lobby)
{
    char host[64] = "", name[sizeof lobby->next_name] = "";
    int rank;

    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    gethostname(host, sizeof host - 1);
    snprintf(name, sizeof name, "rank %d on %s", rank, host);
    return rondel__mpi_check(MPI_Sendrecv(name, sizeof name, MPI_CHAR,
                                          lobby->previous, 0, lobby->next_name,
                                          sizeof name, MPI_CHAR, lobby->next, 0,
                                          lobby->comm, MPI_STATUS_IGNORE),
                             "MPI_Sendrecv");
}

rondel_status rondel__lobby_open(rondel_lobby *lobby, MPI_Comm comm,
                                 bool promises)
{
    int wanted = promises, rank, size;
    rondel_status status;

    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    if (size == 1)
        return RONDEL_OK;
    status = rondel__mpi_check(
        MPI_Allreduce(MPI_IN_PLACE, &wanted, 1, MPI_INT, MPI_MIN, comm),
        "MPI_Allreduce");
    if (status == RONDEL_OK && wanted)
        status = rondel__mpi_duplicate(comm, &lobby->comm);
    if (status != RONDEL_OK || !wanted)
        return status;
    lobby->open = true;
    lobby->previous = (rank + size - 1) % size;
    lobby->next = (rank + 1) % size;
    return introduce(lobby);
}

/* An error here would be MPI_Finalize's too, so it is left for that to tell. A
 * rank that fails never comes, and must not wait for this one in turn. */
static void await(int code, MPI_Request *request)
{
    while (code == MPI_SUCCESS &&
           rondel__mpi_wait(request, MPI_STATUS_IGNORE,
                            rondel__deadline_in(100 * RONDEL_MS)) ==
               RONDEL_ERR_TIMEOUT)
        rondel__exit_order_release();
}

void rondel__lobby_wait(rondel_lobby *lobby, rondel_deadline *guard)
{
    MPI_Request greeted, greeting, all;
    int code;

    if (!lobby->open)
        return;
    code =
        MPI_Irecv(NULL, 0, MPI_BYTE, lobby->previous, 0, lobby->comm, &greeted);
    /* A synchronous send completes only once its receiver has come. */
    rondel__deadline_blame(guard, lobby->next_name);
    await(MPI_Issend(NULL, 0, MPI_BYTE, lobby->next, 0, lobby->comm, &greeting),
          &greeting);
    rondel__deadline_blame(guard, NULL);
    await(code, &greeted);
    await(MPI_Ibarrier(lobby->comm, &all), &all);
    MPI_Comm_free(&lobby->comm);
    lobby->open = false;
}
