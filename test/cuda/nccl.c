/* Tests how the nccl path uses NCCL, by the stand-in's counts. It needs four
 * ranks on two pretended hosts, and GPUs that run one NCCL kernel at a time. */
#include "core/util/util.h"
#include "test/cuda/fixture.h"
#include "test/cuda/standin/control.h"
#include "test/support/collective.h"

#include <math.h>
#include <stdlib.h>

enum { RANKS = 4, LARGE_BYTES = 1 << 20, LARGE_WORDS = LARGE_BYTES / 4 };

/* Two float16 and two bfloat16 values to a word. */
#define HALVES_OF_1 UINT32_C(0x3c003c00)
#define HALVES_OF_4 UINT32_C(0x44004400)
#define HALVES_OF_60000 UINT32_C(0x7b537b53)
#define BFLOATS_OF_1 UINT32_C(0x3f803f80)

static uint32_t bits_of(float value)
{
    return (union {
               float value;
               uint32_t bits;
           }){value}
        .bits;
}

typedef struct scenario {
    fixture fixture;
    CUdeviceptr input, output;
    rondel_options options;
} scenario;

static void begin(scenario *s, const char *round_once)
{
    s->input = device_allocate(LARGE_BYTES);
    s->output = device_allocate((size_t)RANKS * LARGE_BYTES);
    fixture_start(&s->fixture, "RONDEL_GPU_ROUND_ONCE", round_once);
    REQUIRE(s->fixture.size == RANKS);
    s->options = fixture_options(NULL);
    fixture_check_usable(&s->fixture);
}

static void end(scenario *s)
{
    fixture_stop(&s->fixture);
    CU(cuMemFree(s->input));
    CU(cuMemFree(s->output));
}

/* Makes one call on `bytes` filled with `word`, and returns the result's first
 * word. The counts are those of the call alone. */
static uint32_t run(scenario *s, collective kind, rondel_dtype dtype,
                    rondel_op op, size_t bytes, uint32_t word)
{
    int64_t count = (int64_t)(bytes / rondel_dtype_bytes(dtype));
    rondel_tensor tensor = fixture_tensor(s->input, s->output);

    tensor.dtype = dtype;
    tensor.shape = &count;
    device_fill(s->input, word, bytes / 4);
    fixture_reset_counts();
    CHECK_OK(collective_call(&(collective_arguments){kind, s->fixture.world,
                                                     NULL, &tensor, 1, op,
                                                     .options = &s->options},
                             NULL));
    CHECK_COUNT("bytes_to_host", 0);
    CHECK_COUNT("bytes_to_device", 0);
    CHECK_COUNT("host_waits", 0);
    return device_word(s->output);
}

static void check_direct(void)
{
    CHECK_COUNT("nccl_launches", 1);
    CHECK_COUNT("move_launches", 0);
    CHECK_COUNT("reduce_launches", 0);
}

static void a_large_tensor_is_one_launch_and_no_copy(void)
{
    scenario s;

    begin(&s, "0");
    for (collective kind = ALLREDUCE; kind < SHIFT; kind++) {
        uint32_t word;

        if (kind == BARRIER)
            continue;
        word = run(&s, kind, RONDEL_BFLOAT16, RONDEL_AVERAGE, LARGE_BYTES,
                   BFLOATS_OF_1);
        check_direct();
        CHECK(word == BFLOATS_OF_1 ||
                  (s.fixture.rank > 0 && (kind == REDUCE || kind == GATHER)),
              "%s gave %#x", collective_name(kind), word);
    }
    s.options.prescale = 0.5;
    s.options.postscale = 3;
    CU_ASSERT(run(&s, ALLREDUCE, RONDEL_FLOAT32, RONDEL_AVERAGE, LARGE_BYTES,
                  bits_of(2)) == bits_of(3));
    check_direct();
    end(&s);
}

static void small_tensors_share_one_launch_on_a_window(void)
{
    enum { TENSORS = 50 };
    rondel_tensor tensors[TENSORS];
    scenario s;

    begin(&s, "0");
    device_fill(s.input, HALVES_OF_1, LARGE_WORDS);
    for (int i = 0; i < TENSORS; i++) {
        tensors[i] = fixture_tensor(s.input + (size_t)i * TENSOR_BYTES,
                                    s.output + (size_t)i * TENSOR_BYTES);
        tensors[i].dtype = RONDEL_FLOAT16;
    }
    fixture_reset_counts();
    CHECK_OK(rondel_allreduce(s.fixture.world, NULL, tensors, TENSORS,
                              RONDEL_SUM, &s.options));
    CHECK_COUNT("nccl_launches", 1);
    CHECK_COUNT("nccl_window_calls", 1);
    CU_ASSERT(device_word(s.output + (TENSORS - 1) * TENSOR_BYTES) ==
              HALVES_OF_4);
    end(&s);
}

