#include "core/ucx/messages.h"

#include "core/ucx/worker.h"
#include "core/util/status.h"

/* A request's handle is UCX's request, or one of these. */
enum {
    COMPLETED,
    ORPHANED /* a receive whose sender was lost in the middle of the message */
};

/* UCX would otherwise ask the GPU's driver where each buffer is. */
static const ucx_request_params send_params = {UCX_FIELD_MEMORY_TYPE,
                                               .memory_type = UCX_HOST_MEMORY};
static const ucx_request_params receive_params = {
    UCX_FIELD_MEMORY_TYPE | UCX_ALWAYS_MAKE_REQUEST,
    .memory_type = UCX_HOST_MEMORY};

static void *native_request(const rondel_comm_request *request)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): it was a pointer */
    return request->handle > ORPHANED ? (void *)request->handle : NULL;
}

/* ---- Communicators ---- */

/* All ranks duplicate in the same order, so they need not agree on a number. */
static rondel_status duplicate(const rondel_comm *comm, rondel_comm *copy)
{
    rondel_ucx_worker *worker = comm->state;

    rondel__ucx_lock(worker);
    worker->users++;
    *copy = (rondel_comm){
        comm->transport, worker,     ++worker->last_comm,
        comm->rank,      comm->size, .launcher_rank = comm->launcher_rank};
    rondel__ucx_unlock(worker);
    return RONDEL_OK;
}

static rondel_status machine_leader(const rondel_comm *comm, int *leader)
{
    *leader = ((const rondel_ucx_worker *)comm->state)->machine_leader;
    return RONDEL_OK;
}

static void close_comm(rondel_comm *comm)
{
    rondel__ucx_worker_release(comm->state);
}

static void describe(const rondel_comm *comm, char *text, size_t capacity)
{
    snprintf(text, capacity, "%s",
             ((const rondel_ucx_worker *)comm->state)->description);
}

static void close_on_exec(const rondel_comm *comm)
{
    rondel_ucx_worker *worker = comm->state;

    rondel__ucx_lock(worker);
    rondel__descriptors_close_on_exec(worker->descriptors);
    rondel__ucx_unlock(worker);
}

/* Only a connection can break, so a rank that is asked about gets one. */
static int find_lost(const rondel_comm *comm, int rank)
{
    rondel_ucx_worker *worker = comm->state;
    int lost;

    rondel__ucx_lock(worker);
    if (rank == RONDEL_ANY)
        lost = worker->first_lost;
    else if (rondel__ucx_connect_peer(worker, rank) == RONDEL_OK)
        lost = worker->peers[rank].lost ? rank : -1;
    else
        lost = -1;
    /* Its last messages may be on another socket than the one that broke. */
    if (lost >= 0)
        rondel__ucx_drain(worker);
    rondel__ucx_unlock(worker);
    return lost;
}

/* ---- Tags ---- */

static uint64_t mask_of(int rank, int tag)
{
    return ~((rank == RONDEL_ANY ? RONDEL_UCX_SENDER_MASK : 0) |
             (tag == RONDEL_ANY ? RONDEL_UCX_TAG_MASK : 0));
}

static uint64_t bits_of(const rondel_comm *comm, int sender, int tag)
{
    return (comm->handle << RONDEL_UCX_COMM_SHIFT |
            (uint64_t)(uint32_t)sender << RONDEL_UCX_SENDER_SHIFT |
            (uint16_t)tag) &
           mask_of(sender, tag);
}

static rondel_envelope envelope_of(ucx_message_info info)
{
    return (rondel_envelope){
        (int)((info.tag & RONDEL_UCX_SENDER_MASK) >> RONDEL_UCX_SENDER_SHIFT),
        (int)(info.tag & RONDEL_UCX_TAG_MASK), info.bytes};
}

/* ---- Starting requests ---- */

static bool is_own_fault(ucx_status status)
{
    return status == UCX_NO_MEMORY || status == UCX_INVALID_PARAMETER ||
           status == UCX_TRUNCATED;
}

static rondel_status end_send(rondel_ucx_worker *worker, int rank,
                              ucx_status status)
{
    if (status == UCX_OK || is_own_fault(status))
        return rondel__ucx_check(status, "ucp_tag_send_nbx");
    rondel__ucx_lose_peer(worker, rank);
    return RONDEL_OK;
}

static rondel_status start_send(const rondel_comm *comm, int rank, int tag,
                                const void *data, size_t bytes, bool sync,
                                rondel_comm_request *request)
{
    rondel_ucx_worker *worker = comm->state;
    const rondel_ucx *ucx = worker->ucx;
    rondel_status status;

    rondel__ucx_lock(worker);
    status = rondel__ucx_connect_peer(worker, rank);
    if (status == RONDEL_OK && !worker->peers[rank].lost) {
        void *started =
            (sync ? ucx->ucp_tag_send_sync_nbx : ucx->ucp_tag_send_nbx)(
                worker->peers[rank].endpoint, data, bytes,
                bits_of(comm, comm->rank, tag), &send_params);

        if (ucx_status_of(started) == UCX_IN_PROGRESS)
            request->handle = (uintptr_t)started;
        else
            status = end_send(worker, rank, ucx_status_of(started));
    }
    rondel__ucx_unlock(worker);
    return status;
}

