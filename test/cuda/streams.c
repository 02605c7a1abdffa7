/* Tests that calls are ordered with their callers' streams. */
#include "core/util/util.h"
#include "test/cuda/fixture.h"

#include <sched.h>

enum { STALE = 1000 };

/* The last rank's GPU is the slow one. */
static bool is_slow(const fixture *f)
{
    return f->rank == f->size - 1;
}

/* Set-up may wait for the whole GPU, so it must end before a gate closes. */
static void start_warm(fixture *f)
{
    fixture_start(f, "RONDEL_GPU_BUFFER_BYTES", "4K");
    fixture_check_usable(f);
}

static void expect_held_by(const fixture *f, rondel_request *request,
                           gate *held)
{
    if (is_slow(f))
        fixture_check_stalls(request);
    fixture_barrier();
    CHECK_STATUS(rondel_wait_for(request, 0), RONDEL_PENDING);
    fixture_barrier();
    if (is_slow(f))
        gate_open(held);
    CHECK_OK(rondel_wait(request));
    rondel_release(request);
}

static rondel_request *produce_and_submit(const fixture *f, CUdeviceptr data,
                                          CUstream stream)
{
    rondel_tensor tensor = fixture_tensor(data, data);
    rondel_options options = fixture_options(stream);
    rondel_request *request;

    CU(cuMemsetD32Async(data, f->rank + 1, TENSOR_WORDS, stream));
    REQUIRE(rondel_allreduce_async(f->world, NULL, &tensor, 1, RONDEL_SUM,
                                   &options, &request) == RONDEL_OK);
    return request;
}

static void try_slow_producer(const fixture *f, CUstream stream)
{
    CUdeviceptr data = fixture_filled(STALE);
    gate held;

    if (is_slow(f))
        gate_close(&held, stream);
    expect_held_by(f, produce_and_submit(f, data, stream), &held);
    CHECK_FILLED(data, fixture_sum(f));
    CU(cuMemFree(data));
}

static void a_call_waits_for_a_slow_producer(void)
{
    CUstream stream = device_stream(CU_STREAM_NON_BLOCKING);
    fixture f;

    start_warm(&f);
    try_slow_producer(&f, stream);
    try_slow_producer(&f, NULL);
    fixture_stop(&f);
    CU(cuStreamDestroy(stream));
}

static void a_plan_waits_for_the_stream_that_is_bound(void)
{
    CUdeviceptr data[2];
    rondel_tensor tensors[2];
    rondel_options options = fixture_options(NULL);
    rondel_plan_call calls[] = {{sizeof *calls, RONDEL_PLAN_ALLREDUCE,
                                 &tensors[0], 1, RONDEL_SUM, 0, &options},
                                {sizeof *calls, RONDEL_PLAN_BROADCAST,
                                 &tensors[1], 1, .options = &options}};
    rondel_plan *plan;
    fixture f;

    start_warm(&f);
    for (int i = 0; i < 2; i++) {
        data[i] = fixture_filled(STALE);
        tensors[i] = fixture_tensor(data[i], data[i]);
    }
    REQUIRE(rondel_plan_create(f.world, "step", calls, 2, &plan) == RONDEL_OK);
    CHECK_OK(rondel_plan_run(plan));
    for (uint32_t step = 1; step <= 2; step++) {
        CUstream stream = device_stream(CU_STREAM_NON_BLOCKING);
        rondel_request *request;
        gate held;

        if (is_slow(&f))
            gate_close(&held, stream);
        for (int i = 0; i < 2; i++)
            CU(cuMemsetD32Async(data[i], step * (f.rank + 1), TENSOR_WORDS,
                                stream));
        rondel_plan_bind_stream(plan, stream);
        REQUIRE(rondel_plan_start(plan, &request) == RONDEL_OK);
        expect_held_by(&f, request, &held);
        CHECK_FILLED(data[0], step * fixture_sum(&f));
        CHECK_FILLED(data[1], step);
        CU(cuStreamDestroy(stream));
    }
    rondel_plan_free(plan);
    for (int i = 0; i < 2; i++)
        CU(cuMemFree(data[i]));
    fixture_stop(&f);
}

