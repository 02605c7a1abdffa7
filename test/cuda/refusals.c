/* A bad call on the last rank fails on all, changes nothing and harms nothing.
 * It takes two ranks or more. */
#include "test/cuda/rig.h"

#include <stdio.h>

typedef struct attempt {
    rig rig;
    bool culprit;
    CUdeviceptr data;
    rondel_tensor tensors[2]; /* both good, until the culprit spoils one */
    rondel_options options;
} attempt;

static void begin(attempt *a)
{
    rig_start(&a->rig, "RONDEL_GPU_BUFFER_BYTES", "4K");
    a->culprit = a->rig.rank == a->rig.size - 1;
    a->data = device_allocate(2 * RIG_BYTES);
    device_fill(a->data, 7, 2 * RIG_WORDS);
    a->tensors[0] = rig_tensor(a->data, a->data);
    a->tensors[1] = rig_tensor(a->data + RIG_BYTES, a->data + RIG_BYTES);
    a->options = rig_options(NULL);
}

static void expect(attempt *a, rondel_status status, const char *cause)
{
    CHECK_STATUS(rondel_allreduce(a->rig.world, "spoilt", a->tensors, 2,
                                  RONDEL_SUM, &a->options),
                 status);
    CHECK_CONTAINS(rondel_last_error(), "spoilt");
    CHECK_CONTAINS(rondel_last_error(), cause);
}

static void end(attempt *a)
{
    CHECK_FILLED(a->data, 7);
    CHECK_FILLED(a->data + RIG_BYTES, 7);
    CU(cuMemFree(a->data));
    rig_stop(&a->rig);
}

static void expect_blame(attempt *a, rondel_status status, const char *cause)
{
    char culprit[32];

    snprintf(culprit, sizeof culprit, "rank %d", a->rig.size - 1);
    expect(a, status, cause);
    CHECK_CONTAINS(rondel_last_error(), culprit);
}

static void end_usable(attempt *a)
{
    rig_check_usable(&a->rig);
    end(a);
}

static void host_memory_on_one_rank_is_a_mismatch(void)
{
    static int32_t host[2][RIG_WORDS];
    attempt a;

    begin(&a);
    for (int i = 0; i < 2 && a.culprit; i++) {
        a.tensors[i].input = a.tensors[i].output = host[i];
        a.options.memory = RONDEL_HOST;
    }
    expect_blame(&a, RONDEL_ERR_MISMATCH, "host");
    CHECK_CONTAINS(rondel_last_error(), "CUDA");
    end_usable(&a);
}

static void host_memory_passed_as_device_memory(void)
{
    static int32_t host[RIG_WORDS];
    void *pinned;
    attempt a;

    begin(&a);
    CU(cuMemAllocHost(&pinned, RIG_BYTES));
    if (a.culprit)
        a.tensors[1].input = host;
    expect_blame(&a, RONDEL_ERR_INVALID, "is not device memory");
    CHECK_CONTAINS(rondel_last_error(), "input");
    if (a.culprit)
        a.tensors[1] = rig_tensor(a.data + RIG_BYTES, (uintptr_t)pinned);
    expect_blame(&a, RONDEL_ERR_INVALID, "is not device memory");
    CHECK_CONTAINS(rondel_last_error(), "output");
    CU(cuMemFreeHost(pinned));
    end_usable(&a);
}

static void a_tensor_that_overruns_its_allocation(void)
{
    attempt a;

    begin(&a);
    if (a.culprit)
        a.tensors[1] =
            rig_tensor(a.data + RIG_BYTES + 4, a.data + RIG_BYTES + 4);
    expect_blame(&a, RONDEL_ERR_INVALID, "allocation ends after 11996");
    end_usable(&a);
}

static void a_tensor_that_splits_an_element(void)
{
    attempt a;

    begin(&a);
    if (a.culprit)
        a.tensors[0] = rig_tensor(a.data + 2, a.data + 2);
    expect_blame(&a, RONDEL_ERR_INVALID, "not aligned");
    end_usable(&a);
}

static void a_stream_under_capture(void)
{
    CUstream stream = device_stream(CU_STREAM_NON_BLOCKING);
    CUgraph graph;
    attempt a;

    begin(&a);
    rig_check_usable(&a.rig);
    a.options.stream = stream;
    if (a.culprit)
        CU(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    expect_blame(&a, RONDEL_ERR_UNSUPPORTED, "being captured");
    if (a.culprit)
        CU(cuStreamEndCapture(stream, &graph));
    end_usable(&a);
    CU(cuStreamDestroy(stream));
}

static void try_another_gpu(CUdeviceptr foreign, CUstream foreign_stream)
{
    attempt a;

    begin(&a);
    if (a.culprit)
        a.tensors[0] = rig_tensor(foreign, foreign);
    expect_blame(&a, RONDEL_ERR_INVALID, "on different GPUs");
    rig_check_usable(&a.rig);
    if (a.culprit)
        a.tensors[1] = rig_tensor(foreign + RIG_BYTES, foreign + RIG_BYTES);
    expect_blame(&a, RONDEL_ERR_INVALID, "keeps to one GPU");
    end_usable(&a);

    begin(&a);
    if (a.culprit)
        a.options.stream = foreign_stream;
    expect_blame(&a, RONDEL_ERR_CUDA, "cannot use the stream");
    end_usable(&a);
}

static void tensors_or_a_stream_of_another_gpu(void)
{
    int other = (rig_gpu() + 1) % device_count();
    CUdeviceptr foreign;
    CUstream stream;
    CUcontext context;

    if (other == rig_gpu()) {
        printf("SKIPPED: it takes two GPUs, and there is one ");
        return;
    }
    device_enter(other);
    foreign = device_allocate(2 * RIG_BYTES);
    stream = device_stream(CU_STREAM_NON_BLOCKING);
    CU(cuCtxPopCurrent(&context));
    try_another_gpu(foreign, stream);
    CU(cuCtxPushCurrent(context));
    CU(cuStreamDestroy(stream));
    CU(cuMemFree(foreign));
    device_leave(other);
}

/* What it gives, if it is the culprit's. */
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
        (void *)(uintptr_t)(self->attempt->culprit ? self->bad : self->good);
    return RONDEL_OK;
}

static void an_allocator_that_gives_the_wrong_memory(void)
{
    static int32_t host[8 * RIG_WORDS];
    CUdeviceptr good = device_allocate(sizeof host);
    const CUdeviceptr wrong[] = {(uintptr_t)host, good + sizeof host - 4};
    attempt a;

    begin(&a);
    a.options.allocator = provide;
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        a.options.allocator_arg = &(provider){&a, good, wrong[i]};
        CHECK_STATUS(
            rondel_allgather(a.rig.world, NULL, a.tensors, 1, &a.options),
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

    return rig_main("refused device calls", tests, argc, argv);
}
