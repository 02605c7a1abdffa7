/* What only the stand-in can arrange: kernels that stall, and calls that fail
 * or vanish meanwhile. It takes three ranks or more, and rank 1 is the victim.
 */
#include "core/util/util.h"
#include "test/cuda/rig.h"
#include "test/cuda/standin/control.h"

#include <unistd.h>

#define PATIENCE_NS (50 * RONDEL_MS)
#define ONE UINT32_C(0x3f800000) /* as a float32 */
#define TWO UINT32_C(0x40000000)

enum { VICTIM = 1 };

typedef struct scene {
    rig rig;
    CUdeviceptr data;
    rondel_tensor tensor;
    rondel_options options;
} scene;

static void begin(scene *s, const char *buffer_bytes)
{
    rig_start(&s->rig, "RONDEL_GPU_BUFFER_BYTES", buffer_bytes);
    s->data = rig_filled(ONE);
    s->tensor = rig_tensor(s->data, s->data);
    s->options = rig_options(NULL);
}

/* Doubles the tensor, by kernels that only this call uses. */
static void begin_compressed(scene *s, const char *buffer_bytes)
{
    begin(s, buffer_bytes);
    rig_check_usable(&s->rig);
    s->tensor.dtype = RONDEL_FLOAT32;
    s->options.compression = RONDEL_COMPRESS_FLOAT16;
    s->options.postscale = 2;
}

static rondel_request *submit(scene *s)
{
    rondel_request *request;

    REQUIRE(rondel_allreduce_async(s->rig.world, "x", &s->tensor, 1, RONDEL_MAX,
                                   &s->options, &request) == RONDEL_OK);
    return request;
}

static void inject(const char *call, unsigned nth, CUresult result)
{
    if (rig_rank() == VICTIM)
        standin_inject(call, nth, result);
}

static void expect(rondel_request *request, rondel_status status,
                   const char *cause)
{
    CHECK_STATUS(rondel_wait(request), status);
    CHECK_CONTAINS(rondel_request_error(request), cause);
    rondel_release(request);
}

static void end(scene *s)
{
    inject(NULL, 0, CUDA_SUCCESS);
    CU(cuMemFree(s->data));
    rig_stop(&s->rig);
}

/* ---- The tests have teeth ------------------------------------------------ */

/* With its first wait dropped, the engine runs past a closed gate. So the tests
 * of stream order, which use such a gate, would fail if it did not wait. */
static void a_missing_stream_wait_is_caught(void)
{
    CUstream stream = device_stream(CU_STREAM_NON_BLOCKING);
    gate held;
    scene s;

    begin(&s, "4K");
    s.options.stream = stream;
    rig_check_usable(&s.rig);
    inject("cuStreamWaitEvent", 1, CUDA_SUCCESS);
    if (s.rig.rank == VICTIM) {
        gate_close(&held, stream);
        CU(cuMemsetD32Async(s.data, TWO, RIG_WORDS, stream));
    }
    expect(submit(&s), RONDEL_OK, "");
    CHECK_FILLED(s.data, ONE); /* where the maximum should be TWO */
    gate_open(&held);
    end(&s);
    CU(cuStreamDestroy(stream));
}

/* ---- Kernels that stall -------------------------------------------------- */

/* The victim has a kernel queued, and then its next driver call fails. */
static void a_failed_call_ends_only_after_its_kernels(void)
{
    rondel_request *request;
    scene s;

    begin_compressed(&s, "64K");
    standin_hold("rondel_narrow_float16", s.rig.rank == VICTIM);
    inject("cuEventQuery", 1, CUDA_ERROR_UNKNOWN);
    request = submit(&s);
    if (s.rig.rank == VICTIM)
        CHECK_STATUS(rondel_wait_for(request, PATIENCE_NS), RONDEL_PENDING);
    standin_hold("rondel_narrow_float16", false);
    CHECK(rondel_wait(request) < 0, "the call survived");
    rondel_release(request);
    end(&s);
}

/* Here the victim fails, and it is its peers' kernels that are still queued.
 * Meanwhile they go on with another group, though NCCL's abort waits too. */
static void a_cancelled_call_ends_only_after_its_kernels(void)
{
    unsigned launches = standin_launches("rondel_narrow_float16");
    rondel_group *others = NULL;
    rondel_request *request;
    scene s;

    begin_compressed(&s, "64K");
    if (s.rig.rank != VICTIM)
        CHECK_OK(rondel_group_create(s.rig.engine, (int[]){0, 2}, 2, &others));
    standin_hold("rondel_narrow_float16", true);
    request = submit(&s);
    while (standin_launches("rondel_narrow_float16") == launches)
        usleep(200);
    rig_barrier();
    if (s.rig.rank == VICTIM) {
        standin_inject("cuEventQuery", 1, CUDA_ERROR_UNKNOWN);
        standin_hold("rondel_narrow_float16", false);
        CHECK(rondel_wait(request) < 0, "the call survived");
    }
    rig_barrier();
    if (others) {
        CHECK_STATUS(rondel_wait_for(request, PATIENCE_NS), RONDEL_PENDING);
        CHECK_OK(rondel_barrier(others, NULL));
    }
    standin_hold("rondel_narrow_float16", false);
    CHECK(rondel_wait(request) < 0, "the call survived");
    rondel_release(request);
    end(&s);
}