/* Calls linger until the wait, and so are fused. Only the last has a slow
 * producer. */
static void fused_calls_each_wait_for_their_own_stream(void)
{
    CUstream streams[3];
    CUdeviceptr data[3];
    rondel_request *requests[3];
    gate held;
    fixture f;

    fixture_start(&f, "RONDEL_LINGER_US", "1000000");
    fixture_check_usable(&f);
    for (int i = 0; i < 3; i++) {
        streams[i] = device_stream(CU_STREAM_NON_BLOCKING);
        data[i] = fixture_filled(STALE);
    }
    if (is_slow(&f))
        gate_close(&held, streams[2]);
    for (int i = 0; i < 3; i++)
        requests[i] = produce_and_submit(&f, data[i], streams[i]);
    expect_held_by(&f, requests[2], &held);
    for (int i = 0; i < 2; i++) {
        CHECK_OK(rondel_wait(requests[i]));
        rondel_release(requests[i]);
    }
    for (int i = 0; i < 3; i++) {
        CHECK_FILLED(data[i], fixture_sum(&f));
        CU(cuMemFree(data[i]));
        CU(cuStreamDestroy(streams[i]));
    }
    fixture_stop(&f);
}

/* Without that wait, the receiver's own late write would replace the result. */
static void a_broadcast_waits_for_its_receivers_streams(void)
{
    CUstream stream = device_stream(CU_STREAM_NON_BLOCKING);
    CUdeviceptr data = fixture_filled(STALE);
    rondel_tensor tensor = fixture_tensor(data, data);
    rondel_options options = fixture_options(stream);
    rondel_request *request;
    gate held;
    fixture f;

    start_warm(&f);
    if (is_slow(&f))
        gate_close(&held, stream);
    CU(cuMemsetD32Async(data, f.rank + 1, TENSOR_WORDS, stream));
    REQUIRE(rondel_broadcast_async(f.world, NULL, &tensor, 1, 0, &options,
                                   &request) == RONDEL_OK);
    if (is_slow(&f)) {
        fixture_check_stalls(request);
        gate_open(&held);
    }
    CHECK_OK(rondel_wait(request));
    rondel_release(request);
    CHECK_FILLED(data, 1);
    fixture_stop(&f);
    CU(cuMemFree(data));
    CU(cuStreamDestroy(stream));
}

/* Both ends are slow: the send must not read early, nor the receive write. */
static void sends_and_receives_wait_for_their_streams(void)
{
    CUstream stream = device_stream(CU_STREAM_NON_BLOCKING);
    CUdeviceptr sent = fixture_filled(STALE), received = fixture_filled(STALE);
    rondel_tensor tensor = fixture_tensor(sent, received);
    rondel_options options = fixture_options(stream);
    rondel_request *send, *receive;
    gate held;
    fixture f;

    start_warm(&f);
    if (is_slow(&f))
        gate_close(&held, stream);
    CU(cuMemsetD32Async(sent, f.rank + 1, TENSOR_WORDS, stream));
    CU(cuMemsetD32Async(received, STALE, TENSOR_WORDS, stream));
    CHECK_OK(rondel_send_async(f.world, &tensor, (f.rank + 1) % f.size, 0,
                               &options, &send));
    CHECK_OK(rondel_receive_async(f.world, &tensor, RONDEL_ANY_RANK, 0, NULL,
                                  &options, &receive));
    if (is_slow(&f)) {
        fixture_check_stalls(receive);
        gate_open(&held);
    }
    CHECK_OK(rondel_wait_stream(receive, stream));
    CHECK_OK(rondel_wait(send));
    CHECK_FILLED(received, f.rank > 0 ? f.rank : f.size);
    rondel_release(send);
    rondel_release(receive);
    fixture_stop(&f);
    CU(cuMemFree(sent));
    CU(cuMemFree(received));
    CU(cuStreamDestroy(stream));
}

/* An allocator whose memory is still in use by earlier work on the stream. */
typedef struct caching_allocator {
    CUcontext context;
    CUstream stream;
    CUdeviceptr memory;
    gate held;
    atomic_bool asked;
} caching_allocator;

