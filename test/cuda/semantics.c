/* Tests what the engine assumes of a CUDA driver. The stand-in is only useful
 * if it agrees with a real driver, so this program runs on either. */
#include "core/util/util.h"
#include "ops/cuda/driver/launch.h"
#include "test/cuda/device.h"
#include "test/cuda/standin/control.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#pragma weak standin_stalled_stream_queries

enum { OLD = 1, NEW = 2, FAULTED = 42, INTERVAL_US = 20000 };

static rondel_cuda_driver driver;
static rondel_gpu gpu;

static rondel_status launch(rondel_reduce_args *args)
{
    rondel_status status = RONDEL_OK;

    rondel__stream_reduce((rondel_gpu_stream){&gpu, gpu.streams[0], &status},
                          RONDEL_INT8, args);
    return status;
}

/* ---- Order --------------------------------------------------------------- */

/* A stream that will turn a word from OLD to NEW once its gate opens. */
typedef struct producer {
    CUdeviceptr word;
    CUstream stream;
    CUevent written;
    gate held;
    uint32_t *seen; /* pinned, for a consumer to copy the word to */
} producer;

static void producer_start(producer *slow, unsigned stream_flags)
{
    slow->word = device_allocate(sizeof(uint32_t));
    slow->stream = device_stream(stream_flags);
    slow->written = device_event();
    CU(cuMemAllocHost((void **)&slow->seen, sizeof *slow->seen));
    device_fill(slow->word, OLD, 1);
    gate_close(&slow->held, slow->stream);
    CU(cuMemsetD32Async(slow->word, NEW, 1, slow->stream));
    CU(cuEventRecord(slow->written, slow->stream));
}

static void producer_end(producer *slow)
{
    gate_open(&slow->held);
    CU(cuStreamSynchronize(slow->stream));
    CU(cuMemFreeHost(slow->seen));
    CU(cuEventDestroy(slow->written));
    CU(cuStreamDestroy(slow->stream));
    CU(cuMemFree(slow->word));
}

static void consume(producer *slow, CUstream stream)
{
    CU(cuMemcpyDtoHAsync(slow->seen, slow->word, sizeof *slow->seen, stream));
}

static void expect_stale(producer *slow, CUstream stream)
{
    consume(slow, stream);
    CU(cuStreamSynchronize(stream));
    CHECK(*slow->seen == OLD, "the consumer saw %u", *slow->seen);
    producer_end(slow);
}

/* Returns once the stream has stalled, or has wrongly finished. */
static void await_stall(CUstream stream)
{
    unsigned before;

    if (!standin_stalled_stream_queries) {
        usleep(REAL_DRIVER_STALL_US);
        return;
    }
    before = standin_stalled_stream_queries();
    while (cuStreamQuery(stream) == CUDA_ERROR_NOT_READY &&
           standin_stalled_stream_queries() == before)
        sched_yield();
}

static void expect_held_then_fresh(producer *slow, CUstream stream)
{
    consume(slow, stream);
    await_stall(stream);
    CHECK_CU(cuStreamQuery(stream), CUDA_ERROR_NOT_READY);
    gate_open(&slow->held);
    CU(cuStreamSynchronize(stream));
    CHECK(*slow->seen == NEW, "the consumer saw %u", *slow->seen);
    producer_end(slow);
}

static void a_missing_wait_reads_stale_data(void)
{
    producer slow;

    producer_start(&slow, CU_STREAM_NON_BLOCKING);
    expect_stale(&slow, gpu.streams[0]);
}

static void a_wait_orders_two_streams(void)
{
    producer slow;

    producer_start(&slow, CU_STREAM_NON_BLOCKING);
    CHECK_CU(cuEventQuery(slow.written), CUDA_ERROR_NOT_READY);
    CU(cuStreamWaitEvent(gpu.streams[0], slow.written, 0));
    expect_held_then_fresh(&slow, gpu.streams[0]);
}

