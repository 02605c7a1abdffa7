#include "core/mpi/comm.h"

#include "core/containers/hash.h"
#include "core/mpi/native.h"
#include "core/util/clock.h"
#include "core/util/status.h"

#include <assert.h>
#include <limits.h>

/* Open MPI's handles are pointers, and MPICH's are integers. */
typedef union handle {
    uint64_t bits;
    MPI_Comm comm;
    MPI_Request request;
} handle;

static_assert(sizeof(handle) == sizeof(uint64_t), "MPI's handles must fit");

static __attribute__((cold, noinline)) rondel_status fail(int code,
                                                          const char *call)
{
    char text[MPI_MAX_ERROR_STRING] = "unknown error";
    int length;

    MPI_Error_string(code, text, &length);
    return rondel__fail(RONDEL_ERR_MPI, "%s failed: %s", call, text);
}

rondel_status rondel__mpi_check(int code, const char *call)
{
    return code == MPI_SUCCESS ? RONDEL_OK : fail(code, call);
}

/* ---- Communicators ---- */

rondel_comm rondel__mpi_wrap(MPI_Comm native)
{
    handle both = {0};
    rondel_comm comm = {0};

    both.comm = native;
    comm.handle = both.bits;
    MPI_Comm_rank(native, &comm.rank);
    MPI_Comm_size(native, &comm.size);
    MPI_Comm_rank(MPI_COMM_WORLD, &comm.launcher_rank);
    return comm;
}

MPI_Comm rondel__mpi_handle(const rondel_comm *comm)
{
    return (handle){comm->handle}.comm;
}

/* Calls on the copy return their errors, whatever the original does. */
rondel_status rondel__comm_duplicate(const rondel_comm *comm, rondel_comm *copy)
{
    MPI_Comm made;
    int code = MPI_Comm_dup(rondel__mpi_handle(comm), &made);

    if (code != MPI_SUCCESS)
        return fail(code, "MPI_Comm_dup");
    MPI_Comm_set_errhandler(made, MPI_ERRORS_RETURN);
    *copy = rondel__mpi_wrap(made);
    return RONDEL_OK;
}

rondel_status rondel__comm_node_leader(const rondel_comm *comm,
                                       const char *host, int *leader)
{
    int color = (int)(rondel__hash(0, host, strlen(host)) & INT_MAX);
    MPI_Comm shared, node;
    int code =
        MPI_Comm_split_type(rondel__mpi_handle(comm), MPI_COMM_TYPE_SHARED, 0,
                            MPI_INFO_NULL, &shared);

    if (code != MPI_SUCCESS)
        return fail(code, "MPI_Comm_split_type");
    code = MPI_Comm_split(shared, color, 0, &node);
    MPI_Comm_free(&shared);
    if (code != MPI_SUCCESS)
        return fail(code, "MPI_Comm_split");
    *leader = comm->rank;
    code = MPI_Bcast(leader, 1, MPI_INT, 0, node);
    MPI_Comm_free(&node);
    return rondel__mpi_check(code, "MPI_Bcast");
}

void rondel__comm_close(rondel_comm *comm)
{
    MPI_Comm native = rondel__mpi_handle(comm);

    if (comm->size > 0 && !comm->dirty)
        MPI_Comm_free(&native);
    comm->size = 0;
}

/* ---- Starting requests ---- */

static rondel_status track(rondel_comm *comm, int code, const char *call,
                           handle started, rondel_comm_request *request)
{
    *request = (rondel_comm_request){.comm = code == MPI_SUCCESS ? comm : NULL,
                                     .handle = started.bits};
    return rondel__mpi_check(code, call);
}

static int source_of(int rank)
{
    return rank == RONDEL_ANY ? MPI_ANY_SOURCE : rank;
}

static int tag_of(int tag)
{
    return tag == RONDEL_ANY ? MPI_ANY_TAG : tag;
}

rondel_status rondel__comm_send(rondel_comm *comm, int rank, int tag,
                                const void *data, size_t bytes,
                                rondel_comm_request *request)
{
    handle started = {0};
    int code = MPI_Isend(data, (int)bytes, MPI_BYTE, rank, tag,
                         rondel__mpi_handle(comm), &started.request);

    return track(comm, code, "MPI_Isend", started, request);
}

rondel_status rondel__comm_send_sync(rondel_comm *comm, int rank, int tag,
                                     const void *data, size_t bytes,
                                     rondel_comm_request *request)
{
    handle started = {0};
    int code = MPI_Issend(data, (int)bytes, MPI_BYTE, rank, tag,
                          rondel__mpi_handle(comm), &started.request);

    return track(comm, code, "MPI_Issend", started, request);
}

rondel_status rondel__comm_recv(rondel_comm *comm, int rank, int tag,
                                void *data, size_t capacity,
                                rondel_comm_request *request)
{
    handle started = {0};
    int code =
        MPI_Irecv(data, (int)capacity, MPI_BYTE, source_of(rank), tag_of(tag),
                  rondel__mpi_handle(comm), &started.request);
    rondel_status status = track(comm, code, "MPI_Irecv", started, request);

    request->is_receive = true;
    return status;
}

