#include "ops/cuda/p2p_pair.h"

#include "core/containers/hash.h"
#include "core/util/clock.h"
#include "ops/cuda/paths/paths.h"
#include "ops/cuda/select.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TEST_PATTERN                                                           \
    UINT32_C(0x5eed0001) /* plus the sender's rank in the pair */

/* All that a rank has told its peer so far. Each message repeats it. */
typedef struct report {
    int exchanges;         /* that the rank has reached */
    rondel_status verdict; /* RONDEL_PENDING until its last message */
    char message[320];
    rondel_nccl_identity identity;
    bool world_has_nccl;
    rondel_launch_stamp stamp;
    rondel_nccl_id id;
} report;

struct rondel_pair {
    rondel_cuda *cuda;
    int peer; /* in the group */
    int rank; /* in the pair: 0 for the lower of the two */
    rondel_status status;
    rondel_gpu_stream stream;
    rondel_nccl nccl;
    rondel_communicator *communicator;

    /* While this runs, the owner changes nothing but `peers`. */
    rondel_worker worker;

    /* Only the set-up uses the rest. */
    size_t step;
    report own, peers;
    bool unsent; /* `own` has changed */
    bool abandoned, nccl_has_timed_out;
    rondel_turn turn;
    uint64_t deadline_ns;
    CUdeviceptr words; /* the self-test's: one to send, and one to receive */
};

static bool is_alone(const rondel_pair *pair)
{
    return pair->peer == pair->cuda->rank;
}

static rondel_launch_order *order_of(rondel_pair *pair)
{
    return &rondel__cuda_world(pair->cuda)->launch_order;
}

static const rondel_backend_context *context_of(const rondel_pair *pair)
{
    return pair->cuda->params.ctx;
}

static int world_rank_of(const rondel_pair *pair, int rank)
{
    return context_of(pair)->placement->world_rank[rank];
}

static bool enter(rondel_pair *pair)
{
    pair->status = rondel__gpu_enter(&pair->cuda->gpu);
    return pair->status == RONDEL_OK;
}

static rondel_status leave(rondel_pair *pair)
{
    rondel__gpu_leave(&pair->cuda->gpu);
    return pair->status;
}

/* ---- Transfers ---- */

static void propose(rondel_pair *pair, rondel_turn *turn, int from, int to,
                    uint64_t number)
{
    const uint64_t unique[] = {(uint64_t)from, (uint64_t)to, number};

    turn->key = rondel__hash(pair->cuda->params.key, unique, sizeof unique);
    rondel__turn_propose(order_of(pair), turn);
}

/* No two sends of a rank have one number, whatever their receivers. */
void rondel__pair_propose(rondel_pair *pair, rondel_turn *turn, int sender,
                          uint64_t number)
{
    propose(pair, turn, sender, sender, number);
}

void rondel__pair_agree(rondel_pair *pair, rondel_turn *turn,
                        rondel_launch_stamp peers_stamp)
{
    rondel__launch_stamp_merge(&peers_stamp, turn->stamp);
    rondel__turn_agree(order_of(pair), turn, peers_stamp);
}

void rondel__pair_cancel(rondel_turn *turn)
{
    rondel__turn_release(turn);
}

/* Sends the input and receives the output, where they are not 0. */
static rondel_status launch(rondel_pair *pair, uint64_t input, uint64_t output,
                            uint64_t bytes)
{
    rondel_nccl_launch calls = {.type = RONDEL_NCCL_UINT8};

    if (pair->status != RONDEL_OK)
        return pair->status;
    if (input)
        rondel__nccl_launch_add(
            &calls, (rondel_nccl_call){RONDEL_NCCL_SEND, !pair->rank,
                                       .input = input, .count = bytes});
    if (output)
        rondel__nccl_launch_add(
            &calls, (rondel_nccl_call){RONDEL_NCCL_RECEIVE, !pair->rank,
                                       .output = output, .count = bytes});
    return rondel__communicator_launch(pair->communicator, &calls,
                                       pair->stream.handle);
}

