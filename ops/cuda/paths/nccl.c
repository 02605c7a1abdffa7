/*
 * The path through NCCL. Only the world group uses it, because several
 * communicators would need one order of launches on all ranks.
 *
 * NCCL does the arithmetic only for sums of float32 and float64. It would round
 * a 16-bit sum at every rank, and lose NaNs in a minimum. For other reductions
 * it only moves the shards, and Rondel's kernel reduces them.
 */
#include "core/containers/hash.h"
#include "core/util/clock.h"
#include "ops/cuda/paths/nccl_thread.h"
#include "ops/cuda/paths/paths.h"

#include <inttypes.h>
#include <string.h>
#include <sys/statvfs.h>

/* NCCL keeps its queues in /dev/shm, whatever NCCL_SHM_DISABLE says. Before
 * 2.19 it dies of SIGBUS if they do not fit. */
#define SHM_FOLDER "/dev/shm"
#define SHM_BYTES_PER_RANK (64 * RONDEL_MIB)

#define ERROR_CHECK_INTERVAL_NS (10 * RONDEL_MS)

/* ---- NCCL calls, each of which must finish before the next ---- */

static void keep_error(rondel_cuda *cuda, rondel_status status)
{
    if (cuda->status == RONDEL_OK && status != RONDEL_PENDING)
        cuda->status = status;
}

/* Makes a call whose last two arguments are the communicator and the stream. */
#define ENQUEUE(cuda, call, ...)                                               \
    do {                                                                       \
        if ((cuda)->status == RONDEL_OK)                                       \
            keep_error(                                                        \
                cuda,                                                          \
                RONDEL_NCCL(&(cuda)->nccl, call, __VA_ARGS__, (cuda)->comm,    \
                            (cuda)->gpu.streams[RONDEL_STAGE_EXCHANGE]));      \
    } while (0)

static rondel_progress poll_state(rondel_cuda *cuda, rondel_round *round)
{
    unsigned state = RONDEL_NCCL_IN_PROGRESS;

    (void)round;
    if (cuda->status == RONDEL_OK)
        keep_error(cuda, RONDEL_NCCL(&cuda->nccl, ncclCommGetAsyncError,
                                     cuda->comm, &state));
    if (cuda->status == RONDEL_OK)
        keep_error(cuda, rondel__nccl_check(&cuda->nccl, state, "NCCL"));
    return state == RONDEL_NCCL_SUCCESS ? RONDEL_DONE : RONDEL_POLLING;
}

/* The pipeline runs a round's steps on the NCCL thread. This runs any other. */
static rondel_status run_on_thread(rondel_cuda *cuda, rondel_round_step *step)
{
    return rondel__nccl_thread_run(cuda->nccl_thread, step, NULL) == RONDEL_DONE
               ? RONDEL_OK
               : RONDEL_PENDING;
}

static void check_errors(rondel_cuda *cuda)
{
    uint64_t now_ns = rondel_clock_ns();

    if (now_ns - cuda->nccl_checked_ns < ERROR_CHECK_INTERVAL_NS)
        return;
    cuda->nccl_checked_ns = now_ns;
    run_on_thread(cuda, poll_state);
}

static bool start_group(rondel_cuda *cuda)
{
    if (cuda->status == RONDEL_OK)
        keep_error(cuda,
                   rondel__nccl_check(&cuda->nccl, cuda->nccl.ncclGroupStart(),
                                      "ncclGroupStart"));
    return cuda->status == RONDEL_OK;
}

/* An NCCL group is state of the thread, so it is ended even after a failure. */
static void end_group(rondel_cuda *cuda)
{
    unsigned result = cuda->nccl.ncclGroupEnd();

    if (cuda->status == RONDEL_OK)
        keep_error(cuda,
                   rondel__nccl_check(&cuda->nccl, result, "ncclGroupEnd"));
}

static void *at(const rondel_round *round, uint64_t offset)
{
    return (void *)(uintptr_t)(round->buffer + offset);
}

