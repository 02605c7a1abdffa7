/*
 * Failures beneath the engine. The linker routes the engine's
 * allocations here, and MPI's profiling interface does the same for its sends.
 */
#include "core/exit/exit_order.h"
#include "core/rondel.h"
#include "core/transport/comm.h"
#include "core/util/status.h"
#include "test/faults/other_calls.h"
#include "test/support/collective.h"
#include "test/support/suite.h"
#include "test/support/wait.h"

#include <errno.h>
#include <mpi.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum { VICTIM = 1, LARGE = 1 << 20, LARGEST_FRAME = 32 << 10, MAX_CHUNKS = 32 };

static int rank, size;
static atomic_int allocations_left; /* the one that reaches 0 fails */
static atomic_int live_blocks;
static atomic_int large_sends_left; /* the one that reaches 0 fails */

/* NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */
#define WRAP(function, parameters, arguments, is_new)                          \
    void *__real_##function parameters;                                        \
    void *__wrap_##function parameters;                                        \
    void *__wrap_##function parameters                                         \
    {                                                                          \
        if (atomic_fetch_sub(&allocations_left, 1) == 1)                       \
            return NULL;                                                       \
        live_blocks += (is_new);                                               \
        return __real_##function arguments;                                    \
    }

WRAP(malloc, (size_t bytes), (bytes), 1)
WRAP(calloc, (size_t count, size_t bytes), (count, bytes), 1)
WRAP(realloc, (void *block, size_t bytes), (block, bytes), !block)
WRAP(strdup, (const char *text), (text), 1)
WRAP(strndup, (const char *text, size_t most), (text, most), 1)

/* The buffers that MPI sees. A broken batch gives them up on purpose. */
static void *_Atomic chunks[MAX_CHUNKS];

/* The place of a block in `chunks`, or NULL. */
static void *_Atomic *find_chunk(const void *block)
{
    for (int i = 0; i < MAX_CHUNKS; i++)
        if (chunks[i] == block)
            return &chunks[i];
    return NULL;
}

/* Returns how many there were. */
static int forget_chunks(void)
{
    int count = 0;

    for (int i = 0; i < MAX_CHUNKS; i++)
        count += atomic_exchange(&chunks[i], NULL) != NULL;
    return count;
}

void *__real_aligned_alloc(size_t unit, size_t bytes);
void *__wrap_aligned_alloc(size_t unit, size_t bytes);
void *__wrap_aligned_alloc(size_t unit, size_t bytes)
{
    static atomic_uint next;
    void *block;

    if (atomic_fetch_sub(&allocations_left, 1) == 1)
        return NULL;
    block = __real_aligned_alloc(unit, bytes);
    chunks[next++ % MAX_CHUNKS] = block;
    return block;
}

void __real_free(void *block);
void __wrap_free(void *block);
void __wrap_free(void *block)
{
    if (block && find_chunk(block))
        *find_chunk(block) = NULL;
    else
        live_blocks -= block != NULL;
    __real_free(block);
}

rondel_status __real_rondel__comm_send(rondel_comm *comm, int peer, int tag,
                                       const void *data, size_t bytes,
                                       rondel_comm_request *request);
__typeof__(__real_rondel__comm_send) __wrap_rondel__comm_send;

rondel_status __wrap_rondel__comm_send(rondel_comm *comm, int peer, int tag,
                                       const void *data, size_t bytes,
                                       rondel_comm_request *request)
{
    if (bytes <= LARGEST_FRAME || atomic_fetch_sub(&large_sends_left, 1) != 1)
        return __real_rondel__comm_send(comm, peer, tag, data, bytes, request);
    *request = (rondel_comm_request){0};
    return rondel__fail(RONDEL_ERR_TRANSPORT, "a send failed");
}
/* NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */

static int on_any_rank(int flag)
{
    MPI_Allreduce(MPI_IN_PLACE, &flag, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    return flag;
}

/* A sum of two tensors that is either right or an error. */
static rondel_status sum_list(rondel_engine *engine, const char *name)
{
    int32_t values[2] = {rank, 10};
    rondel_tensor list[2] = {
        rondel_tensor_of(&values[0], &values[0], RONDEL_INT32, 0, NULL),
        rondel_tensor_of(&values[1], &values[1], RONDEL_INT32, 0, NULL)};
    rondel_status status =
        rondel_allreduce(rondel_world(engine), name, list, 2, RONDEL_SUM, NULL);

    if (status == RONDEL_OK)
        CHECK(values[0] == size * (size - 1) / 2 && values[1] == 10 * size,
              "wrong sums");
    return status;
}

static rondel_status disagree(rondel_engine *engine)
{
    return rondel_broadcast(rondel_world(engine), "root", NULL, 0, rank, NULL);
}

/* Returns whether a call failed and the engine stayed usable. */
static bool run_allreduces(int nth_allocation)
{
    rondel_engine *engine;
    rondel_status statuses[5];
    bool refused = false;

    allocations_left = rank == VICTIM ? nth_allocation : 0;
    statuses[0] = rondel_init(&engine);
    if (statuses[0] != RONDEL_OK) {
        CHECK_STATUS(statuses[0], RONDEL_ERR_NOMEM);
        CHECK_CONTAINS(rondel_last_error(), "rank 1: out of memory");
        return false;
    }
    statuses[1] = sum_list(engine, "first");
    statuses[2] = sum_list(engine, NULL);
    statuses[3] = disagree(engine);
    statuses[4] = sum_list(engine, "last");
    CHECK_OK(rondel_shutdown(engine));

    CHECK(statuses[4] != RONDEL_OK || rank != VICTIM || allocations_left <= 0 ||
              forget_chunks() == 0,
          "a sound engine kept its buffers");
    CHECK(statuses[3] != RONDEL_OK, "a mismatch succeeded");
    for (int i = 1; i < 5; i++) {
        CHECK(statuses[i] == RONDEL_ERR_NOMEM ||
                  statuses[i] == (i == 3 ? RONDEL_ERR_MISMATCH : RONDEL_OK),
              "call %d after allocation %d failed: %s", i, nth_allocation,
              rondel_status_string(statuses[i]));
        refused |= statuses[i] == RONDEL_ERR_NOMEM && statuses[4] == RONDEL_OK;
    }
    return refused;
}

static bool run_other_calls(int nth_allocation)
{
    rondel_engine *engine;
    bool refused;

    allocations_left = 0;
    REQUIRE(rondel_init(&engine) == RONDEL_OK);
    allocations_left = rank == VICTIM ? nth_allocation : 0;
    refused = make_other_calls(engine, nth_allocation);
    CHECK_OK(rondel_shutdown(engine));
    return refused;
}

/* A trace and a flight record are either whole or an error. Ranks that have
 * gone on to set the timeline up hear of the victim's failure only by its
 * silence. */
static bool run_records(int nth_allocation)
{
    const char *folder = getenv("RONDEL_DUMP_DIR");
    rondel_status statuses[4] = {0};
    rondel_engine *engine;
    char path[512];
    bool refused = false;

    REQUIRE(folder && (mkdir(folder, 0700) == 0 || errno == EEXIST));
    snprintf(path, sizeof path, "%s/trace.json", folder);
    allocations_left = 0;
    REQUIRE(rondel_init(&engine) == RONDEL_OK);
    allocations_left = rank == VICTIM ? nth_allocation : 0;
    statuses[0] = rondel_timeline_start(engine, path);
    statuses[1] = sum_list(engine, "traced");
    statuses[2] = rondel_dump(engine, "/dev/null");
    if (statuses[0] == RONDEL_OK)
        statuses[3] = rondel_timeline_stop(engine);
    for (int i = 0; i < 4; i++) {
        CHECK(statuses[i] == RONDEL_OK || statuses[i] == RONDEL_ERR_NOMEM ||
                  (statuses[i] == RONDEL_ERR_TIMEOUT && rank != VICTIM),
              "call %d after allocation %d failed: %s", i, nth_allocation,
              rondel_status_string(statuses[i]));
        refused |= statuses[i] != RONDEL_OK && statuses[3] == RONDEL_OK;
    }
    /* The abort's own record may be what fails. */
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK_OK(rondel_abort(engine, "for the record"));
    CHECK_OK(rondel_shutdown(engine));
    return refused;
}

/* The last engine's connections would otherwise stay for the exit. */
static int count_live_blocks(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
    rondel__exit_order_close();
    return live_blocks;
}

static void fail_each_allocation(bool (*run_once)(int nth_allocation))
{
    int refusals = 0;
    int nth = 0;
    int live;

    setenv("RONDEL_LOG", "error", 1);
    do {
        suite_reset_clock();
        live = count_live_blocks();
        forget_chunks();
        refusals += run_once(++nth);
        CHECK(count_live_blocks() == live || rank != VICTIM,
              "%d blocks leaked when allocation %d failed", live_blocks - live,
              nth);
    } while (!on_any_rank(allocations_left > 0));
    allocations_left = 0;
    CHECK(nth > 10 && refusals > 2, "%d allocations, %d refusals", nth,
          refusals);
    unsetenv("RONDEL_LOG");
}

static void each_allocation_may_fail(void)
{
    fail_each_allocation(run_allreduces);
}

static void each_allocation_of_other_calls_may_fail(void)
{
    fail_each_allocation(run_other_calls);
}

static void each_allocation_of_a_record_may_fail(void)
{
    setenv("RONDEL_SHUTDOWN_SECONDS", "4", 1);
    fail_each_allocation(run_records);
    unsetenv("RONDEL_SHUTDOWN_SECONDS");
}

static rondel_engine *start_without_room(void)
{
    struct rlimit before;
    rondel_engine *engine;

    REQUIRE(getrlimit(RLIMIT_FSIZE, &before) == 0);
    if (rank == VICTIM)
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){65536, before.rlim_max});
    REQUIRE(rondel_init(&engine) == RONDEL_OK);
    setrlimit(RLIMIT_FSIZE, &before);
    return engine;
}