static void a_wait_outlasts_a_later_record_and_the_event(void)
{
    CUevent event = device_event();
    CUstream idle = device_stream(CU_STREAM_NON_BLOCKING);
    producer slow;

    producer_start(&slow, CU_STREAM_NON_BLOCKING);
    CU(cuEventRecord(event, slow.stream));
    CU(cuStreamWaitEvent(gpu.streams[0], event, 0));
    CU(cuEventRecord(event, idle));
    CU(cuEventDestroy(event));
    expect_held_then_fresh(&slow, gpu.streams[0]);
    CU(cuStreamDestroy(idle));
}

/* If a copy blocked, the host would hang at the closed gate. */
static void copies_with_registered_memory_do_not_block(void)
{
    enum { BYTES = 1 << 20 };
    uint32_t *host = aligned_alloc(BYTES, BYTES);
    CUdeviceptr other = device_allocate(BYTES);
    producer slow;

    REQUIRE(host != NULL);
    CU(cuMemHostRegister(host, BYTES, 0));
    producer_start(&slow, CU_STREAM_NON_BLOCKING);
    *host = 0;
    CU(cuMemcpyDtoHAsync(host, slow.word, sizeof *host, slow.stream));
    CU(cuMemcpyHtoDAsync(other, host, BYTES, slow.stream));
    CHECK_CU(cuStreamQuery(slow.stream), CUDA_ERROR_NOT_READY);
    producer_end(&slow);
    CHECK(device_word(other) == NEW, "the copy back did not wait");
    CU(cuMemHostUnregister(host));
    CU(cuMemFree(other));
    free(host);
}

static void events_on_two_streams_share_a_clock(void)
{
    CUevent begin, end;
    producer slow;
    float ms = 0;

    CU(cuEventCreate(&begin, CU_EVENT_DEFAULT));
    CU(cuEventCreate(&end, CU_EVENT_DEFAULT));
    CU(cuEventRecord(begin, gpu.streams[0]));
    CU(cuStreamSynchronize(gpu.streams[0]));
    producer_start(&slow, CU_STREAM_NON_BLOCKING);
    CU(cuEventRecord(end, slow.stream));
    usleep(INTERVAL_US); /* the interval that the events must measure */
    CHECK_CU(cuEventElapsedTime(&ms, begin, end), CUDA_ERROR_NOT_READY);
    producer_end(&slow);
    CU(cuEventElapsedTime(&ms, begin, end));
    CHECK(ms >= INTERVAL_US / 1e3, "the gate held for only %g ms", ms);
    CU(cuEventDestroy(begin));
    CU(cuEventDestroy(end));
}

static void an_unrecorded_event_counts_as_done(void)
{
    CUevent event = device_event();
    producer slow;

    producer_start(&slow, CU_STREAM_NON_BLOCKING);
    CHECK_CU(cuEventQuery(event), CUDA_SUCCESS);
    CU(cuStreamWaitEvent(gpu.streams[0], event, 0));
    CU(cuEventRecord(event, slow.stream));
    expect_stale(&slow, gpu.streams[0]);
    CU(cuEventDestroy(event));
}

static void the_default_stream_follows_blocking_streams_only(void)
{
    producer slow;

    producer_start(&slow, CU_STREAM_DEFAULT);
    expect_held_then_fresh(&slow, NULL);
    producer_start(&slow, CU_STREAM_NON_BLOCKING);
    expect_stale(&slow, NULL);
}

static void *read_on_own_stream(void *slow)
{
    REQUIRE(rondel__gpu_enter(&gpu) == RONDEL_OK);
    consume(slow, CU_STREAM_PER_THREAD);
    CU(cuStreamSynchronize(CU_STREAM_PER_THREAD));
    rondel__gpu_leave(&gpu);
    return NULL;
}

static void each_thread_has_a_stream_of_its_own(void)
{
    pthread_t thread;
    producer slow;

    producer_start(&slow, CU_STREAM_NON_BLOCKING);
    CU(cuStreamWaitEvent(CU_STREAM_PER_THREAD, slow.written, 0));
    REQUIRE(pthread_create(&thread, NULL, read_on_own_stream, &slow) == 0);
    pthread_join(thread, NULL);
    CHECK(*slow.seen == OLD, "the other thread saw %u", *slow.seen);
    expect_held_then_fresh(&slow, CU_STREAM_PER_THREAD);
}