static void a_float16_average_does_not_overflow(void)
{
    scenario s;

    begin(&s, "0");
    for (size_t bytes = 64; bytes <= LARGE_BYTES; bytes *= LARGE_BYTES / 64) {
        for (collective kind = ALLREDUCE; kind <= REDUCE_SCATTER;
             kind += REDUCE_SCATTER) {
            uint32_t word = run(&s, kind, RONDEL_FLOAT16, RONDEL_AVERAGE, bytes,
                                HALVES_OF_60000);

            /* The roundings on the way may cost one unit in the last place. */
            CHECK(abs((int)(word >> 16) - (int)(HALVES_OF_60000 >> 16)) <= 1,
                  "%s of %zu bytes gave %#x", collective_name(kind), bytes,
                  word);
        }
    }
    end(&s);
}

static void compression_takes_one_pass_each_way(void)
{
    scenario s;

    begin(&s, "0");
    s.options.postscale = 2;
    for (int wire = RONDEL_COMPRESS_FLOAT16; wire <= RONDEL_COMPRESS_BFLOAT16;
         wire++) {
        s.options.compression = (rondel_compression)wire;
        CU_ASSERT(run(&s, ALLREDUCE, RONDEL_FLOAT32, RONDEL_AVERAGE,
                      LARGE_BYTES, bits_of(32768)) == bits_of(65536));
        CHECK_COUNT("move_launches", 2);
        CHECK_COUNT("reduce_launches", 0);
        CHECK_COUNT("nccl_launches", 1);
    }
    end(&s);
}

static void a_maximum_keeps_nan(void)
{
    union {
        uint32_t bits;
        float value;
    } result;
    scenario s;

    begin(&s, "0");
    result.bits = run(&s, ALLREDUCE, RONDEL_FLOAT32, RONDEL_MAX, LARGE_BYTES,
                      bits_of(s.fixture.rank == 1 ? NAN : 1));
    CHECK(isnan(result.value), "the maximum is %g", result.value);
    end(&s);
}

static uint64_t bytes_between_hosts(const char *round_once)
{
    int64_t bytes;
    rondel_tensor total =
        rondel_tensor_of(&bytes, &bytes, RONDEL_INT64, 0, NULL);
    scenario s;

    begin(&s, round_once);
    CU_ASSERT(run(&s, REDUCE_SCATTER, RONDEL_FLOAT16, RONDEL_SUM, LARGE_BYTES,
                  HALVES_OF_1) == HALVES_OF_4);
    bytes = (int64_t)standin_count("nccl_bytes_between_hosts");
    CHECK_OK(
        rondel_allreduce(s.fixture.world, NULL, &total, 1, RONDEL_SUM, NULL));
    end(&s);
    return (uint64_t)bytes;
}

/* In a ring two ranks send three quarters each. With sends, all four send half.
 */
static void a_reduce_scatter_sends_what_a_ring_sends(void)
{
    CU_ASSERT(bytes_between_hosts("0") == 2 * LARGE_BYTES * 3 / 4);
    CU_ASSERT(bytes_between_hosts("1") == 4 * LARGE_BYTES / 2);
}

static rondel_status provide(const rondel_output *output, void **memory,
                             void *arg)
{
    (void)output;
    *memory = (void *)(uintptr_t)((const scenario *)arg)->output;
    return RONDEL_OK;
}

/* The gate is behind the call, so a second event on the stream would hold it.
 */
static void a_ragged_gather_stays_on_the_device(void)
{
    CUstream stream = device_stream(CU_STREAM_NON_BLOCKING);
    rondel_request *request = NULL;
    rondel_tensor tensor;
    gate held;
    scenario s;

    begin(&s, "0");
    tensor = fixture_tensor(s.input, 0);
    tensor.shape = &(int64_t){s.fixture.rank};
    device_fill(s.input, (uint32_t)s.fixture.rank, RANKS);
    s.options.stream = stream;
    s.options.allocator = provide;
    s.options.allocator_arg = &s;
    s.options.flags = RONDEL_OUTPUTS_READY;
    fixture_reset_counts();
    for (int turn = 0; turn < RANKS; turn++) {
        if (turn == s.fixture.rank) {
            CHECK_OK(rondel_allgather_async(s.fixture.world, NULL, &tensor, 1,
                                            &s.options, &request));
            gate_close(&held, stream);
        }
        fixture_barrier();
    }
    CHECK_OK(rondel_wait(request));
    rondel_release(request);
    check_direct();
    CHECK_COUNT("bytes_to_host", 0);
    gate_open(&held);
    CU_ASSERT(device_word(s.output + 4) == 2 &&
              device_word(s.output + 20) == 3);
    end(&s);
    CU(cuStreamDestroy(stream));
}