/* ---- Rounds ---- */

static void begin_interval(rondel_cuda *cuda, rondel_round *round)
{
    rondel__timer_begin(&round->timer, rondel__exchange_stream(cuda), "nccl");
}

/* NCCL's kernel is on the stream only once the call has finished. */
static rondel_progress await_enqueued(rondel_cuda *cuda, rondel_round *round)
{
    if (poll_state(cuda, round) != RONDEL_DONE)
        return RONDEL_POLLING;
    rondel__timer_end(&round->timer, rondel__exchange_stream(cuda));
    return RONDEL_DONE;
}

static void scale(rondel_cuda *cuda, rondel_round *round, uint32_t divisor,
                  double factor)
{
    rondel_reduce_args args =
        rondel__round_reduction(round, 1, round->window_bytes);

    args.prescale = 1;
    args.divisor = divisor;
    args.postscale = factor;
    args.to = args.from[0] = round->buffer;
    if (divisor != 1 || factor != 1)
        rondel__round_reduce(cuda, round, &args);
}

static rondel_progress sum(rondel_cuda *cuda, rondel_round *round)
{
    const rondel_gpu_plan *plan = &round->plan;
    size_t count = round->window_bytes / rondel_dtype_bytes(plan->wire.dtype);
    unsigned type = plan->wire.dtype == RONDEL_FLOAT32 ? RONDEL_NCCL_FLOAT32
                                                       : RONDEL_NCCL_FLOAT64;

    scale(cuda, round, 1, plan->wire.prescale);
    begin_interval(cuda, round);
    if (plan->traits->to_root)
        ENQUEUE(cuda, ncclReduce, at(round, 0), at(round, 0), count, type,
                RONDEL_NCCL_SUM, plan->root);
    else
        ENQUEUE(cuda, ncclAllReduce, at(round, 0), at(round, 0), count, type,
                RONDEL_NCCL_SUM);
    return RONDEL_DONE;
}

static rondel_progress scale_sum(rondel_cuda *cuda, rondel_round *round)
{
    if (round->piece_count > 0)
        scale(cuda, round, round->plan.divisor, round->plan.wire.postscale);
    return RONDEL_DONE;
}

static rondel_progress broadcast(rondel_cuda *cuda, rondel_round *round)
{
    begin_interval(cuda, round);
    ENQUEUE(cuda, ncclBroadcast, at(round, 0), at(round, 0),
            round->window_bytes, RONDEL_NCCL_UINT8, round->plan.root);
    return RONDEL_DONE;
}

/* Data from the ranks is stored a shard apart, from the first inbox on. */
static uint64_t receive_offset(const rondel_cuda *cuda,
                               const rondel_round *round, int from)
{
    return rondel__round_inbox(round, cuda->size, 0) +
           (uint64_t)from * rondel__round_shard_bytes(round);
}

/* Returns the bytes that one rank sends to another, in a batch with flows. */
static uint32_t flow_bytes(const rondel_round *round, int own, int from, int to)
{
    const rondel_traits *traits = round->plan.traits;

    if (!rondel__has_flow(traits, round->plan.root, from, to))
        return 0;
    return rondel__flow_is_share(traits, own, from) ? round->shares[to]
                                                    : round->slices[from];
}

static void send_receive(rondel_cuda *cuda, const rondel_round *round, int peer)
{
    int own = cuda->rank;
    uint32_t sent = rondel__round_shard_bytes(round), received = sent;
    uint64_t send_offset = (uint64_t)peer * sent;

    if (rondel__has_flows(round->plan.traits)) {
        sent = flow_bytes(round, own, own, peer);
        received = flow_bytes(round, own, peer, own);
        send_offset = rondel__round_outbox(round, peer);
    }
    if (sent > 0)
        ENQUEUE(cuda, ncclSend, at(round, send_offset), sent, RONDEL_NCCL_UINT8,
                peer);
    if (received > 0)
        ENQUEUE(cuda, ncclRecv, at(round, receive_offset(cuda, round, peer)),
                received, RONDEL_NCCL_UINT8, peer);
}

