/* Calls are ordered with their callers' streams. */
#include "core/util/util.h"
#include "test/cuda/rig.h"

#define PATIENCE_NS (50 * RONDEL_MS)

enum { STALE = 1000 };

/* The last rank's GPU is the slow one. */
static bool is_slow(const rig *r)
{
    return r->rank == r->size - 1;
}

/* Set-up may wait for the whole GPU, so it must be over before a gate closes.
 */
static void start_warm(rig *r)
{
    rig_start(r, "RONDEL_GPU_BUFFER_BYTES", "4K");
    rig_check_usable(r);
}

static void expect_held_by(const rig *r, rondel_request *request, gate *held)
{
    CHECK_STATUS(rondel_wait_for(request, PATIENCE_NS), RONDEL_PENDING);
    rig_barrier();
    if (is_slow(r))
        gate_open(held);
    CHECK_OK(rondel_wait(request));
    rondel_release(request);
}

static rondel_request *produce_and_submit(const rig *r, CUdeviceptr data,
                                          CUstream stream)
{
    rondel_tensor tensor = rig_tensor(data, data);
    rondel_options options = rig_options(stream);
    rondel_request *request;

    CU(cuMemsetD32Async(data, r->rank + 1, RIG_WORDS, stream));
    REQUIRE(rondel_allreduce_async(r->world, NULL, &tensor, 1, RONDEL_SUM,
                                   &options, &request) == RONDEL_OK);
    return request;
}

static void try_slow_producer(const rig *r, CUstream stream)
{
    CUdeviceptr data = rig_filled(STALE);
    gate held;

    if (is_slow(r))
        gate_close(&held, stream);
    expect_held_by(r, produce_and_submit(r, data, stream), &held);
    CHECK_FILLED(data, rig_sum(r));
    CU(cuMemFree(data));
}

static void a_call_waits_for_a_slow_producer(void)
{
    CUstream stream = device_stream(CU_STREAM_NON_BLOCKING);
    rig r;

    start_warm(&r);
    try_slow_producer(&r, stream);
    try_slow_producer(&r, NULL);
    rig_stop(&r);
    CU(cuStreamDestroy(stream));
}

/* Calls linger until the wait, and so are fused. Only the last has a slow
 * producer. */
static void fused_calls_each_wait_for_their_own_stream(void)
{
    CUstream streams[3];
    CUdeviceptr data[3];
    rondel_request *requests[3];
    gate held;
    rig r;

    rig_start(&r, "RONDEL_LINGER_US", "1000000");
    rig_check_usable(&r);
    for (int i = 0; i < 3; i++) {
        streams[i] = device_stream(CU_STREAM_NON_BLOCKING);
        data[i] = rig_filled(STALE);
    }
    if (is_slow(&r))
        gate_close(&held, streams[2]);
    for (int i = 0; i < 3; i++)
        requests[i] = produce_and_submit(&r, data[i], streams[i]);
    expect_held_by(&r, requests[2], &held);
    for (int i = 0; i < 2; i++) {
        CHECK_OK(rondel_wait(requests[i]));
        rondel_release(requests[i]);
    }
    for (int i = 0; i < 3; i++) {
        CHECK_FILLED(data[i], rig_sum(&r));
        CU(cuMemFree(data[i]));
        CU(cuStreamDestroy(streams[i]));
    }
    rig_stop(&r);
}

/* Otherwise the receiver's own late write would land on the result. */
static void a_broadcast_waits_for_its_receivers_streams(void)
{
    CUstream stream = device_stream(CU_STREAM_NON_BLOCKING);
    CUdeviceptr data = rig_filled(STALE);
    rondel_tensor tensor = rig_tensor(data, data);
    rondel_options options = rig_options(stream);
    rondel_request *request;
    gate held;
    rig r;

    start_warm(&r);
    if (is_slow(&r))
        gate_close(&held, stream);
    CU(cuMemsetD32Async(data, r.rank + 1, RIG_WORDS, stream));
    REQUIRE(rondel_broadcast_async(r.world, NULL, &tensor, 1, 0, &options,
                                   &request) == RONDEL_OK);
    if (is_slow(&r)) {
        CHECK_STATUS(rondel_wait_for(request, PATIENCE_NS), RONDEL_PENDING);
        gate_open(&held);
    }
    CHECK_OK(rondel_wait(request));
    rondel_release(request);
    CHECK_FILLED(data, 1);
    rig_stop(&r);
    CU(cuMemFree(data));
    CU(cuStreamDestroy(stream));
}

