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
static int spawn(const char *child, const char *argument)
{
    const char *argv[] = {"semantics", "--child", child, argument, NULL};
    pid_t pid;
    int status;

    REQUIRE(posix_spawn(&pid, "/proc/self/exe", NULL, NULL, (char **)argv,
                        environ) == 0);
    REQUIRE(waitpid(pid, &status, 0) == pid);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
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

    for (size_t i = 0; i < sizeof handle.reserved; i++) {
        const char digits[] = {hex[2 * i], hex[2 * i + 1], 0};

        handle.reserved[i] = (char)strtoul(digits, NULL, 16);
    }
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
    for (size_t i = 0; i < sizeof handle.reserved; i++)
        snprintf(hex + 2 * i, 3, "%02x", (unsigned char)handle.reserved[i]);
    CHECK(spawn("import", hex) == 0, "the importer failed");
    CHECK(device_word(address) == NEW, "the importer's write is lost");
    CU(cuMemFree(address));
}

static int run_child(const char *child, const char *argument)
{
    if (strcmp(child, "read") == 0)
        return child_reads_device_memory();
    if (strcmp(child, "load") == 0)
        return child_loads_at(strtoull(argument, NULL, 0));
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
        TEST(a_new_thread_can_look_up_addresses_but_not_allocate),
        TEST(host_addresses_are_not_device_memory),
        TEST(an_empty_grid_is_refused),
        TEST(a_host_read_of_device_memory_faults),
        TEST(a_bad_access_is_a_fault_that_sticks),
        TEST(only_another_process_can_import_memory),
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