rondel_status rondel__mpi_barrier(rondel_comm *comm,
                                  rondel_comm_request *request)
{
    handle started = {0};
    int code = MPI_Ibarrier(rondel__mpi_handle(comm), &started.request);

    return track(comm, code, "MPI_Ibarrier", started, request);
}

/* ---- Polling ---- */

static rondel_status poll_result(int code, const char *call, bool done)
{
    if (code != MPI_SUCCESS)
        return fail(code, call);
    return done ? RONDEL_OK : RONDEL_PENDING;
}

static rondel_envelope envelope_of(const MPI_Status *status)
{
    int bytes = 0;

    MPI_Get_count(status, MPI_BYTE, &bytes);
    return (rondel_envelope){status->MPI_SOURCE, status->MPI_TAG,
                             (size_t)bytes};
}

rondel_status rondel__comm_probe(const rondel_comm *comm, int rank, int tag,
                                 rondel_envelope *found)
{
    MPI_Status status;
    int done = 0;
    int code = MPI_Iprobe(source_of(rank), tag_of(tag),
                          rondel__mpi_handle(comm), &done, &status);

    if (code == MPI_SUCCESS && done)
        *found = envelope_of(&status);
    return poll_result(code, "MPI_Iprobe", done);
}

/* MPI's probe looks first and makes progress afterwards, so it takes two. */
rondel_status rondel__comm_progress_and_probe(const rondel_comm *comm, int rank,
                                              int tag, rondel_envelope *found)
{
    rondel_status status = rondel__comm_probe(comm, rank, tag, found);

    return status == RONDEL_PENDING ? rondel__comm_probe(comm, rank, tag, found)
                                    : status;
}

rondel_status rondel__comm_try_recv(const rondel_comm *comm, int rank, int tag,
                                    void *data, size_t capacity,
                                    rondel_envelope *found)
{
    rondel_status status =
        rondel__comm_progress_and_probe(comm, rank, tag, found);

    if (status != RONDEL_OK)
        return status;
    return rondel__mpi_check(
        MPI_Recv(data, (int)capacity, MPI_BYTE, found->source, found->tag,
                 rondel__mpi_handle(comm), MPI_STATUS_IGNORE),
        "MPI_Recv");
}

static MPI_Request native_request(const rondel_comm_request *request)
{
    return request->comm ? (handle){request->handle}.request : MPI_REQUEST_NULL;
}

/* Record what a test has done to a request. MPI may keep one that failed. */
static void update(rondel_comm_request *request, MPI_Request native, int code,
                   const MPI_Status *status)
{
    int cancelled = 0;

    if (native != MPI_REQUEST_NULL)
        return;
    request->comm = NULL;
    if (!request->is_receive || code != MPI_SUCCESS)
        return;
    if (request->cancelling)
        MPI_Test_cancelled(status, &cancelled);
    if (!cancelled)
        request->received = envelope_of(status);
}

rondel_status rondel__comm_test(rondel_comm_request *request)
{
    MPI_Request native = native_request(request);
    MPI_Status status;
    int done = 0;
    int code;

    if (!request->comm)
        return RONDEL_OK;
    code = MPI_Test(&native, &done, &status);
    update(request, native, code, &status);
    return poll_result(code, "MPI_Test", done);
}

rondel_status rondel__comm_test_some(rondel_comm_request *requests, int count)
{
    MPI_Request natives[RONDEL_MOST_TESTED];
    MPI_Status statuses[RONDEL_MOST_TESTED];
    int indices[RONDEL_MOST_TESTED];
    int done = 0;
    int code;

    assert(count <= RONDEL_MOST_TESTED);
    for (int i = 0; i < count; i++)
        natives[i] = native_request(&requests[i]);
    code = MPI_Testsome(count, natives, &done, indices, statuses);
    if (done == MPI_UNDEFINED)
        done = 0;
    for (int i = 0; i < done; i++)
        update(&requests[indices[i]], natives[indices[i]], code, &statuses[i]);
    return poll_result(code, "MPI_Testsome", done > 0);
}

rondel_status rondel__mpi_wait(rondel_comm_request *request,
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
    MPI_Request native = native_request(request);

    if (!request->comm || !request->is_receive || request->cancelling)
        return;
    request->cancelling = true;
    MPI_Cancel(&native);
}

bool rondel__comm_abandon(rondel_comm_request *request)
{
    MPI_Request native = native_request(request);

    if (!request->comm)
        return false;
    MPI_Request_free(&native);
    request->comm->dirty = true;
    request->comm = NULL;
    return true;
}

bool rondel__comm_cancel(rondel_comm_request *requests, int count)
{
    uint64_t deadline_ns = rondel__deadline_in(100 * RONDEL_MS);
    bool abandoned = false;

    for (int i = 0; i < count; i++)
        rondel__comm_begin_cancel(&requests[i]);
    for (int i = 0; i < count; i++) {
        rondel__mpi_wait(&requests[i], deadline_ns);
        abandoned |= rondel__comm_abandon(&requests[i]);
    }
    return !abandoned;
}
