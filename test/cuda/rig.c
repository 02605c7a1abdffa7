#include "test/cuda/rig.h"

#include "test/cuda/standin/control.h"

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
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
    r->world = rondel_world(r->engine);
    r->rank = rondel_rank(r->world);
    r->size = rondel_size(r->world);
}

void rig_stop(rig *r)
{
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

int rig_main(const char *name, const suite_test *tests, int argc, char **argv)
{
    int provided, status;

    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    seed_this_rank();
    device_enter(rig_gpu());
    status = suite_run(name, tests, argc, argv, rig_rank() != 0);
    device_leave(rig_gpu());
    MPI_Finalize();
    return status;
}