static rondel_progress alltoall(rondel_cuda *cuda, rondel_round *round)
{
    begin_interval(cuda, round);
    if (start_group(cuda)) {
        for (int peer = 0; peer < cuda->size; peer++)
            send_receive(cuda, round, peer);
        end_group(cuda);
    }
    return RONDEL_DONE;
}

/* Returns the offset of this rank's shard. With flows there is only one. */
static uint64_t own_shard(const rondel_cuda *cuda, const rondel_round *round)
{
    return (uint64_t)(cuda->rank % (int)round->plan.shards) *
           rondel__round_shard_bytes(round);
}

static rondel_progress reduce_received(rondel_cuda *cuda, rondel_round *round)
{
    uint32_t shard = rondel__round_shard_bytes(round);
    rondel_reduce_args args = rondel__round_reduction(
        round, cuda->size,
        round->plan.traits->divides ? round->shares[cuda->rank] : shard);

    args.from[0] = round->buffer + receive_offset(cuda, round, 0);
    args.stride = shard;
    args.to = round->buffer + own_shard(cuda, round);
    rondel__round_reduce(cuda, round, &args);
    return RONDEL_DONE;
}

/* A reduction gathers in place, and an allgather into the inboxes. */
static rondel_progress allgather(rondel_cuda *cuda, rondel_round *round)
{
    uint64_t to =
        round->plan.traits->stacks ? receive_offset(cuda, round, 0) : 0;

    begin_interval(cuda, round);
    ENQUEUE(cuda, ncclAllGather, at(round, own_shard(cuda, round)),
            at(round, to), rondel__round_shard_bytes(round), RONDEL_NCCL_UINT8);
    return RONDEL_DONE;
}

static CUdeviceptr first_window(const rondel_cuda *cuda,
                                const rondel_round *round, int from)
{
    (void)cuda;
    (void)from;
    return round->buffer;
}

static CUdeviceptr inbox(const rondel_cuda *cuda, const rondel_round *round,
                         int from)
{
    const rondel_gpu_plan *plan = &round->plan;

    return round->buffer +
           receive_offset(cuda, round,
                          plan->traits->from_root ? plan->root : from);
}

static const rondel_gpu_algorithm by_sum = {
    .steps = {sum, await_enqueued, scale_sum}, .result = first_window};
static const rondel_gpu_algorithm by_shards = {
    .steps = {alltoall, await_enqueued, reduce_received, allgather,
              await_enqueued},
    .result = first_window};
static const rondel_gpu_algorithm by_shares = {
    .steps = {alltoall, await_enqueued, reduce_received},
    .result = first_window};
static const rondel_gpu_algorithm by_broadcast = {
    .steps = {broadcast, await_enqueued}, .result = first_window};
static const rondel_gpu_algorithm by_allgather = {
    .steps = {allgather, await_enqueued}, .result = inbox};
static const rondel_gpu_algorithm by_alltoall = {
    .steps = {alltoall, await_enqueued}, .result = inbox};

static bool is_plain_sum(const rondel_reduction *wire)
{
    return (wire->dtype == RONDEL_FLOAT32 || wire->dtype == RONDEL_FLOAT64) &&
           (wire->op == RONDEL_SUM || wire->op == RONDEL_AVERAGE);
}

static void choose_algorithm(const rondel_cuda *cuda, rondel_gpu_plan *plan)
{
    if (rondel__has_flows(plan->traits)) {
        plan->algorithm = plan->traits->reduces ? &by_shares : &by_alltoall;
        if (plan->collective == RONDEL_ALLGATHER)
            plan->algorithm = &by_allgather;
        plan->inboxes = (uint32_t)cuda->size;
    } else if (!plan->traits->reduces) {
        plan->algorithm = &by_broadcast;
    } else if (is_plain_sum(&plan->wire)) {
        plan->algorithm = &by_sum;
    } else {
        plan->algorithm = &by_shards;
        plan->shards = (uint32_t)cuda->size;
        plan->inboxes = 1;
    }
}