/* Both ends are slow: the send must not read early, nor the receive write. */
static void sends_and_receives_wait_for_their_streams(void)
{
    CUstream stream = device_stream(CU_STREAM_NON_BLOCKING);
    CUdeviceptr sent = rig_filled(STALE), received = rig_filled(STALE);
    rondel_tensor tensor = rig_tensor(sent, received);
    rondel_options options = rig_options(stream);
    rondel_request *send, *receive;
    gate held;
    rig r;

    start_warm(&r);
    if (is_slow(&r))
        gate_close(&held, stream);
    CU(cuMemsetD32Async(sent, r.rank + 1, RIG_WORDS, stream));
    CU(cuMemsetD32Async(received, STALE, RIG_WORDS, stream));
    CHECK_OK(rondel_send_async(r.world, &tensor, (r.rank + 1) % r.size, 0,
                               &options, &send));
    CHECK_OK(rondel_receive_async(r.world, &tensor, RONDEL_ANY_RANK, 0, NULL,
                                  &options, &receive));
    if (is_slow(&r)) {
        CHECK_STATUS(rondel_wait_for(receive, PATIENCE_NS), RONDEL_PENDING);
        gate_open(&held);
    }
    CHECK_OK(rondel_wait_stream(receive, stream));
    CHECK_OK(rondel_wait(send));
    CHECK_FILLED(received, r.rank > 0 ? r.rank : r.size);
    rondel_release(send);
    rondel_release(receive);
    rig_stop(&r);
    CU(cuMemFree(sent));
    CU(cuMemFree(received));
    CU(cuStreamDestroy(stream));
}

/* It gives memory whose last owner has yet to finish with it on the stream. */
typedef struct recycler {
    CUcontext context;
    CUstream stream;
    CUdeviceptr memory;
    gate held;
    atomic_bool asked;
} recycler;

static rondel_status recycle(const rondel_output *output, void **memory,
                             void *arg)
{
    recycler *self = arg;

    CU(cuCtxPushCurrent(self->context));
    gate_close(&self->held, self->stream);
    CU(cuMemsetD32Async(self->memory, STALE, output->bytes / 4, self->stream));
    CU(cuCtxPopCurrent(&(CUcontext){0}));
    *memory = (void *)(uintptr_t)self->memory;
    atomic_store(&self->asked, true);
    return RONDEL_OK;
}

static void an_allocators_memory_is_written_in_stream_order(void)
{
    recycler pool = {.stream = device_stream(CU_STREAM_NON_BLOCKING)};
    CUdeviceptr data = rig_filled(rig_rank() + 1);
    rondel_tensor tensor = rig_tensor(data, 0);
    rondel_options options = rig_options(pool.stream);
    rondel_request *request;
    rig r;

    start_warm(&r);
    CU(cuCtxGetCurrent(&pool.context));
    pool.memory = device_allocate((size_t)r.size * RIG_BYTES);
    options.allocator = recycle;
    options.allocator_arg = &pool;
    CHECK_OK(
        rondel_allgather_async(r.world, NULL, &tensor, 1, &options, &request));
    do
        CHECK_STATUS(rondel_wait_for(request, PATIENCE_NS), RONDEL_PENDING);
    while (!atomic_load(&pool.asked));
    gate_open(&pool.held);
    CHECK_OK(rondel_wait(request));
    rondel_release(request);
    for (int rank = 0; rank < r.size; rank++)
        CHECK_FILLED(pool.memory + (size_t)rank * RIG_BYTES, rank + 1);
    CU(cuMemFree(pool.memory));
    rig_stop(&r);
    CU(cuMemFree(data));
    CU(cuStreamDestroy(pool.stream));
}

static void later_work_on_the_stream_does_not_hold_a_call_up(void)
{
    CUstream stream = device_stream(CU_STREAM_NON_BLOCKING);
    CUdeviceptr data = rig_filled(STALE);
    rondel_request *request;
    gate held;
    rig r;

    start_warm(&r);
    request = produce_and_submit(&r, data, stream);
    gate_close(&held, stream);
    CHECK_OK(rondel_wait(request));
    gate_open(&held);
    rondel_release(request);
    CHECK_FILLED(data, rig_sum(&r));
    rig_stop(&r);
    CU(cuMemFree(data));
    CU(cuStreamDestroy(stream));
}