/* The self-test has connected both directions, so this never starts a job. */
rondel_status rondel__pair_launch(rondel_pair *pair, rondel_turn *turn,
                                  rondel_span span)
{
    if (!rondel__turn_take(order_of(pair), turn))
        return RONDEL_PENDING;
    if (!enter(pair))
        return pair->status;
    rondel__stream_wait(pair->stream, span.ready);
    pair->status =
        launch(pair, (uintptr_t)span.input, (uintptr_t)span.output, span.count);
    rondel__stream_record(pair->stream, span.ready);
    rondel__turn_release(turn);
    return leave(pair);
}

rondel_status rondel__pair_copy(rondel_pair *pair, rondel_span from,
                                rondel_span to)
{
    if (!enter(pair))
        return pair->status;
    rondel__stream_wait(pair->stream, from.ready);
    rondel__stream_wait(pair->stream, to.ready);
    if (pair->status == RONDEL_OK && from.input != to.output)
        pair->status = RONDEL_CU(&pair->cuda->driver, cuMemcpyDtoDAsync,
                                 (uintptr_t)to.output, (uintptr_t)from.input,
                                 from.count, pair->stream.handle);
    rondel__stream_record(pair->stream, from.ready);
    rondel__stream_record(pair->stream, to.ready);
    return leave(pair);
}

/* A failed NCCL kernel ends like any other, so NCCL is asked afterwards. */
static rondel_status test(rondel_pair *pair, CUevent fence)
{
    bool finished = rondel__stream_query(pair->stream, fence);

    if (pair->status == RONDEL_OK && pair->communicator)
        pair->status = rondel__communicator_check(pair->communicator);
    return pair->status == RONDEL_OK && !finished ? RONDEL_PENDING
                                                  : pair->status;
}

rondel_status rondel__pair_test(rondel_pair *pair, void *fence)
{
    rondel_status status;

    if (!enter(pair))
        return pair->status;
    status = test(pair, fence);
    leave(pair);
    return status;
}

/* ---- The steps of the set-up ---- */

static bool is_wanted(const rondel_pair *pair)
{
    uint64_t setting = context_of(pair)->settings->gpu;

    return setting == RONDEL_GPU_AUTO || setting == RONDEL_GPU_NCCL;
}

static rondel_status load(rondel_pair *pair)
{
    if (!is_wanted(pair))
        return rondel__fail(RONDEL_ERR_UNSUPPORTED,
                            "RONDEL_GPU asks for another path");
    pair->own.world_has_nccl =
        rondel__cuda_world(pair->cuda)->path == &rondel__gpu_nccl;
    return rondel__nccl_identify(&pair->cuda->gpu, pair->nccl_has_timed_out,
                                 &pair->nccl, &pair->own.identity);
}

static rondel_status check_shm(rondel_pair *pair)
{
    return rondel__nccl_check_shm(
        rondel__backend_local_rank(context_of(pair), pair->peer) < 0 ? 1 : 2);
}

static rondel_status check_peer(rondel_pair *pair)
{
    return rondel__nccl_check_peer(&pair->own.identity, &pair->peers.identity,
                                   world_rank_of(pair, pair->peer));
}

static rondel_status create_stream(rondel_pair *pair)
{
    return rondel__gpu_create_stream(&pair->cuda->gpu, &pair->stream.handle);
}

/* Freeing would wait for the whole GPU, so they last as long as the pair. */
static rondel_status allocate_words(rondel_pair *pair)
{
    CUdeviceptr words;
    rondel_status status = RONDEL_CU(&pair->cuda->driver, cuMemAlloc, &words,
                                     2 * sizeof(uint32_t));

    if (status == RONDEL_OK)
        pair->words = words;
    return status;
}

static rondel_status close_communicator(rondel_pair *pair)
{
    rondel__communicator_close(pair->communicator);
    pair->communicator = NULL;
    return RONDEL_OK;
}

static rondel_status make_id(rondel_pair *pair)
{
    return pair->rank == 0
               ? RONDEL_NCCL(&pair->nccl, ncclGetUniqueId, &pair->own.id)
               : RONDEL_OK;
}