/* ---- Set-up ---- */

/* NCCL identifies a GPU by its host too, and NCCL_HOSTID overrides the host. */
static rondel_status load(rondel_cuda *cuda)
{
    rondel_peer_info *info = &cuda->peers[cuda->rank];
    const char *host = rondel__getenv("NCCL_HOSTID");
    rondel_status status = rondel__nccl_load(&cuda->nccl);

    info->host = host ? rondel__hash(0, host, strlen(host)) : 0;
    info->nccl_version = cuda->nccl.version;
    if (status != RONDEL_OK)
        return status;
    return RONDEL_CU(&cuda->driver, cuDeviceGetUuid_v2, &info->gpu,
                     cuda->gpu.device);
}

static rondel_status check_shm(rondel_cuda *cuda)
{
    uint64_t ranks = (uint64_t)cuda->params.ctx->placement->local_size;
    uint64_t free_bytes = 0;
    struct statvfs folder;

    if (statvfs(SHM_FOLDER, &folder) == 0)
        free_bytes = (uint64_t)folder.f_bavail * folder.f_frsize;
    if (cuda->size > 1 && free_bytes < ranks * SHM_BYTES_PER_RANK)
        return rondel__fail(RONDEL_ERR_UNSUPPORTED,
                            "%s has %" PRIu64
                            " MiB free, and NCCL may need %" PRIu64
                            " (in Docker, raise --shm-size)",
                            SHM_FOLDER, free_bytes / RONDEL_MIB,
                            ranks * SHM_BYTES_PER_RANK / RONDEL_MIB);
    return RONDEL_OK;
}

static rondel_status check_peers(rondel_cuda *cuda)
{
    const int *world_rank = cuda->params.ctx->placement->world_rank;
    const rondel_peer_info *peers = cuda->peers, *own = &peers[cuda->rank];

    for (int rank = 0; rank < cuda->size; rank++) {
        if (rank != cuda->rank && peers[rank].host == own->host &&
            memcmp(&peers[rank].gpu, &own->gpu, sizeof own->gpu) == 0)
            return rondel__fail(RONDEL_ERR_UNSUPPORTED,
                                "it shares its GPU with rank %d",
                                world_rank[rank]);
        if (peers[rank].nccl_version != own->nccl_version)
            return rondel__fail(
                RONDEL_ERR_UNSUPPORTED, "its NCCL is version %d, rank %d's %d",
                own->nccl_version, world_rank[rank], peers[rank].nccl_version);
    }
    return RONDEL_OK;
}

static rondel_progress get_unique_id(rondel_cuda *cuda, rondel_round *round)
{
    (void)round;
    if (cuda->rank == 0 && cuda->status == RONDEL_OK)
        cuda->status =
            RONDEL_NCCL(&cuda->nccl, ncclGetUniqueId, &cuda->peers[0].id);
    return RONDEL_DONE;
}

static rondel_status make_id(rondel_cuda *cuda)
{
    rondel_status status = rondel__nccl_thread_open(cuda);

    return status == RONDEL_OK ? run_on_thread(cuda, get_unique_id) : status;
}

static rondel_progress init_comm(rondel_cuda *cuda, rondel_round *round)
{
    rondel_nccl_config config = {sizeof config, RONDEL_NCCL_MAGIC,
                                 RONDEL_NCCL_OLDEST, .blocking = 0};

    (void)round;
    if (cuda->status == RONDEL_OK)
        keep_error(cuda, RONDEL_NCCL(&cuda->nccl, ncclCommInitRankConfig,
                                     &cuda->comm, cuda->size, cuda->peers[0].id,
                                     cuda->rank, &config));
    return RONDEL_DONE;
}

static rondel_status connect_ranks(rondel_cuda *cuda)
{
    cuda->nccl_deadline_ns = rondel__deadline_in(
        cuda->params.ctx->settings->nccl_seconds * RONDEL_SECOND);
    return run_on_thread(cuda, init_comm);
}