static void a_stream_that_waits_sees_the_result(void)
{
    CUstream producer = device_stream(CU_STREAM_NON_BLOCKING);
    CUstream consumer = device_stream(CU_STREAM_NON_BLOCKING);
    CUdeviceptr data = rig_filled(STALE);
    uint32_t *seen;
    rig r;

    CU(cuMemAllocHost((void **)&seen, RIG_BYTES));
    start_warm(&r);
    for (int step = 0; step < 30; step++) {
        rondel_request *request = produce_and_submit(&r, data, producer);

        CHECK_OK(rondel_wait_stream(request, consumer));
        CU(cuMemcpyDtoHAsync(seen, data, RIG_BYTES, consumer));
        CU(cuStreamSynchronize(consumer));
        CHECK(seen[0] == rig_sum(&r) && seen[RIG_WORDS - 1] == rig_sum(&r),
              "step %d saw %u and %u", step, seen[0], seen[RIG_WORDS - 1]);
        /* In the other steps the name returns with nobody having waited. */
        if (step % 4 == 3 || step == 29) {
            CHECK_OK(rondel_wait(request));
            CHECK_OK(rondel_wait_stream(request, consumer));
        }
        rondel_release(request);
    }
    rig_stop(&r);
    CU(cuMemFreeHost(seen));
    CU(cuMemFree(data));
    CU(cuStreamDestroy(consumer));
    CU(cuStreamDestroy(producer));
}

static void a_call_goes_on_while_another_stream_is_captured(void)
{
    CUstream captured = device_stream(CU_STREAM_NON_BLOCKING);
    CUstream stream = device_stream(CU_STREAM_NON_BLOCKING);
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    CUdeviceptr data = rig_filled(STALE);
    rondel_request *request;
    CUgraph graph;
    rig r;

    start_warm(&r);
    CHECK_OK(rondel_wait(request = produce_and_submit(&r, data, stream)));
    rondel_release(request);
    CU(cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK_OK(rondel_wait(request = produce_and_submit(&r, data, stream)));
    rondel_release(request);
    CU(cuStreamEndCapture(captured, &graph));
    CU(cuThreadExchangeStreamCaptureMode(&mode));
    CHECK(mode == CU_STREAM_CAPTURE_MODE_GLOBAL,
          "the thread's mode has changed");
    CHECK_FILLED(data, rig_sum(&r));
    rig_stop(&r);
    CU(cuMemFree(data));
    CU(cuStreamDestroy(stream));
    CU(cuStreamDestroy(captured));
}

static void a_thread_keeps_its_context_or_its_lack_of_one(void)
{
    CUdeviceptr data = rig_filled(1);
    rondel_tensor tensor = rig_tensor(data, data);
    rondel_options options = rig_options(NULL);
    CUcontext own, current;
    rig r;

    rig_start(&r, "RONDEL_GPU_BUFFER_BYTES", "4K");
    CU(cuCtxPopCurrent(&own));
    CHECK_OK(rondel_allreduce(r.world, NULL, &tensor, 1, RONDEL_SUM, &options));
    rig_stop(&r);
    CU(cuCtxGetCurrent(&current));
    CHECK(current == NULL, "the engine left a context current");
    CU(cuCtxPushCurrent(own));
    CHECK_FILLED(data, r.size);
    CU(cuMemFree(data));
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(a_call_waits_for_a_slow_producer),
        TEST(fused_calls_each_wait_for_their_own_stream),
        TEST(a_broadcast_waits_for_its_receivers_streams),
        TEST(sends_and_receives_wait_for_their_streams),
        TEST(an_allocators_memory_is_written_in_stream_order),
        TEST(later_work_on_the_stream_does_not_hold_a_call_up),
        TEST(a_stream_that_waits_sees_the_result),
        TEST(a_call_goes_on_while_another_stream_is_captured),
        TEST(a_thread_keeps_its_context_or_its_lack_of_one),
        {0}};

    return rig_main("stream order", tests, argc, argv);
}