static void set_deadline(rondel_pair *pair)
{
    pair->deadline_ns = rondel__deadline_in(
        context_of(pair)->settings->nccl_seconds * RONDEL_SECOND);
}

static rondel_status open_communicator(rondel_pair *pair, bool is_probe)
{
    set_deadline(pair);
    return rondel__communicator_open(
        &pair->cuda->gpu, &pair->nccl,
        pair->rank == 0 ? &pair->own.id : &pair->peers.id, pair->rank, 2,
        is_probe, &pair->communicator);
}

static rondel_status probe(rondel_pair *pair)
{
    return open_communicator(pair, true);
}

static rondel_status connect_ranks(rondel_pair *pair)
{
    return open_communicator(pair, false);
}

/* The self-test is a launch like any other, so it takes a turn. */
static rondel_status propose_turn(rondel_pair *pair)
{
    int own = pair->cuda->rank;

    propose(pair, &pair->turn, pair->rank == 0 ? own : pair->peer,
            pair->rank == 0 ? pair->peer : own, 0);
    pair->own.stamp = pair->turn.stamp;
    return RONDEL_OK;
}

static rondel_status await_turn(rondel_pair *pair)
{
    rondel__pair_agree(pair, &pair->turn, pair->peers.stamp);
    return rondel__turn_take(order_of(pair), &pair->turn) ? RONDEL_OK
                                                          : RONDEL_PENDING;
}

static rondel_status release_turn(rondel_pair *pair)
{
    rondel__turn_release(&pair->turn);
    return RONDEL_OK;
}

static rondel_status check_deadline(rondel_pair *pair, rondel_status status)
{
    if (status != RONDEL_PENDING || rondel_clock_ns() < pair->deadline_ns)
        return status;
    rondel__cuda_world(pair->cuda)->nccl_timed_out = true;
    return rondel__nccl_timed_out(context_of(pair)->settings->nccl_seconds);
}

static rondel_status await_job(rondel_pair *pair)
{
    return check_deadline(pair, rondel__communicator_poll(pair->communicator));
}

static rondel_status swap_patterns(rondel_pair *pair)
{
    rondel_status status;

    set_deadline(pair);
    rondel__stream_memset(pair->stream, pair->words,
                          TEST_PATTERN + (uint32_t)pair->rank,
                          2 * sizeof(uint32_t));
    status = launch(pair, pair->words, pair->words + sizeof(uint32_t),
                    sizeof(uint32_t));
    return status == RONDEL_PENDING ? RONDEL_OK : status;
}

static rondel_status await_patterns(rondel_pair *pair)
{
    return check_deadline(pair, test(pair, NULL));
}

static rondel_status check_pattern(rondel_pair *pair)
{
    uint32_t word = 0;

    rondel__stream_download(pair->stream, &word, pair->words + sizeof word,
                            sizeof word);
    if (pair->status == RONDEL_OK)
        pair->status = RONDEL_CU(&pair->cuda->driver, cuStreamSynchronize,
                                 pair->stream.handle);
    if (pair->status != RONDEL_OK || word == TEST_PATTERN + !pair->rank)
        return pair->status;
    return rondel__fail(RONDEL_ERR_CUDA,
                        "NCCL's self-test received a wrong value");
}

/* Tells the peer what this rank has so far. */
static rondel_status tell(rondel_pair *pair)
{
    pair->own.exchanges++;
    pair->unsent = true;
    return RONDEL_OK;
}

static rondel_status hear(rondel_pair *pair)
{
    return pair->peers.exchanges < pair->own.exchanges ? RONDEL_PENDING
                                                       : RONDEL_OK;
}

typedef struct setup_step {
    rondel_status (*run)(rondel_pair *pair); /* repeated while it is pending */
    bool may_block;                          /* so the worker runs it */
    bool probes; /* It is left out if the world's NCCL has connected. */
} setup_step;

/* clang-format off */
#define STEP(function) {.run = (function)}
#define BLOCKING(function) {.run = (function), .may_block = true}
#define PROBING(function, blocks) {function, blocks, .probes = true}

static const setup_step steps_alone[] = {STEP(create_stream), {0}};