static void without_a_segment_all_goes_in_messages(void)
{
    rondel_engine *engine = start_without_room();

    CHECK_CONTAINS(rondel_describe(engine), "point-to-point");
    CHECK_OK(sum_list(engine, "sum"));
    CHECK_OK(rondel_shutdown(engine));
}

/* Ranks 0 and 2 share a segment, and ranks 1 and 3 cannot. */
static void one_host_may_lack_a_segment(void)
{
    static int32_t values[LARGE];
    int64_t count = LARGE;
    rondel_tensor tensor =
        rondel_tensor_of(values, values, RONDEL_INT32, 1, &count);
    rondel_engine *engine;

    setenv("RONDEL_HOST_ID", rank % 2 ? "odd" : "even", 1);
    engine = start_without_room();
    unsetenv("RONDEL_HOST_ID");
    CHECK((strstr(rondel_describe(engine), "shared memory") == NULL) ==
              rank % 2,
          "%s", rondel_describe(engine));
    for (int root = 0; root < size; root++) {
        values[0] = values[LARGE - 1] = rank + 1;
        CHECK_OK(rondel_broadcast(rondel_world(engine), NULL, &tensor, 1, root,
                                  NULL));
        CHECK_OK(rondel_allreduce(rondel_world(engine), NULL, &tensor, 1,
                                  RONDEL_SUM, NULL));
        CHECK(values[0] == size * (root + 1) && values[LARGE - 1] == values[0],
              "wrong sums");
    }
    CHECK_OK(rondel_shutdown(engine));
}

static void a_failed_send_breaks_the_group_on_all_ranks(void)
{
    static float values[4 * LARGE];
    int64_t count = 4 * (int64_t)LARGE;
    rondel_tensor tensor =
        rondel_tensor_of(values, values, RONDEL_FLOAT32, 1, &count);
    rondel_engine *engine;

    REQUIRE(rondel_init(&engine) == RONDEL_OK);
    large_sends_left = rank == VICTIM ? 9 : 0;
    CHECK_STATUS(rondel_allreduce(rondel_world(engine), "large", &tensor, 1,
                                  RONDEL_SUM, NULL),
                 RONDEL_ERR_TRANSPORT);
    CHECK_CONTAINS(rondel_last_error(),
                   "\"large\": rank 1 failed: a send failed");
    CHECK_STATUS(sum_list(engine, "next"), RONDEL_ERR_TRANSPORT);
    CHECK_OK(rondel_shutdown(engine));

    /* What the broken batch left behind must not reach a new engine. */
    REQUIRE(rondel_init(&engine) == RONDEL_OK);
    CHECK_OK(sum_list(engine, "again"));
    CHECK_OK(rondel_shutdown(engine));
}

