/* Tests that a bad call on the last rank fails on all ranks, changes no tensor
 * and leaves the engine usable. It needs two ranks or more. */
#include "test/cuda/fixture.h"

#include <stdio.h>

typedef struct attempt {
    fixture fixture;
    bool faulty;
    CUdeviceptr data;
    rondel_tensor tensors[2]; /* both valid, until the last rank breaks one */
    rondel_options options;
} attempt;

static void begin(attempt *a)
{
    fixture_start(&a->fixture, "RONDEL_GPU_BUFFER_BYTES", "4K");
    a->faulty = a->fixture.rank == a->fixture.size - 1;
    a->data = device_allocate(2 * TENSOR_BYTES);
    device_fill(a->data, 7, 2 * TENSOR_WORDS);
    a->tensors[0] = fixture_tensor(a->data, a->data);
    a->tensors[1] =
        fixture_tensor(a->data + TENSOR_BYTES, a->data + TENSOR_BYTES);
    a->options = fixture_options(NULL);
}

static void expect(attempt *a, rondel_status status, const char *cause)
{
    CHECK_STATUS(rondel_allreduce(a->fixture.world, "spoilt", a->tensors, 2,
                                  RONDEL_SUM, &a->options),
                 status);
    CHECK_CONTAINS(rondel_last_error(), "spoilt");
    CHECK_CONTAINS(rondel_last_error(), cause);
}

static void end(attempt *a)
{
    CHECK_FILLED(a->data, 7);
    CHECK_FILLED(a->data + TENSOR_BYTES, 7);
    CU(cuMemFree(a->data));
    fixture_stop(&a->fixture);
}

static void expect_rank_named(attempt *a, rondel_status status,
                              const char *cause)
{
    char faulty[32];

    snprintf(faulty, sizeof faulty, "rank %d", a->fixture.size - 1);
    expect(a, status, cause);
    CHECK_CONTAINS(rondel_last_error(), faulty);
}

static void end_usable(attempt *a)
{
    fixture_check_usable(&a->fixture);
    end(a);
}

static void host_memory_on_one_rank_is_a_mismatch(void)
{
    static int32_t host[2][TENSOR_WORDS];
    attempt a;

    begin(&a);
    for (int i = 0; i < 2 && a.faulty; i++) {
        a.tensors[i].input = a.tensors[i].output = host[i];
        a.options.memory = RONDEL_HOST;
    }
    expect_rank_named(&a, RONDEL_ERR_MISMATCH, "host");
    CHECK_CONTAINS(rondel_last_error(), "CUDA");
    end_usable(&a);
}

static void host_memory_passed_as_device_memory(void)
{
    static int32_t host[TENSOR_WORDS];
    void *pinned;
    attempt a;

    begin(&a);
    CU(cuMemAllocHost(&pinned, TENSOR_BYTES));
    if (a.faulty)
        a.tensors[1].input = host;
    expect_rank_named(&a, RONDEL_ERR_INVALID, "is not device memory");
    CHECK_CONTAINS(rondel_last_error(), "input");
    if (a.faulty)
        a.tensors[1] = fixture_tensor(a.data + TENSOR_BYTES, (uintptr_t)pinned);
    expect_rank_named(&a, RONDEL_ERR_INVALID, "is not device memory");
    CHECK_CONTAINS(rondel_last_error(), "output");
    CU(cuMemFreeHost(pinned));
    end_usable(&a);
}

static void a_tensor_that_overruns_its_allocation(void)
{
    attempt a;

    begin(&a);
    if (a.faulty)
        a.tensors[1] = fixture_tensor(a.data + TENSOR_BYTES + 4,
                                      a.data + TENSOR_BYTES + 4);
    expect_rank_named(&a, RONDEL_ERR_INVALID, "allocation ends after 11996");
    end_usable(&a);
}