static const setup_step steps[] = {
    BLOCKING(load), STEP(check_shm),
    STEP(tell), STEP(hear),

    STEP(check_peer), STEP(create_stream), BLOCKING(allocate_words),
    PROBING(make_id, true),
    PROBING(tell, false), PROBING(hear, false),

    PROBING(probe, false), PROBING(await_job, false),
    PROBING(tell, false), PROBING(hear, false),

    PROBING(close_communicator, true), BLOCKING(make_id),
    STEP(tell), STEP(hear),

    STEP(connect_ranks), STEP(await_job),
    STEP(tell), STEP(hear),

    STEP(propose_turn),
    STEP(tell), STEP(hear),

    STEP(await_turn),
    STEP(tell), STEP(hear),

    STEP(swap_patterns), STEP(await_job), STEP(release_turn),
    STEP(await_patterns), BLOCKING(check_pattern), {0}};
/* clang-format on */

static const setup_step *step_of(const rondel_pair *pair)
{
    return &(is_alone(pair) ? steps_alone : steps)[pair->step];
}

static rondel_status run_step(void *arg)
{
    rondel_pair *pair = arg;
    rondel_status status;

    if (!enter(pair))
        return pair->status;
    status = step_of(pair)->run(pair);
    leave(pair);
    return status;
}

static rondel_status take_step(rondel_pair *pair)
{
    const setup_step *step = step_of(pair);
    rondel_status status = RONDEL_PENDING;

    if (step->probes &&
        (pair->own.world_has_nccl || pair->peers.world_has_nccl))
        return RONDEL_OK;
    if (!step->may_block)
        return run_step(pair);
    rondel__worker_run(&pair->worker, run_step, pair, &status);
    return status;
}

/* ---- The verdict ---- */

static void conclude(rondel_pair *pair, rondel_status verdict)
{
    pair->own.verdict = verdict;
    pair->unsent = !is_alone(pair);
}

static void warn(rondel_pair *pair, int rank, const char *cause)
{
    rondel_log_level level =
        is_wanted(pair)
            ? rondel__level_of_rejection(pair->cuda, RONDEL_GPU_NCCL)
            : RONDEL_LOG_INFO;

    if (pair->rank == 0)
        rondel__log(context_of(pair)->log, level,
                    "device tensors between ranks %d and %d go through host "
                    "memory: rank %d: %s",
                    world_rank_of(pair, pair->cuda->rank),
                    world_rank_of(pair, pair->peer), world_rank_of(pair, rank),
                    cause);
}

static rondel_status run_closing(void *pair)
{
    return close_communicator(pair);
}

/* Nothing waits for the communicator's end, as the self-test touches no tensor.
 * A peer that has failed still waits for this rank's verdict. */
static void abandon(rondel_pair *pair, int rank, rondel_status status,
                    const char *cause)
{
    snprintf(pair->own.message, sizeof pair->own.message, "%s", cause);
    warn(pair, rank, pair->own.message);
    pair->abandoned = true;
    rondel__turn_release(&pair->turn);
    if (pair->own.verdict == RONDEL_PENDING)
        conclude(pair, status);
    if (pair->communicator)
        rondel__worker_run(&pair->worker, run_closing, pair, &status);
}

bool rondel__pair_connect(rondel_pair *pair)
{
    const report *peers = &pair->peers;
    rondel_status status;

    if (pair->abandoned || pair->unsent)
        return false;
    if (peers->verdict < RONDEL_OK &&
        rondel__worker_stop(&pair->worker, false)) {
        abandon(pair, pair->peer, peers->verdict, peers->message);
        return true;
    }
    if (pair->own.verdict != RONDEL_PENDING)
        return false;
    status = take_step(pair);
    if (status == RONDEL_OK)
        pair->step++;
    if (status < RONDEL_OK)
        abandon(pair, pair->cuda->rank, status, rondel_last_error());
    else if (!step_of(pair)->run)
        conclude(pair, RONDEL_OK);
    return status != RONDEL_PENDING;
}