/* The victim must send, so it is the root only of a scatter. */
static rondel_status move_large_tensor(rondel_engine *engine, collective kind)
{
    enum { ROWS = 12, MAX_RANKS = 4 };
    static char input[ROWS][LARGE], output[MAX_RANKS * ROWS][LARGE];
    const int64_t shape[] = {ROWS, LARGE};
    rondel_tensor tensor =
        rondel_tensor_of(input, output, RONDEL_INT8, 2, shape);
    rondel_group *world = rondel_world(engine);
    collective_arguments arguments = {.kind = kind,
                                      .group = world,
                                      .tensors = &tensor,
                                      .count = 1,
                                      .op = RONDEL_SUM,
                                      .root = kind == SCATTER ? VICTIM : 0};

    REQUIRE(size <= MAX_RANKS);
    if (kind != SHIFT)
        return collective_call(&arguments, NULL);
    if (rank == VICTIM)
        return rondel_send(world, &tensor, 0, 0, NULL);
    return rank == 0 ? rondel_receive(world, &tensor, VICTIM, 0, NULL, NULL)
                     : RONDEL_OK;
}

/* A rank whose part does not depend on the victim may finish first. */
static void a_failed_send_breaks_the_other_calls_too(void)
{
    for (collective kind = REDUCE; kind < COLLECTIVES; kind++) {
        rondel_engine *engine;
        rondel_status status;

        REQUIRE(rondel_init(&engine) == RONDEL_OK);
        large_sends_left = rank == VICTIM ? 2 : 0;
        status = move_large_tensor(engine, kind);
        CHECK(status == RONDEL_ERR_TRANSPORT ||
                  (status == RONDEL_OK && rank > VICTIM),
              "%s gave \"%s\" on rank %d", collective_name(kind),
              rondel_status_string(status), rank);
        CHECK_STATUS(sum_list(engine, "next"), RONDEL_ERR_TRANSPORT);
        CHECK_CONTAINS(rondel_last_error(), "rank 1 failed");
        CHECK_OK(rondel_shutdown(engine));
    }
}

static void a_frozen_peer_does_not_hang_a_shutdown(void)
{
    int victim = getpid();
    rondel_engine *engine;

    setenv("RONDEL_SHUTDOWN_SECONDS", "1", 1);
    REQUIRE(rondel_init(&engine) == RONDEL_OK);
    unsetenv("RONDEL_SHUTDOWN_SECONDS");
    MPI_Bcast(&victim, 1, MPI_INT, VICTIM, MPI_COMM_WORLD);
    if (rank == 0) {
        kill(victim, SIGSTOP);
        await_stopped(victim);
        CHECK_STATUS(rondel_shutdown(engine), RONDEL_ERR_TIMEOUT);
        CHECK_CONTAINS(rondel_last_error(), "RONDEL_SHUTDOWN_SECONDS");
        kill(victim, SIGCONT);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank != 0)
        rondel_shutdown(engine);
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(each_allocation_may_fail),
        TEST(each_allocation_of_other_calls_may_fail),
        TEST(each_allocation_of_a_record_may_fail),
        TEST(without_a_segment_all_goes_in_messages),
        TEST(one_host_may_lack_a_segment),
        TEST(a_failed_send_breaks_the_group_on_all_ranks),
        TEST(a_failed_send_breaks_the_other_calls_too),
        TEST(a_frozen_peer_does_not_hang_a_shutdown),
        {0}};
    int level;
    int result;

    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    result = suite_run("faults", tests, argc, argv, rank != 0);
    MPI_Finalize();
    return result;
}