static rondel_status start_recv(const rondel_comm *comm, int rank, int tag,
                                void *data, size_t capacity,
                                rondel_comm_request *request)
{
    rondel_ucx_worker *worker = comm->state;
    rondel_status status = RONDEL_OK;
    void *started;

    rondel__ucx_lock(worker);
    started = worker->ucx->ucp_tag_recv_nbx(
        worker->handle, data, capacity, bits_of(comm, rank, tag),
        mask_of(rank, tag), &receive_params);
    if (ucx_status_of(started) == UCX_IN_PROGRESS)
        request->handle = (uintptr_t)started;
    else
        status = rondel__ucx_check(ucx_status_of(started), "ucp_tag_recv_nbx");
    rondel__ucx_unlock(worker);
    return status;
}

/* ---- Polling. As in MPI, a call that finds nothing makes progress. ---- */

static rondel_status probe(const rondel_comm *comm, int rank, int tag,
                           bool progress_first, rondel_envelope *found)
{
    rondel_ucx_worker *worker = comm->state;
    const rondel_ucx *ucx = worker->ucx;
    uint64_t bits = bits_of(comm, rank, tag), mask = mask_of(rank, tag);
    ucx_message_info info;
    bool has_message;

    if (comm->size == 1)
        return RONDEL_PENDING;
    rondel__ucx_lock(worker);
    has_message = ucx->ucp_tag_probe_nb(worker->handle, bits, mask, 0, &info);
    if (!has_message && progress_first)
        rondel__ucx_drain(worker);
    else if (!has_message)
        ucx->ucp_worker_progress(worker->handle);
    if (!has_message)
        has_message =
            ucx->ucp_tag_probe_nb(worker->handle, bits, mask, 0, &info);
    rondel__ucx_unlock(worker);
    if (!has_message)
        return RONDEL_PENDING;
    *found = envelope_of(info);
    return RONDEL_OK;
}

static rondel_status end_receive(rondel_ucx_worker *worker,
                                 rondel_comm_request *request,
                                 ucx_status status, ucx_message_info info)
{
    int sender = envelope_of(info).source;

    if (status == UCX_OK)
        request->received = envelope_of(info);
    if (status == UCX_OK || is_own_fault(status))
        return rondel__ucx_check(status, "ucp_tag_recv_nbx");
    if (request->cancelling)
        return RONDEL_OK;
    if (sender < 0 || sender >= worker->size)
        return rondel__ucx_check(status, "ucp_tag_recv_nbx");
    rondel__ucx_lose_peer(worker, sender);
    request->handle = ORPHANED;
    return RONDEL_PENDING;
}

static rondel_status check_request(rondel_ucx_worker *worker,
                                   rondel_comm_request *request)
{
    const rondel_ucx *ucx = worker->ucx;
    void *native = native_request(request);
    ucx_message_info info = {0};
    ucx_status status;

    if (!native)
        return request->handle == ORPHANED ? RONDEL_PENDING : RONDEL_OK;
    if (request->is_receive)
        status = ucx->ucp_tag_recv_request_test(native, &info);
    else
        status = ucx->ucp_request_check_status(native);
    if (status == UCX_IN_PROGRESS)
        return RONDEL_PENDING;
    ucx->ucp_request_free(native);
    return request->is_receive ? end_receive(worker, request, status, info)
                               : end_send(worker, request->peer, status);
}

/* An error comes before a completion, and that before RONDEL_PENDING. */
static rondel_status check_all(rondel_ucx_worker *worker,
                               rondel_comm_request *requests, int count)
{
    rondel_status result = RONDEL_PENDING;

    for (int i = 0; i < count; i++) {
        rondel_status status = requests[i].comm
                                   ? check_request(worker, &requests[i])
                                   : RONDEL_PENDING;

        if (status != RONDEL_PENDING)
            requests[i].comm = NULL;
        if (status < result)
            result = status;
    }
    return result;
}

static rondel_status test(rondel_comm_request *requests, int count)
{
    rondel_ucx_worker *worker = requests->comm->state;
    rondel_status status;

    rondel__ucx_lock(worker);
    status = check_all(worker, requests, count);
    if (status == RONDEL_PENDING &&
        worker->ucx->ucp_worker_progress(worker->handle) > 0)
        status = check_all(worker, requests, count);
    rondel__ucx_unlock(worker);
    return status;
}

/* ---- Giving requests up ---- */

static void cancel(rondel_comm_request *request)
{
    rondel_ucx_worker *worker = request->comm->state;

    rondel__ucx_lock(worker);
    if (native_request(request))
        worker->ucx->ucp_request_cancel(worker->handle,
                                        native_request(request));
    else
        request->handle = COMPLETED;
    rondel__ucx_unlock(worker);
}

static void abandon(rondel_comm_request *request)
{
    rondel_ucx_worker *worker = request->comm->state;

    rondel__ucx_lock(worker);
    if (native_request(request))
        worker->ucx->ucp_request_free(native_request(request));
    rondel__ucx_unlock(worker);
}

static void release_later(const rondel_comm *comm, void (*release)(void *),
                          void *buffers)
{
    rondel__ucx_release_later(comm->state, release, buffers);
}

const rondel_transport rondel__ucx_transport = {
    .name = "ucx",
    .title = "UCX",
    .duplicate = duplicate,
    .machine_leader = machine_leader,
    .close = close_comm,
    .describe = describe,
    .close_on_exec = close_on_exec,
    .find_lost = find_lost,
    .send = start_send,
    .recv = start_recv,
    .probe = probe,
    .test = test,
    .cancel = cancel,
    .abandon = abandon,
    .release_later = release_later,
};
