#include "core/mpi/exit_barrier.h"

#include "core/exit/exit_order.h"
#include "core/mpi/library.h"
#include "core/util/clock.h"

#include <stdio.h>
#include <unistd.h>

/* This also connects the neighbours, while both are known to be there. */
static rondel_status exchange_names(rondel_exit_barrier *barrier)
{
    char host[64] = "", name[sizeof barrier->next_name] = "";
    rondel_comm_request send, receive;
    rondel_status status =
        rondel__comm_recv(&barrier->comm, barrier->next, 0, barrier->next_name,
                          sizeof name, &receive);

    gethostname(host, sizeof host - 1);
    snprintf(name, sizeof name, "rank %d on %s", barrier->comm.launcher_rank,
             host);
    if (status == RONDEL_OK)
        status = rondel__comm_send(&barrier->comm, barrier->previous, 0, name,
                                   sizeof name, &send);
    if (status == RONDEL_OK)
        status = rondel__comm_wait(&send, RONDEL_NEVER);
    return status == RONDEL_OK ? rondel__comm_wait(&receive, RONDEL_NEVER)
                               : status;
}

rondel_status rondel__exit_barrier_open(rondel_exit_barrier *barrier,
                                        const rondel_comm *comm, bool will_wait)
{
    rondel_status status;

    if (comm->size == 1)
        return RONDEL_OK;
    status = rondel__mpi_loaded()->all_of(comm, &will_wait);
    if (status == RONDEL_OK && will_wait)
        status = rondel__comm_duplicate(comm, &barrier->comm);
    if (status != RONDEL_OK || !will_wait)
        return status;
    barrier->previous = (comm->rank + comm->size - 1) % comm->size;
    barrier->next = (comm->rank + 1) % comm->size;
    return exchange_names(barrier);
}

/* MPI_Finalize would meet the same errors, so they are left for it to report. A
 * rank that fails never comes, and must not wait for this one in turn. */
static void await(rondel_comm_request *request)
{
    while (rondel__comm_wait(request, rondel__deadline_in(100 * RONDEL_MS)) ==
           RONDEL_PENDING)
        rondel__exit_order_release();
}

void rondel__exit_barrier_wait(rondel_exit_barrier *barrier,
                               rondel_deadline *deadline)
{
    rondel_comm *comm = &barrier->comm;
    rondel_comm_request from_previous, to_next, all;

    if (comm->size == 0)
        return;
    rondel__comm_recv(comm, barrier->previous, 0, NULL, 0, &from_previous);
    rondel__deadline_blame(deadline, barrier->next_name);
    rondel__comm_send_sync(comm, barrier->next, 0, NULL, 0, &to_next);
    await(&to_next);
    rondel__deadline_blame(deadline, NULL);
    await(&from_previous);
    rondel__mpi_loaded()->barrier(comm, &all);
    await(&all);
    rondel__comm_close(comm);
}