/* With the first batch's unpacking held, the next two are packed and reduced.
 */
static void successive_batches_overlap(void)
{
    static const rondel_dtype dtypes[] = {RONDEL_UINT32, RONDEL_INT16};
    unsigned launches;
    rondel_request *requests[3];
    CUdeviceptr later[2];
    scene s;

    begin_compressed(&s, "64K");
    launches = standin_launches("rondel_copy");
    for (int i = 0; i < 2; i++)
        later[i] = rig_filled(0x10001 * (uint32_t)s.rig.rank);
    standin_hold("rondel_widen_float16", true);
    requests[0] = submit(&s);
    for (int i = 0; i < 2; i++) {
        rondel_tensor tensor = rig_tensor(later[i], later[i]);

        tensor.dtype = dtypes[i];
        s.options = rig_options(NULL);
        CHECK_OK(rondel_allreduce_async(s.rig.world, NULL, &tensor, 1,
                                        RONDEL_MAX, &s.options,
                                        &requests[1 + i]));
    }
    while (standin_launches("rondel_copy") < launches + 4)
        CHECK_STATUS(rondel_wait_for(requests[0], RONDEL_MS), RONDEL_PENDING);
    standin_hold("rondel_widen_float16", false);
    for (int i = 0; i < 3; i++)
        expect(requests[i], RONDEL_OK, "");
    CHECK_FILLED(s.data, TWO);
    CHECK_FILLED(later[0], 0x10001 * (uint32_t)(s.rig.size - 1));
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
    scene s;

    CU(cuMemAllocHost((void **)&seen, sizeof *seen));
    begin_compressed(&s, "4K");
    standin_hold("rondel_widen_float16", true);
    s.tensor.shape = &(int64_t){100};
    request = submit(&s);
    CHECK_OK(rondel_wait_stream(request, consumer));
    CU(cuMemcpyDtoHAsync(seen, s.data, sizeof *seen, consumer));
    CHECK_STATUS(rondel_wait_for(request, PATIENCE_NS), RONDEL_PENDING);
    CHECK_CU(cuStreamQuery(consumer), CUDA_ERROR_NOT_READY);
    standin_hold("rondel_widen_float16", false);
    CU(cuStreamSynchronize(consumer));
    CHECK(*seen == TWO, "the consumer saw %#x", *seen);
    expect(request, RONDEL_OK, "");
    end(&s);
    CU(cuMemFreeHost(seen));
    CU(cuStreamDestroy(consumer));
}

/* The victim is slow to read its peers' buffers, and they race on to later
 * calls, which use the same buffers. */
static void a_buffer_is_not_reused_while_a_peer_reads_it(void)
{
    const int64_t words = 4 * RIG_WORDS;
    CUdeviceptr later = device_allocate(4 * RIG_BYTES);
    rondel_tensor tensor = rig_tensor(later, later);
    rondel_options options = rig_options(NULL);
    rondel_request *first, *second;
    scene s;

    begin_compressed(&s, "8K");
    device_fill(later, 0x50505050, (size_t)words);
    tensor.shape = &words;
    standin_hold("rondel_widen_float16", s.rig.rank == VICTIM);
    first = submit(&s);
    CHECK_OK(rondel_allreduce_async(s.rig.world, NULL, &tensor, 1, RONDEL_MIN,
                                    &options, &second));
    CHECK_STATUS(rondel_wait_for(second, PATIENCE_NS), RONDEL_PENDING);
    rig_barrier();
    standin_hold("rondel_widen_float16", false);
    expect(first, RONDEL_OK, "");
    expect(second, RONDEL_OK, "");
    CHECK_FILLED(s.data, TWO);
    end(&s);
    CU(cuMemFree(later));
}

static void a_list_takes_one_launch_for_each_stage(void)
{
    enum { TENSORS = 100, WORDS = RIG_WORDS / TENSORS };
    const int64_t shape = WORDS;
    rondel_tensor tensors[TENSORS];
    unsigned launches = standin_launches("rondel_copy");
    scene s;

    begin(&s, "64K");
    for (int i = 0; i < TENSORS; i++) {
        CUdeviceptr address = s.data + i * WORDS * sizeof(int32_t);

        tensors[i] = rig_tensor(address, address);
        tensors[i].shape = &shape;
    }
    CHECK_OK(rondel_allreduce(s.rig.world, NULL, tensors, TENSORS, RONDEL_MAX,
                              &s.options));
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

    return rig_main("stalled kernels", tests, argc, argv);
}
