/* The path through NCCL: sets up a group's communicator, and orders its
 * launches with those of the rank's other communicators. */
#include "ops/cuda/paths/nccl.h"

#include "core/util/clock.h"

/* ---- Batches ---- */

static rondel_launch_order *order_of(rondel_cuda *cuda)
{
    return &rondel__cuda_world(cuda)->launch_order;
}

static void begin_agreement(rondel_cuda *cuda)
{
    static const rondel_reduction latest = {
        .dtype = RONDEL_INT64, .op = RONDEL_MAX, .prescale = 1, .postscale = 1};

    cuda->turn.key = cuda->params.key;
    rondel__turn_propose(order_of(cuda), &cuda->turn);
    rondel__host_collective_begin(
        &cuda->host, RONDEL_ALLREDUCE, &latest, 0,
        (rondel_span){&cuda->turn.stamp, &cuda->agreed_stamp, .count = 2});
    cuda->agreeing = true;
}

static rondel_progress take_turn(rondel_cuda *cuda)
{
    if (!cuda->turn.pending)
        begin_agreement(cuda);
    if (cuda->agreeing) {
        rondel_progress progress =
            rondel__host_collective_poll(&cuda->host, &cuda->status);

        if (progress != RONDEL_DONE)
            return progress;
        rondel__turn_agree(order_of(cuda), &cuda->turn, cuda->agreed_stamp);
        cuda->agreeing = false;
    }
    return rondel__turn_take(order_of(cuda), &cuda->turn) ? RONDEL_DONE
                                                          : RONDEL_POLLING;
}

static void release_turn(rondel_cuda *cuda)
{
    if (cuda->params.world)
        rondel__turn_release(&cuda->turn);
    else
        rondel__turn_end_epoch(order_of(cuda), &cuda->turn, cuda->epochs++);
}

static void check_errors(rondel_cuda *cuda)
{
    cuda->status = rondel__communicator_check(cuda->communicator);
}

static bool can_launch(rondel_cuda *cuda, const rondel_batch *batch)
{
    rondel_nccl_launch calls;

    if (!rondel__nccl_takes_whole(cuda, batch) ||
        rondel__nccl_unused_window(cuda, batch))
        return false;
    calls = rondel__nccl_whole_calls(cuda, batch);
    return rondel__communicator_is_connected(cuda->communicator, &calls);
}

static rondel_status launch(rondel_cuda *cuda, const rondel_batch *batch,
                            CUstream stream)
{
    rondel_nccl_launch calls = rondel__nccl_whole_calls(cuda, batch);

    return rondel__communicator_launch(cuda->communicator, &calls, stream);
}

/* ---- Set-up: can the ranks use NCCL? ---- */

static rondel_status load(rondel_cuda *cuda)
{
    rondel_peer_info *info = &cuda->peers[cuda->rank];
    const rondel_cuda *world = rondel__cuda_world(cuda);

    info->world_has_nccl = world->path == &rondel__gpu_nccl;
    return rondel__nccl_identify(&cuda->gpu, world->nccl_timed_out, &cuda->nccl,
                                 &info->identity);
}

static rondel_status check_shm(rondel_cuda *cuda)
{
    return cuda->size > 1
               ? rondel__nccl_check_shm(cuda->params.ctx->placement->local_size)
               : RONDEL_OK;
}

static rondel_status check_peers(rondel_cuda *cuda)
{
    const int *world_rank = cuda->params.ctx->placement->world_rank;
    const rondel_peer_info *peers = cuda->peers;
    rondel_status status = RONDEL_OK;

    for (int rank = 0; rank < cuda->size && status == RONDEL_OK; rank++)
        if (rank != cuda->rank)
            status = rondel__nccl_check_peer(&peers[cuda->rank].identity,
                                             &peers[rank].identity,
                                             world_rank[rank]);
    return status;
}

static rondel_status allocate_buffers(rondel_cuda *cuda)
{
    bool registrable = cuda->nccl.has_windows && cuda->size > 1 &&
                       !cuda->selection.retrying &&
                       rondel__buffers_allocate_by_nccl(cuda) == RONDEL_OK;

    cuda->peers[cuda->rank].has_windows = registrable;
    return rondel__buffers_allocate(cuda);
}

/* ---- Set-up: connecting ---- */

/* All ranks have finished any probe by now, so closing it fails none of them.
 */
static rondel_status make_id(rondel_cuda *cuda)
{
    rondel__communicator_close(cuda->communicator);
    cuda->communicator = NULL;
    return cuda->rank == 0
               ? RONDEL_NCCL(&cuda->nccl, ncclGetUniqueId, &cuda->peers[0].id)
               : RONDEL_OK;
}

static rondel_status open_communicator(rondel_cuda *cuda, bool is_probe)
{
    cuda->nccl_deadline_ns = rondel__deadline_in(
        cuda->params.ctx->settings->nccl_seconds * RONDEL_SECOND);
    return rondel__communicator_open(&cuda->gpu, &cuda->nccl,
                                     &cuda->peers[0].id, cuda->rank, cuda->size,
                                     is_probe, &cuda->communicator);
}

static bool needs_probe(const rondel_cuda *cuda)
{
    bool connected = false;

    for (int rank = 0; rank < cuda->size; rank++)
        connected |= cuda->peers[rank].world_has_nccl;
    return !connected;
}

static rondel_status make_probe_id(rondel_cuda *cuda)
{
    return needs_probe(cuda) ? make_id(cuda) : RONDEL_OK;
}

static rondel_status probe(rondel_cuda *cuda)
{
    return needs_probe(cuda) ? open_communicator(cuda, true) : RONDEL_OK;
}