/* ---- Groups ---- */

/* Each rank is in the world and in three of the four groups of three ranks. It
 * submits to them in an order of its own. */
static void groups_launch_in_one_order_on_all_ranks(void)
{
    rondel_group *groups[RANKS];
    CUdeviceptr data[RANKS];
    scenario s;

    begin(&s, "0");
    for (int out = 0; out < RANKS; out++) {
        int ranks[] = {(out + 1) % RANKS, (out + 2) % RANKS, (out + 3) % RANKS};

        groups[out] = s.fixture.world;
        if (out != s.fixture.rank)
            CHECK_OK(
                rondel_group_create(s.fixture.engine, ranks, 3, &groups[out]));
        data[out] = fixture_filled(0);
    }
    device_fill(s.input, 1, TENSOR_WORDS);
    for (int step = 0; step < 25; step++) {
        rondel_request *requests[RANKS];

        for (int i = 0; i < RANKS; i++) {
            int at = (i + step * s.fixture.rank) % RANKS;
            rondel_tensor tensor = fixture_tensor(s.input, data[at]);

            CHECK_OK(rondel_allreduce_async(groups[at], "x", &tensor, 1,
                                            RONDEL_SUM, &s.options,
                                            &requests[at]));
        }
        for (int i = 0; i < RANKS; i++) {
            CHECK_OK(rondel_wait(requests[i]));
            rondel_release(requests[i]);
        }
    }
    for (int i = 0; i < RANKS; i++) {
        CHECK_CONTAINS(rondel_gpu_path(groups[i]), "nccl");
        CHECK_FILLED(data[i], (uint32_t)rondel_size(groups[i]));
        CU(cuMemFree(data[i]));
    }
    end(&s);
}

/* Rank 0 launches early in the world, and then calls in a group. Rank 1 makes
 * the same calls, but cannot launch early. The world's other ranks come late.
 */
static void a_group_cannot_overtake_an_early_launch(void)
{
    rondel_request *requests[3] = {0};
    rondel_group *pair = NULL;
    rondel_tensor tensors[3];
    rondel_options ordered = fixture_options(NULL);
    scenario s;

    begin(&s, "0");
    ordered.flags = RONDEL_ORDERED;
    device_fill(s.input, 1, TENSOR_WORDS);
    for (size_t i = 0; i < 3; i++)
        tensors[i] = fixture_tensor(s.input, s.output + i * TENSOR_BYTES);
    CHECK_OK(rondel_allreduce(s.fixture.world, NULL, tensors, 1, RONDEL_SUM,
                              &ordered));
    if (s.fixture.rank < 2) {
        CHECK_OK(
            rondel_group_create(s.fixture.engine, (int[]){0, 1}, 2, &pair));
        CHECK_OK(
            rondel_allreduce(pair, NULL, tensors, 1, RONDEL_SUM, &s.options));
        if (s.fixture.rank ==
            1) /* A pending receive rules early launches out. */
            CHECK_OK(rondel_receive_async(pair, &tensors[2], 1, 0, NULL,
                                          &s.options, &requests[2]));
        CHECK_OK(rondel_allreduce_async(s.fixture.world, NULL, tensors, 1,
                                        RONDEL_SUM, &ordered, requests));
        CHECK_OK(rondel_allreduce_async(pair, NULL, &tensors[1], 1, RONDEL_SUM,
                                        &s.options, &requests[1]));
        CHECK_STATUS(rondel_wait_queued(requests[1], 100 * RONDEL_MS),
                     RONDEL_PENDING);
    }
    fixture_barrier();
    if (!pair)
        CHECK_OK(rondel_allreduce_async(s.fixture.world, NULL, tensors, 1,
                                        RONDEL_SUM, &ordered, requests));
    if (requests[2])
        CHECK_OK(rondel_send(pair, &tensors[2], 1, 0, &s.options));
    for (int i = 0; i < 3 && requests[i]; i++) {
        CHECK_OK(rondel_wait(requests[i]));
        rondel_release(requests[i]);
    }
    CHECK_FILLED(s.output, RANKS);
    end(&s);
}

/* ---- Windows ---- */

