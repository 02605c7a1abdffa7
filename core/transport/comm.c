#include "core/transport/comm.h"

#include "core/transport/transport.h"
#include "core/util/clock.h"

#include <assert.h>

/* ---- Communicators ---- */

rondel_status rondel__comm_duplicate(const rondel_comm *comm, rondel_comm *copy)
{
    return comm->transport->duplicate(comm, copy);
}

rondel_status rondel__comm_machine_leader(const rondel_comm *comm, int *leader)
{
    return comm->transport->machine_leader(comm, leader);
}

void rondel__comm_close(rondel_comm *comm)
{
    if (comm->size > 0)
        comm->transport->close(comm);
    comm->size = 0;
}

void rondel__comm_describe(const rondel_comm *comm, char *text, size_t capacity)
{
    comm->transport->describe(comm, text, capacity);
}

void rondel__comm_close_on_exec(const rondel_comm *comm)
{
    if (comm->transport->close_on_exec)
        comm->transport->close_on_exec(comm);
}

int rondel__comm_find_lost(const rondel_comm *comm, int rank)
{
    return comm->size > 1 && comm->transport->find_lost
               ? comm->transport->find_lost(comm, rank)
               : -1;
}

/* ---- Starting requests ---- */

static rondel_status start_send(rondel_comm *comm, int rank, int tag,
                                const void *data, size_t bytes, bool sync,
                                rondel_comm_request *request)
{
    rondel_status status;

    *request = (rondel_comm_request){.peer = rank};
    status = comm->transport->send(comm, rank, tag, data, bytes, sync, request);
    request->comm = status == RONDEL_OK ? comm : NULL;
    return status;
}

rondel_status rondel__comm_send(rondel_comm *comm, int rank, int tag,
                                const void *data, size_t bytes,
                                rondel_comm_request *request)
{
    return start_send(comm, rank, tag, data, bytes, false, request);
}

rondel_status rondel__comm_send_sync(rondel_comm *comm, int rank, int tag,
                                     const void *data, size_t bytes,
                                     rondel_comm_request *request)
{
    return start_send(comm, rank, tag, data, bytes, true, request);
}

rondel_status rondel__comm_recv(rondel_comm *comm, int rank, int tag,
                                void *data, size_t capacity,
                                rondel_comm_request *request)
{
    rondel_status status;

    *request = (rondel_comm_request){.is_receive = true};
    status = comm->transport->recv(comm, rank, tag, data, capacity, request);
    request->comm = status == RONDEL_OK ? comm : NULL;
    return status;
}

/* ---- Polling ---- */

rondel_status rondel__comm_probe(const rondel_comm *comm, int rank, int tag,
                                 rondel_envelope *found)
{
    return comm->transport->probe(comm, rank, tag, false, found);
}

rondel_status rondel__comm_progress_and_probe(const rondel_comm *comm, int rank,
                                              int tag, rondel_envelope *found)
{
    return comm->transport->probe(comm, rank, tag, true, found);
}

rondel_status rondel__comm_try_recv(rondel_comm *comm, int rank, int tag,
                                    void *data, size_t capacity,
                                    rondel_envelope *found)
{
    rondel_comm_request request;
    rondel_status status =
        rondel__comm_progress_and_probe(comm, rank, tag, found);

    if (status == RONDEL_OK)
        status = rondel__comm_recv(comm, found->source, found->tag, data,
                                   capacity, &request);
    return status == RONDEL_OK ? rondel__comm_wait(&request, RONDEL_NEVER)
                               : status;
}

rondel_status rondel__comm_test(rondel_comm_request *request)
{
    return request->comm ? request->comm->transport->test(request, 1)
                         : RONDEL_OK;
}

rondel_status rondel__comm_test_some(rondel_comm_request *requests, int count)
{
    assert(count <= RONDEL_MOST_TESTED);
    for (int i = 0; i < count; i++)
        if (requests[i].comm)
            return requests[i].comm->transport->test(requests + i, count - i);
    return RONDEL_PENDING;
}

rondel_status rondel__comm_wait(rondel_comm_request *request,
                                uint64_t deadline_ns)
{
    uint64_t begin_ns = rondel_clock_ns();

    for (;;) {
        rondel_status status = rondel__comm_test(request);
        uint64_t now_ns = rondel_clock_ns();

        if (status != RONDEL_PENDING || now_ns >= deadline_ns)
            return status;
        rondel__back_off(now_ns - begin_ns);
    }
}

/* ---- Giving requests up ---- */

void rondel__comm_begin_cancel(rondel_comm_request *request)
{
    if (!request->comm || !request->is_receive || request->cancelling)
        return;
    request->cancelling = true;
    request->comm->transport->cancel(request);
}

bool rondel__comm_abandon(rondel_comm_request *request)
{
    if (!request->comm)
        return false;
    request->comm->transport->abandon(request);
    request->comm->dirty = true;
    request->comm = NULL;
    return true;
}

void rondel__comm_release_later(const rondel_comm *comm,
                                void (*release)(void *), void *buffers)
{
    if (comm->transport->release_later)
        comm->transport->release_later(comm, release, buffers);
}

bool rondel__comm_cancel(rondel_comm_request *requests, int count)
{
    uint64_t deadline_ns = rondel__deadline_in(100 * RONDEL_MS);
    bool abandoned = false;

    for (int i = 0; i < count; i++)
        rondel__comm_begin_cancel(&requests[i]);
    for (int i = 0; i < count; i++) {
        rondel__comm_wait(&requests[i], deadline_ns);
        abandoned |= rondel__comm_abandon(&requests[i]);
    }
    return !abandoned;
}