static rondel_status connect_ranks(rondel_cuda *cuda)
{
    return open_communicator(cuda, false);
}

/* NCCL reports no error if it picks the wrong interface, so set a deadline. */
static rondel_status check_deadline(rondel_cuda *cuda, rondel_status status)
{
    if (status != RONDEL_PENDING || cuda->status != RONDEL_OK ||
        rondel_clock_ns() < cuda->nccl_deadline_ns)
        return status;
    rondel__cuda_world(cuda)->nccl_timed_out = true;
    return rondel__nccl_timed_out(cuda->params.ctx->settings->nccl_seconds);
}

/* This step follows each that starts a job. */
static rondel_status await_job(rondel_cuda *cuda)
{
    if (!cuda->communicator)
        return RONDEL_OK;
    return check_deadline(cuda, rondel__communicator_poll(cuda->communicator));
}

static rondel_status started(rondel_status status)
{
    return status == RONDEL_PENDING ? RONDEL_OK : status;
}

/* After a failure from here on, NCCL may still work without windows. */
static rondel_status register_buffers(rondel_cuda *cuda)
{
    cuda->has_windows = true;
    for (int rank = 0; rank < cuda->size; rank++)
        cuda->has_windows &= cuda->peers[rank].has_windows;
    cuda->peers[cuda->rank].may_retry = cuda->has_windows;
    if (!cuda->has_windows)
        return RONDEL_OK;
    return started(rondel__communicator_register(cuda->communicator,
                                                 cuda->buffers.window));
}

/* ---- Set-up: the self-test ---- */

/* It receives into the second cache line of the buffers. */
static CUdeviceptr receive_address(const rondel_cuda *cuda)
{
    return cuda->buffers.memory + RONDEL_LINE_BYTES;
}

static rondel_status launch_test(rondel_cuda *cuda,
                                 const rondel_nccl_call *calls, size_t count)
{
    rondel_nccl_launch test = {RONDEL_NCCL_UINT32, .op = RONDEL_NCCL_SUM,
                               .registered = cuda->has_windows};

    if (cuda->status != RONDEL_OK)
        return cuda->status;
    for (size_t i = 0; i < count; i++)
        rondel__nccl_launch_add(&test, calls[i]);
    return started(rondel__communicator_launch(
        cuda->communicator, &test, rondel__exchange_stream(cuda).handle));
}

/* Sends use other connections than collectives, so to test both, each rank
 * sends its pattern to the next rank before the patterns are summed. */
static rondel_status send_pattern(rondel_cuda *cuda)
{
    const rondel_nccl_call ring[] = {
        {RONDEL_NCCL_SEND, (cuda->rank + 1) % cuda->size,
         rondel__self_test_source(cuda, cuda->buffers.memory), .count = 1},
        {RONDEL_NCCL_RECEIVE, (cuda->rank + cuda->size - 1) % cuda->size,
         .output = receive_address(cuda), 1}};
    uint32_t expected = 0;

    for (int rank = 0; rank < cuda->size; rank++)
        expected += rondel__self_test_pattern(rank);
    rondel__self_test_begin(cuda, expected);
    rondel__stream_memset(rondel__exchange_stream(cuda), receive_address(cuda),
                          0, RONDEL_WORD_BYTES);
    return launch_test(cuda, ring, RONDEL_COUNT_OF(ring));
}

static rondel_status sum_patterns(rondel_cuda *cuda)
{
    const rondel_nccl_call sum = {RONDEL_NCCL_ALLREDUCE, 0,
                                  receive_address(cuda), cuda->buffers.memory,
                                  1};

    return launch_test(cuda, &sum, 1);
}

static rondel_status verify_self_test(rondel_cuda *cuda)
{
    rondel_status status = rondel__communicator_check(cuda->communicator);

    return check_deadline(
        cuda, status == RONDEL_OK ? rondel__self_test_verify(cuda) : status);
}

static rondel_setup_step *const setup[] = {
    load,
    check_shm,
    NULL,
    check_peers,
    NULL,
    allocate_buffers,
    RONDEL_KERNEL_SELF_TEST,
    make_probe_id,
    NULL,
    probe,
    await_job,
    NULL,
    make_id,
    NULL,
    connect_ranks,
    await_job,
    NULL,
    register_buffers,
    await_job,
    NULL,
    send_pattern,
    await_job,
    sum_patterns,
    await_job,
    rondel__self_test_fetch,
    verify_self_test,
    NULL,
};

/* ---- Teardown ---- */

static bool abort_path(rondel_cuda *cuda, bool wait)
{
    return !cuda->communicator ||
           rondel__communicator_abort(cuda->communicator, false, wait);
}

/* The communicator lasts until here, when all ranks have finished. NCCL may
 * still be sending after this rank's last kernel, and a graph may still be
 * running. */
static void close_path(rondel_cuda *cuda)
{
    if (cuda->communicator)
        rondel__communicator_abort(cuda->communicator, true, true);
    rondel__communicator_close(cuda->communicator);
    cuda->communicator = NULL;
    cuda->has_windows = false;
    rondel__nccl_close_windows(cuda);
    rondel__buffers_free_by_nccl(cuda);
}

const rondel_device_path rondel__gpu_nccl = {
    .name = "nccl",
    .setup = setup,
    .setup_count = RONDEL_COUNT_OF(setup),
    .choose_algorithm = rondel__nccl_choose_algorithm,
    .take_turn = take_turn,
    .release_turn = release_turn,
    .check_errors = check_errors,
    .can_launch = can_launch,
    .launch = launch,
    .abort = abort_path,

    .close = close_path,
};