static void a_contexts_event_follows_all_its_streams(void)
{
    CUevent event = device_event();
    CUcontext context;
    producer slow;

    producer_start(&slow, CU_STREAM_NON_BLOCKING);
    CU(cuCtxGetCurrent(&context));
    CU(cuCtxRecordEvent(context, event));
    CU(cuStreamWaitEvent(gpu.streams[0], event, 0));
    expect_held_then_fresh(&slow, gpu.streams[0]);
    CU(cuEventDestroy(event));
}

/* If either call blocked, the host would hang at the closed gate. */
static void memory_can_come_and_go_in_stream_order(void)
{
    CUdeviceptr between;
    producer slow;

    /* The first allocation may set up the pool. */
    CU(cuMemAllocAsync(&between, sizeof(uint32_t), gpu.streams[0]));
    CU(cuMemFreeAsync(between, gpu.streams[0]));
    producer_start(&slow, CU_STREAM_NON_BLOCKING);
    CU(cuMemAllocAsync(&between, sizeof(uint32_t), slow.stream));
    CU(cuMemcpyDtoDAsync(between, slow.word, sizeof(uint32_t), slow.stream));
    CU(cuMemsetD32Async(slow.word, 0, 1, slow.stream));
    CU(cuMemcpyDtoDAsync(slow.word, between, sizeof(uint32_t), slow.stream));
    CU(cuMemFreeAsync(between, slow.stream));
    expect_held_then_fresh(&slow, slow.stream);
}

/* ---- Graphs -------------------------------------------------------------- */

static void follow(CUstream waiter, CUstream other)
{
    CUevent event = device_event();

    CU(cuEventRecord(event, other));
    CU(cuStreamWaitEvent(waiter, event, 0));
    CU(cuEventDestroy(event));
}

