/* Tests that need the stand-in: kernels that stall, and driver calls that fail
 * or do nothing meanwhile. They need three ranks or more. */
#include "core/util/util.h"
#include "test/cuda/fixture.h"
#include "test/cuda/standin/control.h"

#include <unistd.h>

#define ONE UINT32_C(0x3f800000) /* as a float32 */
#define TWO UINT32_C(0x40000000)

enum { FAULTY_RANK = 1 };

typedef struct scenario {
    fixture fixture;
    CUdeviceptr data;
    rondel_tensor tensor;
    rondel_options options;
} scenario;

static void begin(scenario *s, const char *buffer_bytes)
{
    fixture_start(&s->fixture, "RONDEL_GPU_BUFFER_BYTES", buffer_bytes);
    s->data = fixture_filled(ONE);
    s->tensor = fixture_tensor(s->data, s->data);
    s->options = fixture_options(NULL);
}

/* The call will double the tensor, with kernels that no other call uses. */
static void begin_compressed(scenario *s, const char *buffer_bytes)
{
    begin(s, buffer_bytes);
    fixture_check_usable(&s->fixture);
    s->tensor.dtype = RONDEL_FLOAT32;
    s->options.compression = RONDEL_COMPRESS_FLOAT16;
    s->options.postscale = 2;
}

static rondel_request *submit(scenario *s)
{
    rondel_request *request;

    REQUIRE(rondel_allreduce_async(s->fixture.world, "x", &s->tensor, 1,
                                   RONDEL_MAX, &s->options,
                                   &request) == RONDEL_OK);
    return request;
}

static void inject(const char *call, unsigned nth, CUresult result)
{
    if (fixture_rank() == FAULTY_RANK)
        standin_inject(call, nth, result);
}

static void expect(rondel_request *request, rondel_status status,
                   const char *cause)
{
    CHECK_STATUS(rondel_wait(request), status);
    CHECK_CONTAINS(rondel_request_error(request), cause);
    rondel_release(request);
}

static void end(scenario *s)
{
    inject(NULL, 0, CUDA_SUCCESS);
    CU(cuMemFree(s->data));
    fixture_stop(&s->fixture);
}

/* ---- The tests can fail ---- */

/* When the driver ignores its first wait, the engine runs past a closed gate.
 * So the tests of stream order would fail if the engine did not wait. */
static void a_missing_stream_wait_is_caught(void)
{
    CUstream stream = device_stream(CU_STREAM_NON_BLOCKING);
    gate held;
    scenario s;

    begin(&s, "64K");
    s.options.stream = stream;
    fixture_check_usable(&s.fixture);
    inject("cuStreamWaitEvent", 1, CUDA_SUCCESS);
    if (s.fixture.rank == FAULTY_RANK) {
        gate_close(&held, stream);
        CU(cuMemsetD32Async(s.data, TWO, TENSOR_WORDS, stream));
    }
    expect(submit(&s), RONDEL_OK, "");
    CHECK_FILLED(s.data, ONE); /* where the maximum should be TWO */
    gate_open(&held);
    end(&s);
    CU(cuStreamDestroy(stream));
}

/* ---- Kernels that stall -------------------------------------------------- */

/* The faulty rank has a kernel queued, and then its next driver call fails. */
static void a_failed_call_ends_only_after_its_kernels(void)
{
    rondel_request *request;
    scenario s;

    begin_compressed(&s, "64K");
    standin_hold("rondel_narrow_float16", s.fixture.rank == FAULTY_RANK);
    inject("cuEventQuery", 1, CUDA_ERROR_UNKNOWN);
    request = submit(&s);
    if (s.fixture.rank == FAULTY_RANK)
        fixture_check_abort_stalls(request);
    standin_hold("rondel_narrow_float16", false);
    /* That kernel was all that the peers lacked, so one of them may finish
     * before it hears of the failure. */
    if (rondel_wait(request) == RONDEL_OK &&
        CHECK(s.fixture.rank != FAULTY_RANK, "the call survived"))
        CHECK_FILLED(s.data, TWO);
    rondel_release(request);
    end(&s);
}

/* Here it is the faulty rank's peers whose kernels are still queued. Meanwhile
 * they can use another group, even though NCCL's abort waits too. */
static void a_cancelled_call_ends_only_after_its_kernels(void)
{
    unsigned launches = standin_launches("rondel_narrow_float16");
    rondel_group *others = NULL;
    rondel_request *request;
    scenario s;

    begin_compressed(&s, "64K");
    if (s.fixture.rank != FAULTY_RANK)
        CHECK_OK(
            rondel_group_create(s.fixture.engine, (int[]){0, 2}, 2, &others));
    standin_hold("rondel_narrow_float16", true);
    request = submit(&s);
    while (standin_launches("rondel_narrow_float16") == launches)
        usleep(200);
    fixture_barrier();
    if (s.fixture.rank == FAULTY_RANK) {
        standin_inject("cuEventQuery", 1, CUDA_ERROR_UNKNOWN);
        standin_hold("rondel_narrow_float16", false);
        while (!standin_has_struck())
            rondel_wait_for(request, RONDEL_MS);
    }
    fixture_barrier();
    if (others) {
        fixture_check_abort_stalls(request);
        CHECK_OK(rondel_barrier(others, NULL));
    }
    standin_hold("rondel_narrow_float16", false);
    CHECK(rondel_wait(request) < 0, "the call survived");
    rondel_release(request);
    end(&s);
}

