#include "test/cuda/fixture.h"

#include "core/util/util.h"
#include "test/cuda/standin/control.h"
#include "test/support/reference.h"

#include <inttypes.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A real driver has no such calls. */
#pragma weak standin_count
#pragma weak standin_live_objects
#pragma weak standin_reset_counts
#pragma weak standin_stalled_event_queries
#pragma weak standin_stalled_stream_queries

static int live_objects(void)
{
    return standin_live_objects ? standin_live_objects() : 0;
}

void fixture_start(fixture *f, const char *variable, const char *value)
{
    *f = (fixture){.live_objects = live_objects()};
    if (variable)
        setenv(variable, value, 1);
    REQUIRE(rondel_init(&f->engine) == RONDEL_OK);
    if (variable)
        unsetenv(variable);
    f->path = fixture_path();
    f->world = rondel_world(f->engine);
    f->rank = rondel_rank(f->world);
    f->size = rondel_size(f->world);
}

void fixture_stop(fixture *f)
{
    if (f->path && rondel_gpu_path(f->world))
        CHECK_CONTAINS(rondel_gpu_path(f->world), f->path);
    fixture_barrier();
    CHECK_OK(rondel_shutdown(f->engine));
    if (!f->may_strand)
        fixture_check_leaks(f);
}

void fixture_check_leaks(const fixture *f)
{
    /* A thread that was still connecting or aborting NCCL cleans up by itself.
     */
    for (int naps = 0; naps < 5000 && live_objects() != f->live_objects; naps++)
        usleep(1000);
    CHECK(live_objects() == f->live_objects, "%d driver objects have leaked",
          live_objects() - f->live_objects);
}

/* MPI_Barrier would spin, and starve the ranks that it waits for. */
void fixture_barrier(void)
{
    MPI_Request request;
    int done;

    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    while (MPI_Test(&request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && !done)
        usleep(200);
}

int fixture_rank(void)
{
    int rank;

    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    return rank;
}

int fixture_gpu(void)
{
    return fixture_rank() % device_count();
}

const char *fixture_path(void)
{
    const char *path = getenv("RONDEL_GPU");

    return path ? path : "ipc";
}

bool fixture_path_is(const char *name)
{
    return strcmp(fixture_path(), name) == 0;
}

rondel_options fixture_options(CUstream stream)
{
    rondel_options options = RONDEL_OPTIONS_INIT;

    options.memory = RONDEL_CUDA;
    options.stream = stream;
    return options;
}

rondel_tensor fixture_tensor(CUdeviceptr input, CUdeviceptr output)
{
    static const int64_t shape[] = {TENSOR_WORDS};

    return rondel_tensor_of((void *)(uintptr_t)input, (void *)(uintptr_t)output,
                            RONDEL_INT32, 1, shape);
}

CUdeviceptr fixture_filled(uint32_t word)
{
    CUdeviceptr address = device_allocate(TENSOR_BYTES);

    device_fill(address, word, TENSOR_WORDS);
    return address;
}

void fixture_check_filled(CUdeviceptr address, uint32_t word, const char *file,
                          unsigned line)
{
    uint32_t words[TENSOR_WORDS];
    int i = 0;

    device_download(words, address, sizeof words);
    while (i < TENSOR_WORDS - 1 && words[i] == word)
        i++;
    suite_check(words[i] == word, file, line,
                "rank %d: word %d is %#x instead of %#x", fixture_rank(), i,
                words[i], word);
}

uint32_t fixture_sum(const fixture *f)
{
    return (uint32_t)(f->size * (f->size + 1) / 2);
}

void fixture_check_usable(const fixture *f)
{
    CUdeviceptr data = fixture_filled(f->rank + 1);
    rondel_tensor tensor = fixture_tensor(data, data);
    rondel_options options = fixture_options(NULL);

    CHECK_OK(
        rondel_allreduce(f->world, "usable", &tensor, 1, RONDEL_SUM, &options));
    CHECK_FILLED(data, fixture_sum(f));
    CU(cuMemFree(data));
}

/* The second query shows that the engine has acted on the first. */
static void check_pending_until(rondel_request *request,
                                unsigned (*stalled_queries)(void))
{
    unsigned enough = stalled_queries ? stalled_queries() + 2 : 0;
    uint64_t step_ns =
        (stalled_queries ? 1000 : REAL_DRIVER_STALL_US) * RONDEL_US;

    while (CHECK_STATUS(rondel_wait_for(request, step_ns), RONDEL_PENDING) &&
           stalled_queries && stalled_queries() < enough)
        continue;
}

void fixture_check_stalls(rondel_request *request)
{
    check_pending_until(request, standin_stalled_event_queries);
}

void fixture_check_abort_stalls(rondel_request *request)
{
    check_pending_until(request, standin_stalled_stream_queries);
}

void fixture_reset_counts(void)
{
    if (standin_reset_counts)
        standin_reset_counts();
}

void fixture_check_count(const char *counter, uint64_t expected,
                         const char *file, unsigned line)
{
    uint64_t count = standin_count ? standin_count(counter) : expected;

    suite_check(count == expected, file, line,
                "rank %d: %s is %" PRIu64 ", not %" PRIu64, fixture_rank(),
                counter, count, expected);
}

/* Each rank gets its own seed, or all would have the same random delays. */
static void seed_this_rank(void)
{
    const char *given = getenv("STANDIN_SEED");
    char seed[32];

    snprintf(seed, sizeof seed, "%lu",
             (given ? strtoul(given, NULL, 10) : 1) * 64 + fixture_rank());
    setenv("STANDIN_SEED", seed, 1);
}

/* NCCL lets ranks share a GPU if it takes them to be on different hosts. */
static void fake_nccl_hosts(void)
{
    char host[32];
    int size;

    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (size <= device_count())
        return;
    snprintf(host, sizeof host, "host%d", fixture_rank());
    setenv("NCCL_HOSTID", host, 1);
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
}

void fixture_enter(void)
{
    const char *hosts = getenv("TEST_HOSTS"); /* a letter for each rank */

    if (hosts)
        setenv("RONDEL_HOST_ID", (char[]){hosts[fixture_rank()], '\0'}, 1);
    seed_this_rank();
    setenv("RONDEL_GPU", fixture_path(), 0);
    if (fixture_path_is("nccl"))
        fake_nccl_hosts();
    /* The reference rounds once. Tests of NCCL's own arithmetic set this to 0.
     */
    setenv("RONDEL_GPU_ROUND_ONCE", "1", 0);
    reference_use_exact_values(fixture_path_is("nccl"));
    device_enter(fixture_gpu());
}

int fixture_main(const char *name, const suite_test *tests, int argc,
                 char **argv)
{
    int provided, status;

    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    fixture_enter();
    status = suite_run(name, tests, argc, argv, fixture_rank() != 0);
    device_leave(fixture_gpu());
    MPI_Finalize();
    return status;
}