/* NCCL reports no error if it picks the wrong interface, so set a deadline. */
static rondel_status check_deadline(rondel_cuda *cuda, rondel_status status)
{
    if (status == RONDEL_PENDING && cuda->status == RONDEL_OK &&
        rondel_clock_ns() >= cuda->nccl_deadline_ns)
        return rondel__fail(
            RONDEL_ERR_TIMEOUT,
            "NCCL did not connect in %" PRIu64 " s (RONDEL_NCCL_SECONDS); "
            "NCCL_DEBUG=INFO shows the interfaces that it tries",
            cuda->params.ctx->settings->nccl_seconds);
    return status;
}

static rondel_status await_nccl(rondel_cuda *cuda)
{
    return check_deadline(cuda, run_on_thread(cuda, poll_state));
}

/* The self-test receives into the second cache line of the buffers. */
static void *receive_address(const rondel_cuda *cuda)
{
    return (void *)(uintptr_t)(cuda->buffers.memory + RONDEL_LINE_BYTES);
}

static rondel_progress enqueue_ring_send(rondel_cuda *cuda, rondel_round *round)
{
    CUdeviceptr pattern = rondel__self_test_source(cuda, cuda->buffers.memory);

    (void)round;
    if (start_group(cuda)) {
        ENQUEUE(cuda, ncclSend, (void *)(uintptr_t)pattern, 1,
                RONDEL_NCCL_UINT32, (cuda->rank + 1) % cuda->size);
        ENQUEUE(cuda, ncclRecv, receive_address(cuda), 1, RONDEL_NCCL_UINT32,
                (cuda->rank + cuda->size - 1) % cuda->size);
        end_group(cuda);
    }
    return RONDEL_DONE;
}

static rondel_progress enqueue_test_sum(rondel_cuda *cuda, rondel_round *round)
{
    (void)round;
    ENQUEUE(cuda, ncclAllReduce, receive_address(cuda),
            (void *)(uintptr_t)cuda->buffers.memory, 1, RONDEL_NCCL_UINT32,
            RONDEL_NCCL_SUM);
    return RONDEL_DONE;
}

/* Sends use other connections than collectives, so to test both, each rank
 * sends its pattern to the next rank before the patterns are summed. */
static rondel_status start_self_test(rondel_cuda *cuda)
{
    uint32_t expected = 0;

    for (int rank = 0; rank < cuda->size; rank++)
        expected += rondel__self_test_pattern(rank);
    rondel__self_test_begin(cuda, expected);
    rondel__stream_memset(rondel__exchange_stream(cuda),
                          (uintptr_t)receive_address(cuda), 0,
                          RONDEL_WORD_BYTES);
    return run_on_thread(cuda, enqueue_ring_send);
}

static rondel_status sum_patterns(rondel_cuda *cuda)
{
    return run_on_thread(cuda, enqueue_test_sum);
}

static rondel_status verify_self_test(rondel_cuda *cuda)
{
    rondel_status status = run_on_thread(cuda, poll_state);

    return check_deadline(
        cuda, status == RONDEL_OK ? rondel__self_test_verify(cuda) : status);
}

static rondel_setup_step *const setup[] = {
    load,
    check_shm,
    NULL,
    check_peers,
    NULL,
    make_id,
    NULL,
    connect_ranks,
    await_nccl,
    NULL,
    start_self_test,
    await_nccl,
    sum_patterns,
    await_nccl,
    rondel__self_test_fetch,
    verify_self_test,
    NULL,
};

const rondel_device_path rondel__gpu_nccl = {
    .name = "nccl",
    .setup = setup,
    .setup_count = RONDEL_COUNT_OF(setup),
    .choose_algorithm = choose_algorithm,
    .check_errors = check_errors,
    .begin_abort = rondel__nccl_thread_stop,
    .abort = rondel__nccl_thread_close,
};
