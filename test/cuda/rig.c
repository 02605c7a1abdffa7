#include "test/cuda/rig.h"

#include "test/cuda/standin/control.h"
#include "test/support/reference.h"

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A real driver has no such call. */
#pragma weak standin_live_objects

static int live_objects(void)
{
    return standin_live_objects ? standin_live_objects() : 0;
}

void rig_start(rig *r, const char *variable, const char *value)
{
    r->live_objects = live_objects();
    if (variable)
        setenv(variable, value, 1);
    REQUIRE(rondel_init(&r->engine) == RONDEL_OK);
    if (variable)
        unsetenv(variable);
    r->path = rig_path();
    r->world = rondel_world(r->engine);
    r->rank = rondel_rank(r->world);
    r->size = rondel_size(r->world);
}

void rig_stop(rig *r)
{
    if (r->path && rondel_gpu_path(r->world))
        CHECK_CONTAINS(rondel_gpu_path(r->world), r->path);
    rig_barrier();
    CHECK_OK(rondel_shutdown(r->engine));
    CHECK(live_objects() == r->live_objects, "%d driver objects have leaked",
          live_objects() - r->live_objects);
}

/* MPI_Barrier would spin, and starve the ranks that it waits for. */
void rig_barrier(void)
{
    MPI_Request request;
    int done;

    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    while (MPI_Test(&request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && !done)
        usleep(200);
}

int rig_rank(void)
{
    int rank;

    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    return rank;
}

int rig_gpu(void)
{
    return rig_rank() % device_count();
}

const char *rig_path(void)
{
    const char *path = getenv("RONDEL_GPU");

    return path ? path : "ipc";
}

bool rig_path_is(const char *name)
{
    return strcmp(rig_path(), name) == 0;
}

rondel_options rig_options(CUstream stream)
{
    rondel_options options = RONDEL_OPTIONS_INIT;

    options.memory = RONDEL_CUDA;
    options.stream = stream;
    return options;
}

rondel_tensor rig_tensor(CUdeviceptr input, CUdeviceptr output)
{
    static const int64_t shape[] = {RIG_WORDS};

    return rondel_tensor_of((void *)(uintptr_t)input, (void *)(uintptr_t)output,
                            RONDEL_INT32, 1, shape);
}

CUdeviceptr rig_filled(uint32_t word)
{
    CUdeviceptr address = device_allocate(RIG_BYTES);

    device_fill(address, word, RIG_WORDS);
    return address;
}

void rig_check_filled(CUdeviceptr address, uint32_t word, const char *file,
                      unsigned line)
{
    uint32_t words[RIG_WORDS];
    int i = 0;

    device_download(words, address, sizeof words);
    while (i < RIG_WORDS - 1 && words[i] == word)
        i++;
    suite_check(words[i] == word, file, line,
                "rank %d: word %d is %#x instead of %#x", rig_rank(), i,
                words[i], word);
}

uint32_t rig_sum(const rig *r)
{
    return (uint32_t)(r->size * (r->size + 1) / 2);
}

void rig_check_usable(const rig *r)
{
    CUdeviceptr data = rig_filled(r->rank + 1);
    rondel_tensor tensor = rig_tensor(data, data);
    rondel_options options = rig_options(NULL);

    CHECK_OK(
        rondel_allreduce(r->world, "usable", &tensor, 1, RONDEL_SUM, &options));
    CHECK_FILLED(data, rig_sum(r));
    CU(cuMemFree(data));
}

/* Ranks with one seed would dawdle in step. */
static void seed_this_rank(void)
{
    const char *given = getenv("STANDIN_SEED");
    char seed[32];

    snprintf(seed, sizeof seed, "%lu",
             (given ? strtoul(given, NULL, 10) : 1) * 64 + rig_rank());
    setenv("STANDIN_SEED", seed, 1);
}

/* NCCL lets ranks share a GPU if it takes them to be on different hosts. */
static void deceive_nccl(void)
{
    char host[32];
    int size;

    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (size <= device_count())
        return;
    snprintf(host, sizeof host, "host%d", rig_rank());
    setenv("NCCL_HOSTID", host, 1);
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
}

void rig_enter(void)
{
    const char *hosts = getenv("TEST_HOSTS"); /* a letter for each rank */

    if (hosts)
        setenv("RONDEL_HOST_ID", (char[]){hosts[rig_rank()], '\0'}, 1);
    seed_this_rank();
    setenv("RONDEL_GPU", rig_path(), 0);
    if (rig_path_is("nccl"))
        deceive_nccl();
    reference_use_exact_values(rig_path_is("nccl"));
    device_enter(rig_gpu());
}

int rig_main(const char *name, const suite_test *tests, int argc, char **argv)
{
    int provided, status;

    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    rig_enter();
    status = suite_run(name, tests, argc, argv, rig_rank() != 0);
    device_leave(rig_gpu());
    MPI_Finalize();
    return status;
}