static rondel_status allocate_in_use(const rondel_output *output, void **memory,
                                     void *arg)
{
    caching_allocator *self = arg;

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
    caching_allocator pool = {.stream = device_stream(CU_STREAM_NON_BLOCKING)};
    CUdeviceptr data = fixture_filled(fixture_rank() + 1);
    rondel_tensor tensor = fixture_tensor(data, 0);
    rondel_options options = fixture_options(pool.stream);
    rondel_request *request;
    fixture f;

    start_warm(&f);
    CU(cuCtxGetCurrent(&pool.context));
    pool.memory = device_allocate((size_t)f.size * TENSOR_BYTES);
    options.allocator = allocate_in_use;
    options.allocator_arg = &pool;
    CHECK_OK(
        rondel_allgather_async(f.world, NULL, &tensor, 1, &options, &request));
    while (!atomic_load(&pool.asked))
        CHECK_STATUS(rondel_wait_for(request, RONDEL_MS), RONDEL_PENDING);
    fixture_check_stalls(request);
    gate_open(&pool.held);
    CHECK_OK(rondel_wait(request));
    rondel_release(request);
    for (int rank = 0; rank < f.size; rank++)
        CHECK_FILLED(pool.memory + (size_t)rank * TENSOR_BYTES, rank + 1);
    CU(cuMemFree(pool.memory));
    fixture_stop(&f);
    CU(cuMemFree(data));
    CU(cuStreamDestroy(pool.stream));
}

static void later_work_on_the_stream_does_not_hold_a_call_up(void)
{
    CUstream stream = device_stream(CU_STREAM_NON_BLOCKING);
    CUdeviceptr data = fixture_filled(STALE);
    rondel_request *request;
    gate held;
    fixture f;

    start_warm(&f);
    request = produce_and_submit(&f, data, stream);
    gate_close(&held, stream);
    CHECK_OK(rondel_wait(request));
    gate_open(&held);
    rondel_release(request);
    CHECK_FILLED(data, fixture_sum(&f));
    fixture_stop(&f);
    CU(cuMemFree(data));
    CU(cuStreamDestroy(stream));
}