/* The next two batches are packed while the first one's unpacking is held. */
static void successive_batches_overlap(void)
{
    static const rondel_dtype dtypes[] = {RONDEL_UINT32, RONDEL_INT16};
    unsigned launches;
    rondel_request *requests[3];
    CUdeviceptr later[2];
    scenario s;

    begin_compressed(&s, "64K");
    launches = standin_launches("rondel_copy");
    for (int i = 0; i < 2; i++)
        later[i] = fixture_filled(0x10001 * (uint32_t)s.fixture.rank);
    standin_hold("rondel_widen_float16", true);
    requests[0] = submit(&s);
    for (int i = 0; i < 2; i++) {
        rondel_tensor tensor = fixture_tensor(later[i], later[i]);

        tensor.dtype = dtypes[i];
        s.options = fixture_options(NULL);
        CHECK_OK(rondel_allreduce_async(s.fixture.world, NULL, &tensor, 1,
                                        RONDEL_MAX, &s.options,
                                        &requests[1 + i]));
    }
    while (standin_launches("rondel_copy") < launches + 4)
        CHECK_STATUS(rondel_wait_for(requests[0], RONDEL_MS), RONDEL_PENDING);
    standin_hold("rondel_widen_float16", false);
    for (int i = 0; i < 3; i++)
        expect(requests[i], RONDEL_OK, "");
    CHECK_FILLED(s.data, TWO);
    CHECK_FILLED(later[0], 0x10001 * (uint32_t)(s.fixture.size - 1));
    for (int i = 0; i < 2; i++)
        CU(cuMemFree(later[i]));
    end(&s);
}

/* With the last kernel held, the fence alone keeps the consumer back. */
static void a_stream_can_wait_without_the_host(void)
{
    CUstream consumer = device_stream(CU_STREAM_NON_BLOCKING);
    rondel_request *request;
    uint32_t *seen;
    scenario s;

    CU(cuMemAllocHost((void **)&seen, sizeof *seen));
    begin_compressed(&s, "4K");
    standin_hold("rondel_widen_float16", true);
    s.tensor.shape = &(int64_t){100};
    request = submit(&s);
    CHECK_OK(rondel_wait_stream(request, consumer));
    CU(cuMemcpyDtoHAsync(seen, s.data, sizeof *seen, consumer));
    fixture_check_stalls(request);
    CHECK_CU(cuStreamQuery(consumer), CUDA_ERROR_NOT_READY);
    standin_hold("rondel_widen_float16", false);
    CU(cuStreamSynchronize(consumer));
    CHECK(*seen == TWO, "the consumer saw %#x", *seen);
    expect(request, RONDEL_OK, "");
    end(&s);
    CU(cuMemFreeHost(seen));
    CU(cuStreamDestroy(consumer));
}

/* The faulty rank is slow to read its peers' buffers, while they go on to later
 * calls, which use the same buffers. */
static void a_buffer_is_not_reused_while_a_peer_reads_it(void)
{
    const int64_t words = 4 * TENSOR_WORDS;
    CUdeviceptr later = device_allocate(4 * TENSOR_BYTES);
    rondel_tensor tensor = fixture_tensor(later, later);
    rondel_options options = fixture_options(NULL);
    rondel_request *first, *second;
    scenario s;

    begin_compressed(&s, "8K");
    device_fill(later, 0x50505050, (size_t)words);
    tensor.shape = &words;
    standin_hold("rondel_widen_float16", s.fixture.rank == FAULTY_RANK);
    first = submit(&s);
    CHECK_OK(rondel_allreduce_async(s.fixture.world, NULL, &tensor, 1,
                                    RONDEL_MIN, &options, &second));
    if (s.fixture.rank == FAULTY_RANK)
        fixture_check_stalls(second);
    fixture_barrier();
    /* No event shows that a peer has gone as far as it can, so allow it time.
     */
    CHECK_STATUS(rondel_wait_for(second, 50 * RONDEL_MS), RONDEL_PENDING);
    fixture_barrier();
    standin_hold("rondel_widen_float16", false);
    expect(first, RONDEL_OK, "");
    expect(second, RONDEL_OK, "");
    CHECK_FILLED(s.data, TWO);
    end(&s);
    CU(cuMemFree(later));
}

static void a_list_takes_one_launch_for_each_stage(void)
{
    enum { TENSORS = 100, WORDS = TENSOR_WORDS / TENSORS };
    const int64_t shape = WORDS;
    rondel_tensor tensors[TENSORS];
    unsigned launches = standin_launches("rondel_copy");
    scenario s;

    begin(&s, "64K");
    for (int i = 0; i < TENSORS; i++) {
        CUdeviceptr address = s.data + i * WORDS * sizeof(int32_t);

        tensors[i] = fixture_tensor(address, address);
        tensors[i].shape = &shape;
    }
    CHECK_OK(rondel_allreduce(s.fixture.world, NULL, tensors, TENSORS,
                              RONDEL_MAX, &s.options));
    launches = standin_launches("rondel_copy") - launches;
    CHECK(launches == 2, "packing and unpacking took %u launches", launches);
    end(&s);
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(a_missing_stream_wait_is_caught),
        TEST(a_failed_call_ends_only_after_its_kernels),
        TEST(a_cancelled_call_ends_only_after_its_kernels),
        TEST(successive_batches_overlap),
        TEST(a_stream_can_wait_without_the_host),
        TEST(a_buffer_is_not_reused_while_a_peer_reads_it),
        TEST(a_list_takes_one_launch_for_each_stage),
        {0}};

    return fixture_main("stalled kernels", tests, argc, argv);
}
