/* Fails each call of the driver and of NCCL in turn, on one rank of three, from
 * start-up to shutdown. That must end in right results, or in an error on all
 * ranks that names the call, and nothing may leak. The program prints the calls
 * that it has failed. With --list, it only prints all calls. */
#include "ops/cuda/driver/nccl_library.h"
#include "test/cuda/fixture.h"
#include "test/cuda/standin/control.h"

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DRIVER_NAME(call, suffix, parameters) #call,
#define NCCL_NAME(call, result, parameters) #call,

static const char *const calls[] = {
    RONDEL_DRIVER_CALLS(DRIVER_NAME) RONDEL_NCCL_CALLS(NCCL_NAME)
        RONDEL_NCCL_WINDOW_CALLS(NCCL_NAME) "ncclKernel",
    "memory"};

enum { RANKS = 3, TENSORS = 6 };

/* ---- The call "memory" is any allocation, which the linker wraps ---- */

static atomic_int allocations_left; /* until one fails; then 0 */

static bool is_refused(void)
{
    return allocations_left > 0 && --allocations_left == 0;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
void *__real_malloc(size_t bytes), *__wrap_malloc(size_t bytes);
void *__real_calloc(size_t count, size_t bytes),
    *__wrap_calloc(size_t count, size_t bytes);

void *__wrap_malloc(size_t bytes)
{
    return is_refused() ? NULL : __real_malloc(bytes);
}

void *__wrap_calloc(size_t count, size_t bytes)
{
    return is_refused() ? NULL : __real_calloc(count, bytes);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void arm(const char *call, unsigned nth)
{
    if (strcmp(call, "memory") == 0)
        allocations_left = (int)nth;
    else
        standin_inject(call, nth, CUDA_ERROR_UNKNOWN);
}

/* Returns whether the failure was injected. */
static bool disarm(const char *call)
{
    bool injected = strcmp(call, "memory") == 0
                        ? atomic_exchange(&allocations_left, 0) == 0
                        : standin_has_struck();

    standin_inject(NULL, 0, CUDA_SUCCESS);
    return injected;
}

/* ---- One run, from start-up to shutdown ---- */

/* The inputs are small integers. As float32 they are denormals, which add
 * alike. */
typedef struct scenario {
    fixture fixture;
    const char *call;
    CUdeviceptr inputs, outputs[TENSORS];
    rondel_status statuses[TENSORS];
    CUdeviceptr scaled[2];
    rondel_status scaled_status[2];
    CUstream stream;
    bool failed; /* in a call that all ranks make */
} scenario;

static bool on_any_rank(bool mine)
{
    int any = mine;

    fixture_barrier();
    MPI_Allreduce(MPI_IN_PLACE, &any, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    return any;
}

/* Only rank 0 asks for NCCL's id. */
static int faulty_rank_of(const char *call)
{
    return strcmp(call, "ncclGetUniqueId") == 0 ? 0 : 1;
}

/* If an allocator's memory is refused, the message does not name the call. */
static void check_status(scenario *s, rondel_status status)
{
    const char *message = rondel_last_error();
    char rank_text[16];

    snprintf(rank_text, sizeof rank_text, "rank %d", faulty_rank_of(s->call));
    if (status != RONDEL_OK && !s->failed)
        CHECK(strstr(message, rank_text) &&
                  (strstr(message, s->call) || strstr(message, "NCCL failed") ||
                   strstr(message, "could not allocate its output")),
              "after %s has failed, the message is: %s", s->call, message);
    s->failed |= status != RONDEL_OK;
}

static rondel_status provide(const rondel_output *output, void **memory,
                             void *arg)
{
    (void)output;
    *memory = (void *)(uintptr_t)((const scenario *)arg)->outputs[0];
    return RONDEL_OK;
}

/* Only rank 0 has rows, so the others must find their GPUs without a tensor. */
static rondel_status gather_rows(scenario *s)
{
    rondel_tensor tensor = fixture_tensor(s->inputs, 0);
    rondel_options options = fixture_options(NULL);

    tensor.shape = &(int64_t){s->fixture.rank == 0 ? TENSOR_WORDS : 0};
    options.allocator = provide;
    options.allocator_arg = s;
    return rondel_allgather(s->fixture.world, NULL, &tensor, 1, &options);
}

static rondel_status run_collective(scenario *s, int index)
{
    rondel_tensor tensor = fixture_tensor(s->inputs, s->outputs[index]);
    rondel_options options = fixture_options(NULL);
    rondel_group *world = s->fixture.world;

    if (index == 0)
        return gather_rows(s);
    if (index == 1)
        return rondel_broadcast(world, NULL, &tensor, 1, 0, &options);
    tensor.dtype = RONDEL_FLOAT32;
    if (index == 4)
        return rondel_reduce(world, NULL, &tensor, 1, RONDEL_SUM, 1, &options);
    return rondel_allreduce(world, NULL, &tensor, 1,
                            index == 2 ? RONDEL_MAX : RONDEL_SUM, &options);
}

static rondel_status send_to_next(scenario *s, int index)
{
    rondel_tensor tensor = fixture_tensor(s->inputs, s->outputs[index]);
    rondel_options options = fixture_options(NULL);
    rondel_request *receive;
    rondel_status status =
        rondel_receive_async(s->fixture.world, &tensor, RONDEL_ANY_RANK, 0,
                             NULL, &options, &receive);

    rondel_send(s->fixture.world, &tensor, (s->fixture.rank + 1) % RANKS, 0,
                &options);
    if (status == RONDEL_OK)
        status = rondel_wait(receive);
    rondel_release(receive);
    return status;
}

static void check_results(const scenario *s)
{
    uint32_t sum = fixture_sum(&s->fixture), rank = (uint32_t)s->fixture.rank;
    const uint32_t expected[TENSORS] = {
        1, 1, RANKS, sum, rank == 1 ? sum : 0, rank > 0 ? rank : RANKS};

    for (int i = 0; i < TENSORS; i++)
        if (s->statuses[i] == RONDEL_OK)
            CHECK_FILLED(s->outputs[i], expected[i]);
    for (int i = 0; i < 2; i++)
        if (s->scaled_status[i] == RONDEL_OK)
            CHECK(device_word(s->scaled[i]) == 2 * sum,
                  "a scaled sum is wrong");
}

/* ---- The calls that only the nccl path has ---- */

static void sum_in_order(scenario *s, bool scatters)
{
    rondel_tensor tensor = fixture_tensor(s->inputs, s->scaled[scatters]);
    rondel_options options = fixture_options(NULL);
    rondel_group *world = s->fixture.world;
    rondel_status status;

    tensor.dtype = RONDEL_FLOAT32;
    options.flags = RONDEL_ORDERED;
    options.prescale = 2;
    status = (scatters ? rondel_reduce_scatter : rondel_allreduce)(
        world, NULL, &tensor, 1, RONDEL_SUM, &options);
    check_status(s, status);
    s->scaled_status[scatters] = status;
}

/* The second window's first call deregisters the first. */
static void use_window(scenario *s)
{
    rondel_options options = fixture_options(NULL);
    rondel_window *window;
    rondel_tensor tensor;

    rondel_window_create(s->fixture.world, TENSOR_BYTES, &window);
    tensor = fixture_tensor(0, 0);
    tensor.input = tensor.output = rondel_window_memory(window);
    options.flags = RONDEL_ORDERED;
    if (!on_any_rank(!window))
        check_status(s, rondel_allreduce(s->fixture.world, NULL, &tensor, 1,
                                         RONDEL_SUM, &options));
    rondel_window_free(window);
}

/* A lone rank's captured call is a copy. Its failure concerns no other rank. */
static void capture_alone(scenario *s)
{
    rondel_tensor tensor = fixture_tensor(s->inputs, s->outputs[0]);
    rondel_options options = fixture_options(s->stream);
    rondel_request *request;
    rondel_group *alone;
    CUgraph graph;

    options.flags = RONDEL_ORDERED;
    CHECK_OK(
        rondel_group_create(s->fixture.engine, &s->fixture.rank, 1, &alone));
    CU(cuStreamBeginCapture(s->stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    CHECK_OK(rondel_allreduce_async(alone, NULL, &tensor, 1, RONDEL_SUM,
                                    &options, &request));
    CU(cuStreamEndCapture(s->stream, &graph));
    if (rondel_wait(request) != RONDEL_OK)
        CHECK_CONTAINS(rondel_last_error(), s->call);
    rondel_release(request);
    CU(cuGraphDestroy(graph));
}

/* This too concerns no other rank. */
static void use_scratch_memory(const scenario *s)
{
    void *memory;

    if (rondel_scratch_alloc(fixture_gpu(), TENSOR_BYTES, &memory) !=
            RONDEL_OK ||
        rondel_scratch_free(fixture_gpu(), memory, s->stream) != RONDEL_OK)
        CHECK_CONTAINS(rondel_last_error(), s->call);
    CU(cuStreamSynchronize(s->stream));
}

static void run_nccl_calls(scenario *s)
{
    for (int i = 0; i < 2; i++) {
        sum_in_order(s, i == 1);
        sum_in_order(s, i == 1); /* The repeat is launched early. */
        use_window(s);
    }
}

static void run_calls(scenario *s)
{
    for (int i = 0; i < TENSORS - 1; i++)
        check_status(s, s->statuses[i] = run_collective(s, i));
    s->statuses[TENSORS - 1] = send_to_next(s, TENSORS - 1);
    if (fixture_path_is("nccl"))
        run_nccl_calls(s);
    if (strcmp(s->call, "cuMemcpyDtoDAsync") == 0)
        capture_alone(s);
    if (strcmp(s->call, "cuMemAllocAsync") == 0 ||
        strcmp(s->call, "cuMemFreeAsync") == 0)
        use_scratch_memory(s);
    check_status(s, rondel_barrier(s->fixture.world, NULL));
}

/* If the faulty rank never joins the blocking communicator, nothing can end its
 * peers' attempts. They give those up, and take another path. */
static bool may_strand(const scenario *s)
{
    static const char *const before_joining[] = {
        "memory", "cuDevicePrimaryCtxRetain", "ncclCommInitRankConfig"};
    const char *path = rondel_gpu_path(s->fixture.world);
    bool found = false;

    for (size_t i = 0; i < COUNT_OF(before_joining); i++)
        found |= strcmp(s->call, before_joining[i]) == 0;
    return found && s->fixture.rank != faulty_rank_of(s->call) &&
           fixture_path_is("nccl") && path && strcmp(path, "nccl") != 0;
}

/* Returns false if the call was made fewer than `nth` times. */
static bool fail_once(const char *call, unsigned nth)
{
    scenario s = {.call = call,
                  .inputs = fixture_filled((uint32_t)fixture_rank() + 1)};
    bool timed = strcmp(call, "cuEventElapsedTime") == 0, injected;

    for (int i = 0; i < TENSORS; i++)
        s.outputs[i] = fixture_filled(0);
    for (int i = 0; i < 2; i++) {
        s.scaled[i] = fixture_filled(0);
        s.scaled_status[i] = RONDEL_PENDING;
    }
    s.stream = device_stream(CU_STREAM_NON_BLOCKING);
    suite_reset_clock();
    if (fixture_path_is("nccl"))
        setenv("RONDEL_GPU_ROUND_ONCE", "0", 1);
    fixture_start(&s.fixture, timed ? "RONDEL_TIMELINE" : NULL, "faults.json");
    s.fixture.path = NULL;
    if (s.fixture.rank == faulty_rank_of(call))
        arm(call, nth);
    run_calls(&s);
    s.fixture.may_strand = may_strand(&s);
    fixture_stop(&s.fixture);
    injected =
        on_any_rank(s.fixture.rank == faulty_rank_of(call) && disarm(call));
    CHECK(on_any_rank(s.failed) == s.failed && (injected || !s.failed),
          "call %u of %s: rank %d %s", nth, call, s.fixture.rank,
          s.failed ? "has failed for no reason"
                   : "has not failed with the rest");
    check_results(&s);
    for (int i = 0; i < TENSORS; i++)
        CU(cuMemFree(s.outputs[i]));
    for (int i = 0; i < 2; i++)
        CU(cuMemFree(s.scaled[i]));
    CU(cuMemFree(s.inputs));
    CU(cuStreamDestroy(s.stream));
    return injected;
}

/* The slow run fails each of the first calls, and then takes growing steps,
 * because some calls are polls that repeat without limit. */
static unsigned next_nth(const char *call, unsigned nth)
{
    return suite_is_slow() || strcmp(call, "memory") == 0
               ? nth + 1 + nth / 64 * (nth / 4)
               : 6 * nth;
}

static void each_call_fails_in_turn(void)
{
    const char *prefix = getenv("TEST_CALLS");

    REQUIRE(prefix != NULL);
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        unsigned nth = 1;

        if (strncmp(calls[i], prefix, strlen(prefix)) != 0)
            continue;
        while (nth < 2000 && fail_once(calls[i], nth))
            nth = next_nth(calls[i], nth);
        if (nth > 1 && fixture_rank() == 0)
            printf("\ninjected %s\n", calls[i]);
    }
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {TEST(each_call_fails_in_turn), {0}};

    if (argc < 2 || strcmp(argv[1], "--list") != 0)
        return fixture_main("driver faults", tests, argc, argv);
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        puts(calls[i]);
    return 0;
}