static bool is_captured(CUstream stream)
{
    CUstreamCaptureStatus status;

    CU(cuStreamIsCapturing(stream, &status));
    return status == CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

/* Captures copies of three words, each to the next. The second is made on a
 * stream that is forked and joined. */
static CUgraph capture_copies(CUdeviceptr words)
{
    CUstream origin = gpu.streams[0], side = gpu.streams[1];
    CUgraph graph;

    CU(cuStreamBeginCapture(origin, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CU(cuMemcpyDtoDAsync(words + 4, words, 4, origin));
    follow(side, origin);
    CHECK(is_captured(side), "an event did not draw a stream into a capture");
    CU(cuMemcpyDtoDAsync(words + 8, words + 4, 4, side));
    follow(origin, side);
    CU(cuMemcpyDtoDAsync(words + 12, words + 8, 4, origin));
    CU(cuStreamEndCapture(origin, &graph));
    CHECK(!is_captured(side), "a stream outlasted its capture");
    return graph;
}

static void captured_work_runs_at_each_launch_and_not_before(void)
{
    CUdeviceptr words = device_allocate(16);
    CUgraphExec exec;
    CUgraph graph;

    device_fill(words, 0, 4);
    device_fill(words, OLD, 1);
    graph = capture_copies(words);
    CU(cuGraphInstantiate(&exec, graph, 0));
    CU(cuGraphDestroy(graph));
    CU(cuCtxSynchronize());
    CHECK(device_word(words + 4) == 0, "work ran while it was captured");
    for (uint32_t value = 1; value <= 20; value++) {
        device_fill(words, value, 1);
        CU(cuGraphLaunch(exec, NULL));
        CHECK(device_word(words + 12) == value, "launch %u went wrong", value);
    }
    CU(cuGraphExecDestroy(exec));
    CU(cuMemFree(words));
}

static void expect_capture_to_end_with(CUresult expected)
{
    CUgraph graph = NULL;

    CHECK_CU(cuStreamEndCapture(gpu.streams[0], &graph), expected);
    if (graph)
        CU(cuGraphDestroy(graph));
}

static void *query_relaxed(void *event)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;

    REQUIRE(rondel__gpu_enter(&gpu) == RONDEL_OK);
    CU(cuThreadExchangeStreamCaptureMode(&mode));
    CHECK_CU(cuEventQuery(event), CUDA_SUCCESS);
    rondel__gpu_leave(&gpu);
    return NULL;
}

static void only_a_relaxed_thread_leaves_a_capture_valid(void)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    CUevent event = device_event();
    CUdeviceptr address;
    pthread_t thread;

    CU(cuEventRecord(event, gpu.streams[1]));
    CU(cuEventSynchronize(event));
    CU(cuStreamBeginCapture(gpu.streams[0], CU_STREAM_CAPTURE_MODE_GLOBAL));
    REQUIRE(pthread_create(&thread, NULL, query_relaxed, event) == 0);
    pthread_join(thread, NULL);
    CHECK(is_captured(gpu.streams[0]), "a relaxed query spoilt a capture");
    CU(cuThreadExchangeStreamCaptureMode(&mode));
    CHECK_CU(cuMemAlloc(&address, 1), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    CU(cuThreadExchangeStreamCaptureMode(&mode));
    expect_capture_to_end_with(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    CU(cuEventDestroy(event));
}

static void a_capture_cannot_depend_on_work_outside_it(void)
{
    producer slow;

    producer_start(&slow, CU_STREAM_NON_BLOCKING);
    CU(cuStreamBeginCapture(gpu.streams[0], CU_STREAM_CAPTURE_MODE_RELAXED));
    CHECK_CU(cuStreamWaitEvent(gpu.streams[0], slow.written, 0),
             CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    expect_capture_to_end_with(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    producer_end(&slow);
}

static void a_contexts_event_spoils_a_capture(void)
{
    CUevent event = device_event();
    CUcontext context;

    CU(cuCtxGetCurrent(&context));
    CU(cuStreamBeginCapture(gpu.streams[0], CU_STREAM_CAPTURE_MODE_RELAXED));
    CHECK_CU(cuCtxRecordEvent(context, event),
             CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    expect_capture_to_end_with(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    CU(cuEventDestroy(event));
}

/* ---- Contexts and addresses ---------------------------------------------- */

static CUresult look_up(CUdeviceptr address, unsigned *type, size_t *remaining)
{
    CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                                        CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    CUdeviceptr start = 0;
    size_t bytes = 0;
    void *values[] = {type, &start, &bytes};
    CUresult result = cuPointerGetAttributes(3, attributes, values, address);

    *remaining = start + bytes - address;
    return result;
}

static void *use_without_context(void *address)
{
    CUdeviceptr more;
    unsigned type = 0;
    size_t remaining;

    CHECK_CU(cuMemAlloc(&more, 1), CUDA_ERROR_INVALID_CONTEXT);
    CHECK_CU(look_up((uintptr_t)address + 100, &type, &remaining),
             CUDA_SUCCESS);
    CHECK(type == CU_MEMORYTYPE_DEVICE && remaining == 4096 - 100,
          "type %u, with %zu bytes left", type, remaining);
    return NULL;
}

static void a_new_thread_can_look_up_addresses_but_not_allocate(void)
{
    CUdeviceptr address = device_allocate(4096);
    pthread_t thread;

    REQUIRE(pthread_create(&thread, NULL, use_without_context,
                           (void *)(uintptr_t)address) == 0);
    pthread_join(thread, NULL);
    CU(cuMemFree(address));
}

static void host_addresses_are_not_device_memory(void)
{
    unsigned type = 0;
    size_t remaining;
    void *pinned;

    CHECK_CU(look_up((uintptr_t)&remaining, &type, &remaining), CUDA_SUCCESS);
    CHECK(type == 0, "the stack has type %u", type);
    CU(cuMemAllocHost(&pinned, 64));
    CHECK_CU(look_up((uintptr_t)pinned, &type, &remaining), CUDA_SUCCESS);
    CHECK(type == CU_MEMORYTYPE_HOST, "pinned memory has type %u", type);
    CU(cuMemFreeHost(pinned));
}

static void an_empty_grid_is_refused(void)
{
    rondel_reduce_args args = {0};

    CHECK_STATUS(launch(&args), RONDEL_ERR_CUDA);
    CHECK_CU(cuStreamSynchronize(gpu.streams[0]), CUDA_SUCCESS);
}

/* ---- What needs a process of its own ------------------------------------- */

/* Runs this program again, as one of the children below. */
static pid_t start_child(const char *child, const char *argument)
{
    const char *argv[] = {"semantics", "--child", child, argument, NULL};
    pid_t pid;

    REQUIRE(posix_spawn(&pid, "/proc/self/exe", NULL, NULL, (char **)argv,
                        environ) == 0);
    return pid;
}

static int await_child(pid_t pid)
{
    int status;

    REQUIRE(waitpid(pid, &status, 0) == pid);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

static int spawn(const char *child, const char *argument)
{
    return await_child(start_child(child, argument));
}

static void to_hex(char *hex, const void *data, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        snprintf(hex + 2 * i, 3, "%02x", ((const unsigned char *)data)[i]);
}

static void from_hex(void *data, size_t bytes, const char *hex)
{
    for (size_t i = 0; i < bytes; i++) {
        const char digits[] = {hex[2 * i], hex[2 * i + 1], 0};

        ((unsigned char *)data)[i] = (unsigned char)strtoul(digits, NULL, 16);
    }
}

static void on_fault(int signal)
{
    (void)signal;
    _exit(FAULTED);
}

static int child_reads_device_memory(void)
{
    CUdeviceptr address = device_allocate(4096);

    signal(SIGSEGV, on_fault);
    signal(SIGBUS, on_fault);
    return *(volatile char *)(uintptr_t)address & 1;
}

static void a_host_read_of_device_memory_faults(void)
{
    CHECK(spawn("read", "") == FAULTED, "the read went through");
}

/* Makes a kernel load a word at an offset from an allocation. */
static int child_loads_at(uint64_t offset)
{
    CUdeviceptr address = device_allocate(4096), more;
    rondel_reduce_args args = {.op = RONDEL_SUM,
                               .ranks = 1,
                               .words = 1,
                               .to = address,
                               .from = {address + offset}};
    CUresult result;

    REQUIRE(launch(&args) == RONDEL_OK);
    result = cuStreamSynchronize(gpu.streams[0]);
    REQUIRE(cuMemAlloc(&more, 1) == result);
    return result == CUDA_SUCCESS ? 0 : FAULTED;
}

static void a_bad_access_is_a_fault_that_sticks(void)
{
    CHECK(spawn("load", "16") == 0, "a good load failed");
    CHECK(spawn("load", "4") == FAULTED, "a misaligned load went through");
    CHECK(spawn("load", "0x100000000000") == FAULTED, "a wild load did");
}

static int child_imports(const char *hex)
{
    CUipcMemHandle handle;
    CUdeviceptr address;

    from_hex(&handle, sizeof handle, hex);
    CU(cuIpcOpenMemHandle(&address, handle,
                          CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    REQUIRE(device_word(address) == OLD);
    device_fill(address, NEW, 1);
    CU(cuIpcCloseMemHandle(address));
    return 0;
}

static void only_another_process_can_import_memory(void)
{
    CUdeviceptr address = device_allocate(2 * RONDEL_MIB), again;
    CUipcMemHandle handle;
    char hex[2 * sizeof handle.reserved + 1];

    device_fill(address, OLD, 1);
    CU(cuIpcGetMemHandle(&handle, address));
    CHECK(cuIpcOpenMemHandle(&again, handle,
                             CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) !=
              CUDA_SUCCESS,
          "the exporter imported its own memory");
    to_hex(hex, &handle, sizeof handle);
    CHECK(spawn("import", hex) == 0, "the importer failed");
    CHECK(device_word(address) == NEW, "the importer's write is lost");
    CU(cuMemFree(address));
}

/* What a child needs to read a word once an event has been reached. */
typedef struct exported {
    CUipcMemHandle memory;
    CUipcEventHandle written;
    int has_waited; /* a pipe to the parent */
} exported;

static int child_waits(const char *hex)
{
    CUdeviceptr address;
    CUevent written;
    exported given;
    uint32_t *seen;

    from_hex(&given, sizeof given, hex);
    CU(cuMemAllocHost((void **)&seen, sizeof *seen));
    CU(cuIpcOpenMemHandle(&address, given.memory,
                          CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    CU(cuIpcOpenEventHandle(&written, given.written));
    REQUIRE(cuEventQuery(written) == CUDA_ERROR_NOT_READY);
    CU(cuStreamWaitEvent(gpu.streams[0], written, 0));
    CU(cuMemcpyDtoHAsync(seen, address, sizeof *seen, gpu.streams[0]));
    await_stall(gpu.streams[0]);
    REQUIRE(write(given.has_waited, "", 1) == 1);
    CU(cuStreamSynchronize(gpu.streams[0]));
    CU(cuEventDestroy(written));
    CU(cuIpcCloseMemHandle(address));
    return (int)*seen;
}

/* The child's host goes on while its stream waits. A later record, which is not
 * reached until the child has ended, does not hold that stream up. */
static void another_process_waits_for_an_events_latest_record(void)
{
    char hex[2 * sizeof(exported) + 1], byte;
    exported made = {0};
    CUevent written;
    producer slow;
    int ends[2];
    gate later;
    pid_t child;

    REQUIRE(pipe(ends) == 0);
    made.has_waited = ends[1];
    CU(cuEventCreate(&written,
                     CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING));
    CU(cuIpcGetEventHandle(&made.written, written));
    producer_start(&slow, CU_STREAM_NON_BLOCKING);
    CU(cuIpcGetMemHandle(&made.memory, slow.word));
    CU(cuEventRecord(written, slow.stream));
    to_hex(hex, &made, sizeof made);
    child = start_child("wait", hex);
    close(ends[1]);
    CHECK(read(ends[0], &byte, 1) == 1, "the child did not get to wait");
    close(ends[0]);
    gate_close(&later, slow.stream);
    CU(cuEventRecord(written, slow.stream));
    gate_open(&slow.held);
    CHECK(await_child(child) == NEW, "the child did not see the word");
    gate_open(&later);
    producer_end(&slow);
    CU(cuEventDestroy(written));
}

static int run_child(const char *child, const char *argument)
{
    if (strcmp(child, "read") == 0)
        return child_reads_device_memory();
    if (strcmp(child, "load") == 0)
        return child_loads_at(strtoull(argument, NULL, 0));
    if (strcmp(child, "wait") == 0)
        return child_waits(argument);
    return child_imports(argument);
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(a_missing_wait_reads_stale_data),
        TEST(a_wait_orders_two_streams),
        TEST(a_wait_outlasts_a_later_record_and_the_event),
        TEST(copies_with_registered_memory_do_not_block),
        TEST(events_on_two_streams_share_a_clock),
        TEST(an_unrecorded_event_counts_as_done),
        TEST(the_default_stream_follows_blocking_streams_only),
        TEST(each_thread_has_a_stream_of_its_own),
        TEST(a_contexts_event_follows_all_its_streams),
        TEST(memory_can_come_and_go_in_stream_order),
        TEST(captured_work_runs_at_each_launch_and_not_before),
        TEST(only_a_relaxed_thread_leaves_a_capture_valid),
        TEST(a_capture_cannot_depend_on_work_outside_it),
        TEST(a_contexts_event_spoils_a_capture),
        TEST(a_new_thread_can_look_up_addresses_but_not_allocate),
        TEST(host_addresses_are_not_device_memory),
        TEST(an_empty_grid_is_refused),
        TEST(a_host_read_of_device_memory_faults),
        TEST(a_bad_access_is_a_fault_that_sticks),
        TEST(only_another_process_can_import_memory),
        TEST(another_process_waits_for_an_events_latest_record),
        {0}};
    int status;

    REQUIRE(rondel__cuda_load(&driver) == RONDEL_OK);
    REQUIRE(rondel__gpu_open(&gpu, &driver, 0) == RONDEL_OK);
    REQUIRE(rondel__gpu_enter(&gpu) == RONDEL_OK);
    if (argc == 4 && strcmp(argv[1], "--child") == 0)
        _exit(run_child(argv[2], argv[3]));
    status = suite_run("driver semantics", tests, argc, argv, false);
    rondel__gpu_leave(&gpu);
    rondel__gpu_close(&gpu);
    return status;
}
