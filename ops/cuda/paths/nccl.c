/*
 * The path through NCCL, for the world alone: several communicators would need
 * one order of launches on all ranks.
 *
 * NCCL does the arithmetic only for sums of float32 and float64. It would round
 * a 16-bit sum at every rank, and lose NaNs in a minimum. So for the rest it
 * moves the shards, and Rondel's kernel reduces them.
 */
#include "core/containers/hash.h"
#include "core/util/clock.h"
#include "ops/cuda/driver/state.h"

#include <inttypes.h>
#include <string.h>
#include <sys/statvfs.h>

/* NCCL keeps its queues in /dev/shm, whatever NCCL_SHM_DISABLE says. Before
 * 2.19 it dies of SIGBUS if they do not fit. */
#define SHM_FOLDER "/dev/shm"
#define SHM_BYTES_PER_RANK (64 * RONDEL_MIB)

#define WATCH_EVERY_NS (10 * RONDEL_MS)

/* ---- Calls. Each returns at once, and must settle before the next. ---- */

static void note(rondel_cuda *cuda, rondel_status status)
{
    if (cuda->status == RONDEL_OK && status != RONDEL_PENDING)
        cuda->status = status;
}

/* The last two arguments are the communicator and the stream. */
#define ENQUEUE(cuda, call, ...)                                               \
    do {                                                                       \
        if ((cuda)->status == RONDEL_OK)                                       \
            note(cuda,                                                         \
                 RONDEL_NCCL(&(cuda)->nccl, call, __VA_ARGS__, (cuda)->comm,   \
                             (cuda)->gpu.streams[RONDEL_STAGE_EXCHANGE]));     \
    } while (0)

static rondel_progress poll_state(rondel_cuda *cuda, rondel_round *round)
{
    unsigned state = RONDEL_NCCL_IN_PROGRESS;

    (void)round;
    if (cuda->status == RONDEL_OK)
        note(cuda, RONDEL_NCCL(&cuda->nccl, ncclCommGetAsyncError, cuda->comm,
                               &state));
    if (cuda->status == RONDEL_OK)
        note(cuda, rondel__nccl_check(&cuda->nccl, state, "NCCL"));
    return state == RONDEL_NCCL_SUCCESS ? RONDEL_DONE : RONDEL_POLLING;
}

/* For all but a round's steps, which the porter takes anyway. */
static bool by_porter(rondel_cuda *cuda, rondel_round_step *step)
{
    return rondel__porter_take(cuda->porter, step, NULL) == RONDEL_DONE;
}

static void watch(rondel_cuda *cuda)
{
    uint64_t now_ns = rondel_clock_ns();

    if (now_ns - cuda->nccl_watched_ns < WATCH_EVERY_NS)
        return;
    cuda->nccl_watched_ns = now_ns;
    by_porter(cuda, poll_state);
}

/* A group belongs to the thread, so it is ended whatever happens in it. */
static void in_group(rondel_cuda *cuda, const rondel_round *round,
                     void (*enqueue)(rondel_cuda *, const rondel_round *))
{
    const rondel_nccl *nccl = &cuda->nccl;
    unsigned result;

    if (cuda->status == RONDEL_OK)
        note(cuda, rondel__nccl_check(nccl, nccl->ncclGroupStart(),
                                      "ncclGroupStart"));
    if (cuda->status != RONDEL_OK)
        return;
    enqueue(cuda, round);
    result = nccl->ncclGroupEnd();
    if (cuda->status == RONDEL_OK)
        note(cuda, rondel__nccl_check(nccl, result, "ncclGroupEnd"));
}

static void *at(const rondel_round *round, uint64_t offset)
{
    return (void *)(uintptr_t)(round->buffer + offset);
}

/* ---- Rounds ---- */

static void begin_lap(rondel_cuda *cuda, rondel_round *round)
{
    rondel__stopwatch_begin(&round->stopwatch,
                            rondel__cuda_queue(cuda, RONDEL_STAGE_EXCHANGE),
                            "nccl");
}

/* Only then is NCCL's kernel on the stream. */
static rondel_progress settle(rondel_cuda *cuda, rondel_round *round)
{
    if (poll_state(cuda, round) != RONDEL_DONE)
        return RONDEL_POLLING;
    rondel__stopwatch_end(&round->stopwatch,
                          rondel__cuda_queue(cuda, RONDEL_STAGE_EXCHANGE));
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
    const rondel_gpu_route *route = &round->route;
    size_t count = round->window_bytes / rondel_dtype_bytes(route->wire.dtype);
    unsigned type = route->wire.dtype == RONDEL_FLOAT32 ? RONDEL_NCCL_FLOAT32
                                                        : RONDEL_NCCL_FLOAT64;

    scale(cuda, round, 1, route->wire.prescale);
    begin_lap(cuda, round);
    if (route->traits->to_root)
        ENQUEUE(cuda, ncclReduce, at(round, 0), at(round, 0), count, type,
                RONDEL_NCCL_SUM, route->root);
    else
        ENQUEUE(cuda, ncclAllReduce, at(round, 0), at(round, 0), count, type,
                RONDEL_NCCL_SUM);
    return RONDEL_DONE;
}

