/* What only the stand-in can arrange: calls that fail or vanish, and kernels
 * that stall. It takes three ranks or more, and rank 1 is the victim. */
#include "core/util.h"
#include "test/cuda/rig.h"
#include "test/cuda/standin/control.h"

#include <pthread.h>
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

/* With its waits dropped, the engine runs past a closed gate. So the tests of
 * stream order, which use such a gate, would fail if it did not wait. */
static void a_missing_stream_wait_is_caught(void)
{
    CUstream stream = device_stream(CU_STREAM_NON_BLOCKING);
    gate held;
    scene s;

    begin(&s, "4K");
    s.options.stream = stream;
    inject("cuStreamWaitEvent", 0, CUDA_SUCCESS);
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

/* ---- Set-up -------------------------------------------------------------- */

typedef struct mishap {
    const char *call;
    unsigned nth;
    CUresult result;
    const char *cause; /* NULL if it is the call's name */
} mishap;

static const mishap mishaps[] = {
    {"cuInit", 1, CUDA_ERROR_UNKNOWN, NULL},
    {"cuPointerGetAttributes", 1, CUDA_ERROR_UNKNOWN, NULL},
    {"cuDeviceGet", 1, CUDA_ERROR_UNKNOWN, NULL},
    {"cuDevicePrimaryCtxRetain", 1, CUDA_ERROR_OUT_OF_MEMORY, NULL},
    {"cuCtxPushCurrent", 1, CUDA_ERROR_UNKNOWN, NULL},
    {"cuModuleLoadData", 1, CUDA_ERROR_NO_BINARY_FOR_GPU, "driver supports"},
    {"cuModuleGetFunction", 9, CUDA_ERROR_UNKNOWN, NULL},
    {"cuStreamCreateWithPriority", 1, CUDA_ERROR_UNKNOWN, NULL},
    {"cuEventCreate", 1, CUDA_ERROR_UNKNOWN, NULL},
    {"cuEventRecord", 1, CUDA_ERROR_UNKNOWN, NULL},
    /* The rest come after the ranks have agreed on the batch. */
    {"cuCtxPushCurrent", 3, CUDA_ERROR_UNKNOWN, "cannot set up its GPU"},
    {"cuEventCreate", 4, CUDA_ERROR_UNKNOWN, "cannot set up its GPU"},
    {"cuMemAllocHost", 1, CUDA_ERROR_OUT_OF_MEMORY, NULL},
    {"cuMemAlloc", 1, CUDA_ERROR_OUT_OF_MEMORY, "RONDEL_GPU_BUFFER_BYTES"},
    {"cuIpcGetMemHandle", 1, CUDA_ERROR_UNKNOWN, NULL},
    {"cuMemsetD32Async", 1, CUDA_ERROR_UNKNOWN, NULL},
    {"cuStreamQuery", 1, CUDA_ERROR_UNKNOWN, NULL},
    {"cuIpcOpenMemHandle", 2, CUDA_ERROR_PEER_ACCESS_UNSUPPORTED,
     "peer access"},
    {"cuLaunchKernel", 1, CUDA_ERROR_UNKNOWN, NULL},
    {"cuMemcpyDtoHAsync", 1, CUDA_ERROR_UNKNOWN, NULL},
    {"cuLaunchKernel", 1, CUDA_SUCCESS, "self-test"},
};

static void suffer(scene *s, const mishap *m)
{
    bool memory = m->result == CUDA_ERROR_OUT_OF_MEMORY;
    rondel_request *request;

    inject(m->call, m->nth, m->result);
    request = submit(s);
    rondel_wait(request);
    CHECK_CONTAINS(rondel_request_error(request), "rank 1");
    expect(request, memory ? RONDEL_ERR_NOMEM : RONDEL_ERR_CUDA,
           m->cause ? m->cause : m->call);
    CHECK_FILLED(s->data, ONE);
}

static void a_failed_set_up_is_refused_and_tried_again(void)
{
    for (size_t i = 0; i < RONDEL_COUNT_OF(mishaps); i++) {
        scene s;

        begin(&s, "4K");
        suffer(&s, &mishaps[i]);
        CHECK_OK(rondel_barrier(s.rig.world, NULL));
        rig_check_usable(&s.rig);
        end(&s);
    }
}

static void half_a_set_up_leaks_nothing(void)
{
    const mishap no_peer = {"cuIpcOpenMemHandle", 2,
                            CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, NULL};
    const mishap still_none = {no_peer.call, 1, no_peer.result, NULL};
    scene s;

    begin(&s, "4K");
    suffer(&s, &no_peer);
    suffer(&s, &still_none);
    end(&s);
}

/* ---- Transfers ----------------------------------------------------------- */

static void a_failure_in_transfer_reaches_every_rank(void)
{
    static const char *const calls[] = {"cuLaunchKernel", "cuEventRecord",
                                        "cuEventQuery", "cuStreamWaitEvent"};

    for (size_t i = 0; i < RONDEL_COUNT_OF(calls); i++) {
        rondel_request *request;
        scene s;

        begin(&s, "4K");
        rig_check_usable(&s.rig);
        inject(calls[i], 2, CUDA_ERROR_LAUNCH_FAILED);
        request = submit(&s);
        CHECK(rondel_wait(request) < 0, "the call survived %s", calls[i]);
        CHECK_CONTAINS(rondel_request_error(request), calls[i]);
        rondel_release(request);
        end(&s);
    }
}

/* The victim has a kernel queued, and then its next driver call fails. */
static void a_failed_call_ends_only_after_its_kernels(void)
{
    rondel_request *request;
    scene s;

    begin_compressed(&s, "64K");
    standin_hold("rondel_narrow_float16", s.rig.rank == VICTIM);
    inject("cuEventQuery", 1, CUDA_ERROR_UNKNOWN);
    request = submit(&s);
    CHECK_STATUS(rondel_wait_for(request, PATIENCE_NS), RONDEL_PENDING);
    rig_barrier();
    standin_hold("rondel_narrow_float16", false);
    CHECK(rondel_wait(request) < 0, "the call survived");
    rondel_release(request);
    end(&s);
}

/* Polls on a thread of its own, as that may be the one to await the kernel. */
typedef struct watcher {
    pthread_t thread;
    rondel_request *request;
    atomic_bool ended;
} watcher;

static void *watch(void *arg)
{
    watcher *self = arg;

    while (rondel_test(self->request) == RONDEL_PENDING)
        usleep(5000);
    CHECK(rondel_test(self->request) < 0, "the call survived");
    atomic_store(&self->ended, true);
    return NULL;
}

/* Here the victim fails, and it is its peers' kernels that are still queued. */
static void a_cancelled_call_ends_only_after_its_kernels(void)
{
    unsigned launches = standin_launches("rondel_narrow_float16");
    watcher w = {0};
    scene s;

    begin_compressed(&s, "64K");
    standin_hold("rondel_narrow_float16", true);
    w.request = submit(&s);
    REQUIRE(pthread_create(&w.thread, NULL, watch, &w) == 0);
    while (standin_launches("rondel_narrow_float16") == launches)
        usleep(200);
    rig_barrier();
    if (s.rig.rank == VICTIM) {
        standin_inject("cuEventQuery", 1, CUDA_ERROR_UNKNOWN);
    } else {
        rig_barrier(); /* the victim's call has failed */
        usleep(PATIENCE_NS / RONDEL_US);
        CHECK(!atomic_load(&w.ended), "it ended with a kernel queued");
    }
    standin_hold("rondel_narrow_float16", false);
    pthread_join(w.thread, NULL);
    if (s.rig.rank == VICTIM)
        rig_barrier();
    rondel_release(w.request);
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
    CUdeviceptr later[2];
    rondel_request *requests[3];
    scene s;

    begin_compressed(&s, "4K");
    standin_hold("rondel_reduce_float16", s.rig.rank == VICTIM);
    s.tensor.shape = &(int64_t){100};
    later[0] = rig_filled(0x50505050);
    later[1] = rig_filled(0x50505050);
    requests[0] = submit(&s);
    for (int i = 0; i < 2; i++) {
        rondel_tensor tensor = rig_tensor(later[i], later[i]);
        rondel_options options = rig_options(NULL);

        REQUIRE(rondel_allreduce_async(s.rig.world, NULL, &tensor, 1,
                                       RONDEL_MIN, &options,
                                       &requests[1 + i]) == RONDEL_OK);
    }
    CHECK_STATUS(rondel_wait_for(requests[2], PATIENCE_NS), RONDEL_PENDING);
    standin_hold("rondel_reduce_float16", false);
    for (int i = 0; i < 3; i++)
        expect(requests[i], RONDEL_OK, "");
    CHECK(device_word(s.data) == TWO, "got %#x", device_word(s.data));
    CU(cuMemFree(later[0]));
    CU(cuMemFree(later[1]));
    end(&s);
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
        TEST(a_failed_set_up_is_refused_and_tried_again),
        TEST(half_a_set_up_leaks_nothing),
        TEST(a_failure_in_transfer_reaches_every_rank),
        TEST(a_failed_call_ends_only_after_its_kernels),
        TEST(a_cancelled_call_ends_only_after_its_kernels),
        TEST(a_stream_can_wait_without_the_host),
        TEST(a_buffer_is_not_reused_while_a_peer_reads_it),
        TEST(a_list_takes_one_launch_for_each_stage),
        {0}};

    return rig_main("driver faults", tests, argc, argv);
}