static void a_tensor_that_splits_an_element(void)
{
    attempt a;

    begin(&a);
    if (a.faulty)
        a.tensors[0] = fixture_tensor(a.data + 2, a.data + 2);
    expect_rank_named(&a, RONDEL_ERR_INVALID, "not aligned");
    end_usable(&a);
}

static void a_stream_under_capture(void)
{
    CUstream stream = device_stream(CU_STREAM_NON_BLOCKING);
    CUgraph graph;
    attempt a;

    begin(&a);
    fixture_check_usable(&a.fixture);
    a.options.stream = stream;
    if (a.faulty)
        CU(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    expect_rank_named(&a, RONDEL_ERR_UNSUPPORTED, "being captured");
    if (a.faulty)
        CU(cuStreamEndCapture(stream, &graph));
    end_usable(&a);
    CU(cuStreamDestroy(stream));
}

static void try_another_gpu(CUdeviceptr foreign, CUstream foreign_stream)
{
    attempt a;

    begin(&a);
    if (a.faulty)
        a.tensors[0] = fixture_tensor(foreign, foreign);
    expect_rank_named(&a, RONDEL_ERR_INVALID, "on different GPUs");
    fixture_check_usable(&a.fixture);
    if (a.faulty)
        a.tensors[1] =
            fixture_tensor(foreign + TENSOR_BYTES, foreign + TENSOR_BYTES);
    expect_rank_named(&a, RONDEL_ERR_INVALID, "keeps to one GPU");
    end_usable(&a);

    begin(&a);
    if (a.faulty)
        a.options.stream = foreign_stream;
    expect_rank_named(&a, RONDEL_ERR_CUDA, "cannot use the stream");
    end_usable(&a);
}

static void tensors_or_a_stream_of_another_gpu(void)
{
    int other = (fixture_gpu() + 1) % device_count();
    CUdeviceptr foreign;
    CUstream stream;
    CUcontext context;

    if (other == fixture_gpu()) {
        printf("SKIPPED: it takes two GPUs, and there is one ");
        return;
    }
    device_enter(other);
    foreign = device_allocate(2 * TENSOR_BYTES);
    stream = device_stream(CU_STREAM_NON_BLOCKING);
    CU(cuCtxPopCurrent(&context));
    try_another_gpu(foreign, stream);
    CU(cuCtxPushCurrent(context));
    CU(cuStreamDestroy(stream));
    CU(cuMemFree(foreign));
    device_leave(other);
}

/* An allocator that returns bad memory on the last rank. */
typedef struct provider {
    const attempt *attempt;
    CUdeviceptr good, bad;
} provider;

static rondel_status provide(const rondel_output *output, void **memory,
                             void *arg)
{
    const provider *self = arg;

    (void)output;
    *memory =
        (void *)(uintptr_t)(self->attempt->faulty ? self->bad : self->good);
    return RONDEL_OK;
}

static void an_allocator_that_gives_the_wrong_memory(void)
{
    static int32_t host[8 * TENSOR_WORDS];
    CUdeviceptr good = device_allocate(sizeof host);
    const CUdeviceptr wrong[] = {(uintptr_t)host, good + sizeof host - 4};
    attempt a;

    begin(&a);
    a.options.allocator = provide;
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        a.options.allocator_arg = &(provider){&a, good, wrong[i]};
        CHECK_STATUS(
            rondel_allgather(a.fixture.world, NULL, a.tensors, 1, &a.options),
            RONDEL_ERR_INVALID);
        CHECK_CONTAINS(rondel_last_error(), "did not give device memory");
    }
    end_usable(&a);
    CU(cuMemFree(good));
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {TEST(host_memory_on_one_rank_is_a_mismatch),
                                TEST(host_memory_passed_as_device_memory),
                                TEST(a_tensor_that_overruns_its_allocation),
                                TEST(a_tensor_that_splits_an_element),
                                TEST(a_stream_under_capture),
                                TEST(tensors_or_a_stream_of_another_gpu),
                                TEST(an_allocator_that_gives_the_wrong_memory),
                                {0}};

    return fixture_main("refused device calls", tests, argc, argv);
}