static rondel_progress scale_sum(rondel_cuda *cuda, rondel_round *round)
{
    if (round->parcel_count > 0)
        scale(cuda, round, round->route.divisor, round->route.wire.postscale);
    return RONDEL_DONE;
}

static rondel_progress broadcast(rondel_cuda *cuda, rondel_round *round)
{
    begin_lap(cuda, round);
    ENQUEUE(cuda, ncclBroadcast, at(round, 0), at(round, 0),
            round->window_bytes, RONDEL_NCCL_UINT8, round->route.root);
    return RONDEL_DONE;
}

static rondel_progress allgather(rondel_cuda *cuda, rondel_round *round)
{
    begin_lap(cuda, round);
    ENQUEUE(cuda, ncclAllGather, at(round, 0),
            at(round, rondel__round_inbox(round, cuda->size, 0)),
            round->window_bytes, RONDEL_NCCL_UINT8);
    return RONDEL_DONE;
}

/* What comes from the ranks lies a shard apart, from the first inbox on. */
static uint64_t arrival(const rondel_cuda *cuda, const rondel_round *round,
                        int from)
{
    return rondel__round_inbox(round, cuda->size, 0) +
           (uint64_t)from * rondel__round_shard_bytes(round);
}

static void trade_with(rondel_cuda *cuda, const rondel_round *round, int peer)
{
    int own = cuda->rank;
    uint32_t sent = rondel__round_shard_bytes(round), received = sent;
    uint64_t departure = (uint64_t)peer * sent;

    if (rondel__has_flows(round->route.traits)) {
        sent = rondel__round_flow(round, own, own, peer);
        received = rondel__round_flow(round, own, peer, own);
        departure = rondel__round_outbox(round, peer);
    }
    if (sent > 0)
        ENQUEUE(cuda, ncclSend, at(round, departure), sent, RONDEL_NCCL_UINT8,
                peer);
    if (received > 0)
        ENQUEUE(cuda, ncclRecv, at(round, arrival(cuda, round, peer)), received,
                RONDEL_NCCL_UINT8, peer);
}

static void trade_with_all(rondel_cuda *cuda, const rondel_round *round)
{
    for (int peer = 0; peer < cuda->size; peer++)
        trade_with(cuda, round, peer);
}

static rondel_progress trade(rondel_cuda *cuda, rondel_round *round)
{
    begin_lap(cuda, round);
    in_group(cuda, round, trade_with_all);
    return RONDEL_DONE;
}

/* Into this rank's shard of the window, or of a reduce-scatter's only one. */
static uint64_t own_shard(const rondel_cuda *cuda, const rondel_round *round)
{
    return (uint64_t)(cuda->rank % (int)round->route.shards) *
           rondel__round_shard_bytes(round);
}

static rondel_progress reduce_arrivals(rondel_cuda *cuda, rondel_round *round)
{
    uint32_t shard = rondel__round_shard_bytes(round);
    rondel_reduce_args args = rondel__round_reduction(
        round, cuda->size,
        round->route.traits->divides ? round->shares[cuda->rank] : shard);

    args.from[0] = round->buffer + arrival(cuda, round, 0);
    args.stride = shard;
    args.to = round->buffer + own_shard(cuda, round);
    rondel__round_reduce(cuda, round, &args);
    return RONDEL_DONE;
}

static rondel_progress gather_shards(rondel_cuda *cuda, rondel_round *round)
{
    begin_lap(cuda, round);
    ENQUEUE(cuda, ncclAllGather, at(round, own_shard(cuda, round)),
            at(round, 0), rondel__round_shard_bytes(round), RONDEL_NCCL_UINT8);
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
    const rondel_gpu_route *route = &round->route;

    return round->buffer +
           arrival(cuda, round, route->traits->from_root ? route->root : from);
}

static const rondel_scheme by_sum = {.steps = {sum, settle, scale_sum},
                                     .result = first_window};
static const rondel_scheme by_shards = {
    .steps = {trade, settle, reduce_arrivals, gather_shards, settle},
    .result = first_window};
static const rondel_scheme by_shares = {
    .steps = {trade, settle, reduce_arrivals}, .result = first_window};
static const rondel_scheme by_broadcast = {.steps = {broadcast, settle},
                                           .result = first_window};
static const rondel_scheme by_allgather = {.steps = {allgather, settle},
                                           .result = inbox};