static rondel_status sum_in_window(const scenario *s, rondel_window *window,
                                   size_t offset)
{
    CUdeviceptr data = (uintptr_t)rondel_window_memory(window) + offset;
    rondel_tensor tensor = fixture_tensor(data, data);
    rondel_status status;

    tensor.shape = &(int64_t){LARGE_WORDS};
    device_fill(data, 1, LARGE_WORDS);
    fixture_reset_counts();
    status = rondel_allreduce(s->fixture.world, NULL, &tensor, 1, RONDEL_SUM,
                              &s->options);
    if (status == RONDEL_OK) {
        check_direct();
        CHECK_COUNT("nccl_window_calls", 1);
        CHECK_FILLED(data, RANKS);
    }
    return status;
}

static rondel_window *used_window(const scenario *s)
{
    rondel_window *window;

    CHECK_OK(
        rondel_window_create(s->fixture.world, 2 * LARGE_BYTES + 1, &window));
    CHECK_OK(sum_in_window(s, window, 256));
    return window;
}

static void a_window_is_registered_and_outlives_the_engine(void)
{
    rondel_window *window, *unused;
    rondel_tensor tensor;
    scenario s;

    begin(&s, "0");
    window = used_window(&s);
    CHECK_STATUS(sum_in_window(&s, window, s.fixture.rank == 2 ? 512 : 0),
                 RONDEL_ERR_MISMATCH);
    CHECK_CONTAINS(rondel_last_error(), "where in windows");
    tensor = fixture_tensor(
        s.input, s.fixture.rank == 2 ? (uintptr_t)rondel_window_memory(window)
                                     : s.output);
    CHECK_STATUS(
        rondel_broadcast(s.fixture.world, NULL, &tensor, 1, 0, &s.options),
        RONDEL_ERR_MISMATCH);
    s.options.flags = RONDEL_ORDERED;
    CHECK_OK(sum_in_window(&s, window, 0));
    CHECK_STATUS(rondel_window_create(s.fixture.world, 0, &unused),
                 RONDEL_ERR_INVALID);
    CHECK_OK(rondel_window_create(s.fixture.world, 1, &unused));
    rondel_window_free(unused);
    s.fixture.live_objects += 2; /* its memory and its context */
    end(&s);
    CHECK_FILLED((uintptr_t)rondel_window_memory(window), RANKS);
    rondel_window_free(window);
}

/* Rank 0 keeps each window one step longer than the others. */
static void freed_windows_are_returned(void)
{
    rondel_window *kept = NULL;
    int objects = 0;
    scenario s;

    begin(&s, "0");
    for (int step = 0; step < 6; step++) {
        rondel_window *window = used_window(&s);

        rondel_window_free(s.fixture.rank == 0 ? kept : window);
        kept = s.fixture.rank == 0 ? window : NULL;
        /* Each of the first rounds adds an event. */
        CHECK(step < 3 || standin_live_objects() == objects + 1,
              "step %d has added %d objects", step,
              standin_live_objects() - objects);
        objects = standin_live_objects();
    }
    rondel_window_free(kept);
    end(&s);
}

static void an_nccl_without_windows_still_works(void)
{
    rondel_window *window;
    scenario s;

    if (fixture_rank() == 1)
        setenv("STANDIN_NCCL_WINDOWS", "0", 1);
    begin(&s, "0");
    CHECK_STATUS(rondel_window_create(s.fixture.world, 1, &window),
                 RONDEL_ERR_UNSUPPORTED);
    CU_ASSERT(run(&s, ALLREDUCE, RONDEL_INT32, RONDEL_SUM, 64, 1) == RANKS);
    CHECK_COUNT("nccl_window_calls", 0);
    end(&s);
    unsetenv("STANDIN_NCCL_WINDOWS");
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(a_large_tensor_is_one_launch_and_no_copy),
        TEST(small_tensors_share_one_launch_on_a_window),
        TEST(a_float16_average_does_not_overflow),
        TEST(compression_takes_one_pass_each_way),
        TEST(a_maximum_keeps_nan),
        TEST(a_reduce_scatter_sends_what_a_ring_sends),
        TEST(a_ragged_gather_stays_on_the_device),
        TEST(groups_launch_in_one_order_on_all_ranks),
        TEST(a_group_cannot_overtake_an_early_launch),
        TEST(a_window_is_registered_and_outlives_the_engine),
        TEST(freed_windows_are_returned),
        TEST(an_nccl_without_windows_still_works),
        {0}};

    return fixture_main("the use of NCCL", tests, argc, argv);
}