rondel_pair_state rondel__pair_state(const rondel_pair *pair)
{
    rondel_status own = pair->own.verdict, peers = pair->peers.verdict;

    if (own == RONDEL_PENDING || peers == RONDEL_PENDING || pair->unsent)
        return RONDEL_PAIR_CONNECTING;
    return own == RONDEL_OK && peers == RONDEL_OK ? RONDEL_PAIR_DIRECT
                                                  : RONDEL_PAIR_STAGED;
}

size_t rondel__pair_outgoing(const rondel_pair *pair, const void **message)
{
    *message = &pair->own;
    return pair->unsent ? sizeof pair->own : 0;
}

void rondel__pair_mark_sent(rondel_pair *pair)
{
    pair->unsent = false;
}

bool rondel__pair_deliver(rondel_pair *pair, const void *message, size_t bytes)
{
    report *peers = &pair->peers;

    if (bytes != sizeof *peers || peers->verdict != RONDEL_PENDING)
        return false;
    memcpy(peers, message, sizeof *peers);
    peers->message[sizeof peers->message - 1] = '\0';
    return true;
}

/* ---- Opening and closing ---- */

rondel_status rondel__pair_open(rondel_cuda *cuda, int peer, rondel_pair **out)
{
    rondel_pair *pair = *out = calloc(1, sizeof *pair);

    if (!pair)
        return rondel__no_memory("sends and receives");
    rondel__cuda_world(cuda)->groups_and_pairs++;
    pair->cuda = cuda;
    pair->peer = peer;
    pair->rank = cuda->rank > peer;
    pair->stream = (rondel_gpu_stream){&cuda->gpu, NULL, &pair->status};
    pair->nccl_has_timed_out = rondel__cuda_world(cuda)->nccl_timed_out;
    pair->own.verdict = RONDEL_PENDING;
    pair->peers.verdict = is_alone(pair) ? RONDEL_OK : RONDEL_PENDING;
    return RONDEL_OK;
}

/* If the query fails, the stream is waited for all the same. */
static bool drain(rondel_pair *pair, bool wait)
{
    const rondel_cuda_driver *driver = &pair->cuda->driver;
    bool entered = rondel__gpu_try_enter(&pair->cuda->gpu);
    bool busy = !wait && driver->cuStreamQuery(pair->stream.handle) ==
                             CUDA_ERROR_NOT_READY;

    if (!busy)
        driver->cuStreamSynchronize(pair->stream.handle);
    if (entered)
        rondel__gpu_leave(&pair->cuda->gpu);
    return !busy;
}

bool rondel__pair_abort(rondel_pair *pair, bool wait)
{
    rondel__turn_release(&pair->turn);
    if (!rondel__worker_stop(&pair->worker, wait) ||
        (pair->communicator &&
         !rondel__communicator_abort(pair->communicator, false, wait)))
        return false;
    return !pair->stream.handle || drain(pair, wait);
}

/* Without a stream, the set-up has made nothing. */
static rondel_status destroy(void *arg)
{
    rondel_pair *pair = arg;
    const rondel_cuda_driver *driver = &pair->cuda->driver;
    bool entered;

    if (!pair->stream.handle)
        return RONDEL_OK;
    close_communicator(pair);
    drain(pair, true);
    entered = rondel__gpu_try_enter(&pair->cuda->gpu);
    driver->cuStreamDestroy(pair->stream.handle);
    pair->stream.handle = NULL;
    if (pair->words)
        driver->cuMemFree(pair->words);
    if (entered)
        rondel__gpu_leave(&pair->cuda->gpu);
    return RONDEL_OK;
}

bool rondel__pair_close(rondel_pair *pair, bool wait)
{
    rondel_worker *worker = &pair->worker;
    rondel_status status;

    rondel__turn_release(&pair->turn);
    if ((wait || worker->work != destroy) && !rondel__worker_stop(worker, wait))
        return false;
    if (wait)
        destroy(pair);
    else if (!rondel__worker_run(worker, destroy, pair, &status))
        return false;
    rondel__cuda_world(pair->cuda)->groups_and_pairs--;
    free(pair);
    return true;
}