static const rondel_scheme by_trade = {.steps = {trade, settle},
                                       .result = inbox};

static bool is_plain_sum(const rondel_reduction *wire)
{
    return (wire->dtype == RONDEL_FLOAT32 || wire->dtype == RONDEL_FLOAT64) &&
           (wire->op == RONDEL_SUM || wire->op == RONDEL_AVERAGE);
}

static void plan(const rondel_cuda *cuda, rondel_gpu_route *route)
{
    if (rondel__has_flows(route->traits)) {
        route->scheme = route->traits->reduces ? &by_shares : &by_trade;
        if (route->collective == RONDEL_ALLGATHER)
            route->scheme = &by_allgather;
        route->inboxes = (uint32_t)cuda->size;
    } else if (!route->traits->reduces) {
        route->scheme = &by_broadcast;
    } else if (is_plain_sum(&route->wire)) {
        route->scheme = &by_sum;
    } else {
        route->scheme = &by_shards;
        route->shards = (uint32_t)cuda->size;
        route->inboxes = 1;
    }
}

/* ---- Set-up ---- */

/* NCCL tells GPUs apart by their host too, which NCCL_HOSTID stands in for. */
static bool load(rondel_cuda *cuda)
{
    rondel_card *card = &cuda->election.cards[cuda->rank];
    const char *host = rondel__getenv("NCCL_HOSTID");

    card->host = host ? rondel__hash(0, host, strlen(host)) : 0;
    cuda->status = rondel__nccl_load(&cuda->nccl);
    card->nccl_version = cuda->nccl.version;
    if (cuda->status == RONDEL_OK)
        cuda->status = RONDEL_CU(&cuda->driver, cuDeviceGetUuid_v2, &card->gpu,
                                 cuda->gpu.device);
    return true;
}

static bool check_shm(rondel_cuda *cuda)
{
    uint64_t ranks = (uint64_t)cuda->params.ctx->placement->local_size;
    uint64_t free_bytes = 0;
    struct statvfs folder;

    if (statvfs(SHM_FOLDER, &folder) == 0)
        free_bytes = (uint64_t)folder.f_bavail * folder.f_frsize;
    if (cuda->size > 1 && free_bytes < ranks * SHM_BYTES_PER_RANK)
        cuda->status = rondel__fail(RONDEL_ERR_UNSUPPORTED,
                                    "%s has %" PRIu64
                                    " MiB free, and NCCL may need %" PRIu64
                                    " (in Docker, raise --shm-size)",
                                    SHM_FOLDER, free_bytes / RONDEL_MIB,
                                    ranks * SHM_BYTES_PER_RANK / RONDEL_MIB);
    return true;
}

static bool compare_cards(rondel_cuda *cuda)
{
    const int *world_rank = cuda->params.ctx->placement->world_rank;
    const rondel_card *cards = cuda->election.cards, *own = &cards[cuda->rank];

    for (int rank = 0; rank < cuda->size && cuda->status == RONDEL_OK; rank++) {
        if (rank != cuda->rank && cards[rank].host == own->host &&
            memcmp(&cards[rank].gpu, &own->gpu, sizeof own->gpu) == 0)
            cuda->status = rondel__fail(RONDEL_ERR_UNSUPPORTED,
                                        "it shares its GPU with rank %d",
                                        world_rank[rank]);
        else if (cards[rank].nccl_version != own->nccl_version)
            cuda->status = rondel__fail(
                RONDEL_ERR_UNSUPPORTED, "its NCCL is version %d, rank %d's %d",
                own->nccl_version, world_rank[rank], cards[rank].nccl_version);
    }
    return true;
}

static rondel_progress call_for_id(rondel_cuda *cuda, rondel_round *round)
{
    (void)round;
    if (cuda->rank == 0 && cuda->status == RONDEL_OK)
        cuda->status = RONDEL_NCCL(&cuda->nccl, ncclGetUniqueId,
                                   &cuda->election.cards[0].id);
    return RONDEL_DONE;
}

static bool make_id(rondel_cuda *cuda)
{
    cuda->status = rondel__porter_open(cuda, &cuda->porter);
    return cuda->status != RONDEL_OK || by_porter(cuda, call_for_id);
}

static rondel_progress call_to_connect(rondel_cuda *cuda, rondel_round *round)
{
    rondel_nccl_config config = {sizeof config, RONDEL_NCCL_MAGIC,
                                 RONDEL_NCCL_OLDEST, .blocking = 0};

    (void)round;
    if (cuda->status == RONDEL_OK)
        note(cuda, RONDEL_NCCL(&cuda->nccl, ncclCommInitRankConfig, &cuda->comm,
                               cuda->size, cuda->election.cards[0].id,
                               cuda->rank, &config));
    return RONDEL_DONE;
}