static void a_stream_that_waits_sees_the_result(void)
{
    CUstream producer = device_stream(CU_STREAM_NON_BLOCKING);
    CUstream consumer = device_stream(CU_STREAM_NON_BLOCKING);
    CUdeviceptr data = fixture_filled(STALE);
    uint32_t *seen;
    fixture f;

    CU(cuMemAllocHost((void **)&seen, TENSOR_BYTES));
    start_warm(&f);
    for (int step = 0; step < 30; step++) {
        rondel_request *request = produce_and_submit(&f, data, producer);

        CHECK_OK(rondel_wait_stream(request, consumer));
        CU(cuMemcpyDtoHAsync(seen, data, TENSOR_BYTES, consumer));
        CU(cuStreamSynchronize(consumer));
        CHECK(seen[0] == fixture_sum(&f) &&
                  seen[TENSOR_WORDS - 1] == fixture_sum(&f),
              "step %d saw %u and %u", step, seen[0], seen[TENSOR_WORDS - 1]);
        /* In the other steps, the name is reused without a wait on the host. */
        if (step % 4 == 3 || step == 29) {
            CHECK_OK(rondel_wait(request));
            CHECK_OK(rondel_wait_stream(request, consumer));
        }
        rondel_release(request);
    }
    fixture_stop(&f);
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
    CUdeviceptr data = fixture_filled(STALE);
    rondel_request *request;
    CUgraph graph;
    fixture f;

    start_warm(&f);
    CHECK_OK(rondel_wait(request = produce_and_submit(&f, data, stream)));
    rondel_release(request);
    CU(cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK_OK(rondel_wait(request = produce_and_submit(&f, data, stream)));
    rondel_release(request);
    CU(cuStreamEndCapture(captured, &graph));
    CU(cuThreadExchangeStreamCaptureMode(&mode));
    CHECK(mode == CU_STREAM_CAPTURE_MODE_GLOBAL,
          "the thread's mode has changed");
    CHECK_FILLED(data, fixture_sum(&f));
    fixture_stop(&f);
    CU(cuMemFree(data));
    CU(cuStreamDestroy(stream));
    CU(cuStreamDestroy(captured));
}

typedef struct callbacks {
    CUstream consumer;
    rondel_status status;
    atomic_int queued, done;
} callbacks;

static void order_consumer(rondel_request *request, rondel_status status,
                           void *arg)
{
    callbacks *seen = arg;

    seen->status = status;
    CHECK_STATUS(rondel_wait_stream(request, seen->consumer), status);
    seen->queued++;
}

static void note_done(rondel_request *request, rondel_status status, void *arg)
{
    callbacks *seen = arg;

    (void)request;
    CHECK_STATUS(status, seen->status);
    CHECK(seen->queued == 1, "the other callback ran %d times", seen->queued);
    seen->done++;
}

static void call_back_and_release(rondel_request *request, callbacks *seen)
{
    CHECK_STATUS(rondel_on_queued(request, NULL, seen), RONDEL_ERR_INVALID);
    CHECK_OK(rondel_on_queued(request, order_consumer, seen));
    CHECK_STATUS(rondel_on_queued(request, note_done, seen), RONDEL_ERR_STATE);
    CHECK_OK(rondel_on_done(request, note_done, seen));
    rondel_release(request);
    while (seen->queued == 0)
        sched_yield();
}

static void a_callback_orders_a_stream_once_the_call_is_queued(void)
{
    CUstream producer = device_stream(CU_STREAM_NON_BLOCKING);
    CUstream consumer = device_stream(CU_STREAM_NON_BLOCKING);
    CUdeviceptr data = fixture_filled(STALE), copy = fixture_filled(STALE);
    callbacks good = {.consumer = consumer}, bad = {.consumer = consumer};
    rondel_options refused = {.size = sizeof refused, .refusal = "a test"};
    rondel_request *request;
    fixture f;

    start_warm(&f);
    call_back_and_release(produce_and_submit(&f, data, producer), &good);
    CU(cuMemcpyDtoDAsync(copy, data, TENSOR_BYTES, consumer));
    CU(cuStreamSynchronize(consumer));
    CHECK_FILLED(copy, fixture_sum(&f));
    CHECK_OK(rondel_allreduce_async(f.world, NULL, NULL, 0, RONDEL_SUM,
                                    &refused, &request));
    call_back_and_release(request, &bad);
    fixture_stop(&f);
    CU_ASSERT(good.status == RONDEL_OK && good.done == 1);
    CU_ASSERT(bad.status == RONDEL_ERR_INVALID && bad.done == 1);
    CU(cuMemFree(data));
    CU(cuMemFree(copy));
    CU(cuStreamDestroy(consumer));
    CU(cuStreamDestroy(producer));
}

static void a_thread_keeps_its_context_or_its_lack_of_one(void)
{
    CUdeviceptr data = fixture_filled(1);
    rondel_tensor tensor = fixture_tensor(data, data);
    rondel_options options = fixture_options(NULL);
    CUcontext own, current;
    fixture f;

    fixture_start(&f, "RONDEL_GPU_BUFFER_BYTES", "4K");
    CU(cuCtxPopCurrent(&own));
    CHECK_OK(rondel_allreduce(f.world, NULL, &tensor, 1, RONDEL_SUM, &options));
    fixture_stop(&f);
    CU(cuCtxGetCurrent(&current));
    CHECK(current == NULL, "the engine left a context current");
    CU(cuCtxPushCurrent(own));
    CHECK_FILLED(data, f.size);
    CU(cuMemFree(data));
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(a_call_waits_for_a_slow_producer),
        TEST(a_plan_waits_for_the_stream_that_is_bound),
        TEST(fused_calls_each_wait_for_their_own_stream),
        TEST(a_broadcast_waits_for_its_receivers_streams),
        TEST(sends_and_receives_wait_for_their_streams),
        TEST(an_allocators_memory_is_written_in_stream_order),
        TEST(later_work_on_the_stream_does_not_hold_a_call_up),
        TEST(a_stream_that_waits_sees_the_result),
        TEST(a_call_goes_on_while_another_stream_is_captured),
        TEST(a_callback_orders_a_stream_once_the_call_is_queued),
        TEST(a_thread_keeps_its_context_or_its_lack_of_one),
        {0}};

    return fixture_main("stream order", tests, argc, argv);
}