static bool connect_ranks(rondel_cuda *cuda)
{
    cuda->nccl_deadline_ns = rondel__deadline_in(
        cuda->params.ctx->settings->nccl_seconds * RONDEL_SECOND);
    return by_porter(cuda, call_to_connect);
}

/* A wrong choice of interface shows as nothing but silence. */
static bool in_time(rondel_cuda *cuda, bool done)
{
    if (!done && cuda->status == RONDEL_OK &&
        rondel_clock_ns() >= cuda->nccl_deadline_ns)
        cuda->status = rondel__fail(
            RONDEL_ERR_TIMEOUT,
            "NCCL did not connect in %" PRIu64 " s (RONDEL_NCCL_SECONDS); "
            "NCCL_DEBUG=INFO shows the interfaces that it tries",
            cuda->params.ctx->settings->nccl_seconds);
    return done;
}

static bool await_nccl(rondel_cuda *cuda)
{
    return in_time(cuda, by_porter(cuda, poll_state));
}

static void *mark_of(const rondel_cuda *cuda)
{
    return (void *)(uintptr_t)rondel__self_test_source(cuda,
                                                       cuda->buffers.memory);
}

/* The second line of the buffers. */
static void *relay_of(const rondel_cuda *cuda)
{
    return (void *)(uintptr_t)(cuda->buffers.memory + RONDEL_LINE_BYTES);
}

static void pass_mark_on(rondel_cuda *cuda, const rondel_round *round)
{
    (void)round;
    ENQUEUE(cuda, ncclSend, mark_of(cuda), 1, RONDEL_NCCL_UINT32,
            (cuda->rank + 1) % cuda->size);
    ENQUEUE(cuda, ncclRecv, relay_of(cuda), 1, RONDEL_NCCL_UINT32,
            (cuda->rank + cuda->size - 1) % cuda->size);
}

static rondel_progress call_to_pass_on(rondel_cuda *cuda, rondel_round *round)
{
    in_group(cuda, round, pass_mark_on);
    return RONDEL_DONE;
}

static rondel_progress call_to_sum(rondel_cuda *cuda, rondel_round *round)
{
    (void)round;
    ENQUEUE(cuda, ncclAllReduce, relay_of(cuda),
            (void *)(uintptr_t)cuda->buffers.memory, 1, RONDEL_NCCL_UINT32,
            RONDEL_NCCL_SUM);
    return RONDEL_DONE;
}

/* Sends have connections of their own, so each mark first goes to a neighbour.
 */
static bool start_self_test(rondel_cuda *cuda)
{
    uint32_t marks = 0;

    for (int rank = 0; rank < cuda->size; rank++)
        marks += rondel__self_test_mark(rank);
    rondel__self_test_begin(cuda, marks);
    rondel__queue_set(rondel__cuda_queue(cuda, RONDEL_STAGE_EXCHANGE),
                      (uintptr_t)relay_of(cuda), 0, RONDEL_WORD_BYTES);
    return by_porter(cuda, call_to_pass_on);
}

static bool sum_marks(rondel_cuda *cuda)
{
    return by_porter(cuda, call_to_sum);
}

static bool judge_self_test(rondel_cuda *cuda)
{
    return in_time(cuda, by_porter(cuda, poll_state) &&
                             rondel__self_test_judge(cuda));
}

/* It needs no peer, unlike an orderly end. After all ranks have finished their
 * batches, it interrupts nothing either. */
static void call_to_abort(rondel_cuda *cuda)
{
    if (cuda->comm)
        cuda->nccl.ncclCommAbort(cuda->comm);
    cuda->comm = NULL;
}

/* NCCL waits for its kernels, which may be queued behind the caller's work. */
static bool begin_abort(rondel_cuda *cuda)
{
    return !cuda->porter || rondel__porter_dismiss(cuda->porter, call_to_abort);
}

static void abort_comm(rondel_cuda *cuda)
{
    if (!cuda->porter)
        return;
    begin_abort(cuda);
    rondel__porter_close(cuda->porter);
    cuda->porter = NULL;
}

static rondel_setup_step *const setup[] = {
    load,
    check_shm,
    NULL,
    compare_cards,
    NULL,
    make_id,
    NULL,
    connect_ranks,
    await_nccl,
    NULL,
    start_self_test,
    await_nccl,
    sum_marks,
    await_nccl,
    rondel__self_test_fetch,
    judge_self_test,
    NULL,
};

const rondel_device_path rondel__gpu_nccl = {.name = "nccl",
                                             .setup = setup,
                                             .setup_count =
                                                 RONDEL_COUNT_OF(setup),
                                             .plan = plan,
                                             .watch = watch,
                                             .begin_abort = begin_abort,
                                             .abort = abort_comm};
