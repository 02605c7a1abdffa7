/*
 * Measures the figures of `./dev gpu-check`, on TEST_MODEL's float32 gradients.
 *
 * `measure kernels` compares packing and reducing with the device's own copy.
 * `measure sets` compares Rondel with NCCL alone, under mpirun. Each figure is
 * the median of TEST_SAMPLES runs, after one to warm up.
 */
#include "bench/common/models.h"
#include "core/util/util.h"
#include "ops/cuda/driver/launch.h"
#include "ops/cuda/driver/nccl_library.h"
#include "test/cuda/fixture.h"

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TARGET 0.9
#define ROUND_BYTES (32 * RONDEL_MIB)  /* the engine's default */
#define BUCKET_BYTES (25 * RONDEL_MIB) /* PyTorch DDP's */
#define TENSOR_ALIGNMENT 512           /* that of PyTorch's allocator */

enum { MOST_SAMPLES = 101 };

typedef struct workload {
    const bench_model *model;
    size_t bytes;           /* of all tensors */
    CUdeviceptr tensors[2]; /* where they lie, each aligned */
    CUdeviceptr flat;
    rondel_gpu_stream stream;
    fixture fixture;
    rondel_nccl nccl;
    rondel_nccl_comm comm;
} workload;

typedef void operation(workload *s);

static size_t bytes_of(const workload *s, size_t tensor)
{
    return sizeof(float) *
           (size_t)s->model->sizes[tensor % s->model->size_count];
}

static void allocate(workload *s)
{
    size_t padded_bytes = 0;

    for (size_t i = 0; i < s->model->tensor_count; i++) {
        s->bytes += bytes_of(s, i);
        padded_bytes += rondel__round_up(bytes_of(s, i), TENSOR_ALIGNMENT);
    }
    s->flat = device_allocate(padded_bytes);
    for (int i = 0; i < 2; i++) {
        s->tensors[i] = device_allocate(padded_bytes);
        device_fill(s->tensors[i], 0, padded_bytes / sizeof(float));
    }
    device_fill(s->flat, 0, padded_bytes / sizeof(float));
}

static int compare(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;

    return (a > b) - (a < b);
}

static double median_ms(double (*sample)(workload *, operation *), workload *s,
                        operation *run)
{
    const char *setting = getenv("TEST_SAMPLES");
    size_t count = setting ? strtoul(setting, NULL, 10) : 21;
    double ms[MOST_SAMPLES];

    REQUIRE(count > 0 && count <= MOST_SAMPLES);
    sample(s, run);
    for (size_t i = 0; i < count; i++)
        ms[i] = sample(s, run);
    qsort(ms, count, sizeof *ms, compare);
    return ms[count / 2];
}

/* ---- Kernels ---- */

static void copy(workload *s)
{
    CU(cuMemcpyDtoDAsync(s->flat, s->tensors[0], s->bytes, s->stream.handle));
}

static void pack(workload *s)
{
    rondel_move_list moves = {s->stream, .kernel = RONDEL_GPU_copy};
    size_t from = 0, to = 0, flushed = 0;

    for (size_t i = 0; i < s->model->tensor_count; i++) {
        rondel__move_list_add(&moves, s->tensors[0] + from, s->flat + to,
                              (uint32_t)bytes_of(s, i));
        from += rondel__round_up(bytes_of(s, i), TENSOR_ALIGNMENT);
        to += rondel__round_up(bytes_of(s, i), RONDEL_WORD_BYTES);
        if (to - flushed >= ROUND_BYTES) {
            rondel__move_list_flush(&moves);
            flushed = to;
        }
    }
    rondel__move_list_flush(&moves);
}

/* Averages two ranks' buffers. */
static void reduce(workload *s)
{
    for (size_t at = 0; at < s->bytes; at += ROUND_BYTES) {
        rondel_reduce_args args = {
            .prescale = 1,
            .postscale = 1,
            .op = RONDEL_AVERAGE,
            .ranks = 2,
            .divisor = 2,
            .words = (uint32_t)rondel__divide_up(
                rondel__min(s->bytes - at, ROUND_BYTES), RONDEL_WORD_BYTES),
            .to = s->flat + at,
            .from = {s->tensors[0] + at, s->tensors[1] + at}};

        rondel__stream_reduce(s->stream, RONDEL_FLOAT32, &args);
    }
}

/* The work is enqueued behind a gate, so that the launches are not timed. */
static double time_on_gpu(workload *s, operation *run)
{
    CUevent begin, end;
    gate held;
    float ms;

    CU(cuEventCreate(&begin, CU_EVENT_DEFAULT));
    CU(cuEventCreate(&end, CU_EVENT_DEFAULT));
    gate_close(&held, s->stream.handle);
    CU(cuEventRecord(begin, s->stream.handle));
    run(s);
    CU(cuEventRecord(end, s->stream.handle));
    gate_open(&held);
    CU(cuStreamSynchronize(s->stream.handle));
    REQUIRE(*s->stream.status == RONDEL_OK);
    CU(cuEventElapsedTime(&ms, begin, end));
    CU(cuEventDestroy(begin));
    CU(cuEventDestroy(end));
    return ms;
}

/* Returns GB/s, read plus written. A kernel's first launch may load it, and so
 * wait for the GPU. That must not happen behind the gate. */
static double rate_of(workload *s, operation *run, int passes)
{
    run(s);
    return passes * (double)s->bytes / median_ms(time_on_gpu, s, run) / 1e6;
}

static void print_rate(const char *kernel, double rate, double copy_rate)
{
    printf("%s: %.4g GB/s, %.0f%% of the copy rate: the target of %.0f%% is "
           "%s\n",
           kernel, rate, 100 * rate / copy_rate, 100 * TARGET,
           rate >= TARGET * copy_rate ? "met" : "MISSED");
}

static void measure_kernels(workload *s)
{
    rondel_status status = RONDEL_OK;
    rondel_cuda_driver driver;
    rondel_gpu gpu;
    double copy_rate;

    REQUIRE(rondel__cuda_load(&driver) == RONDEL_OK);
    REQUIRE(rondel__gpu_open(&gpu, &driver, fixture_gpu()) == RONDEL_OK);
    s->stream = (rondel_gpu_stream){&gpu, gpu.streams[0], &status};
    copy_rate = rate_of(s, copy, 2);
    printf("copy: %.4g GB/s, read plus written\n", copy_rate);
    print_rate("pack", rate_of(s, pack, 2), copy_rate);
    print_rate("reduce", rate_of(s, reduce, 3), copy_rate);
    s->stream = (rondel_gpu_stream){0};
    rondel__gpu_close(&gpu);
}

/* ---- Gradient sets ---- */

static void by_rondel(workload *s)
{
    size_t count = s->model->tensor_count;
    rondel_request **requests = calloc(count, sizeof(rondel_request *));
    rondel_options options = fixture_options(s->stream.handle);
    CUdeviceptr at = s->tensors[0];

    REQUIRE(requests != NULL);
    for (size_t i = 0; i < count; i++) {
        rondel_tensor tensor = fixture_tensor(at, at);

        tensor.dtype = RONDEL_FLOAT32;
        tensor.shape = &(int64_t){(int64_t)(bytes_of(s, i) / sizeof(float))};
        REQUIRE(rondel_allreduce_async(s->fixture.world, NULL, &tensor, 1,
                                       RONDEL_SUM, &options,
                                       &requests[i]) == RONDEL_OK);
        at += rondel__round_up(bytes_of(s, i), TENSOR_ALIGNMENT);
    }
    for (size_t i = 0; i < count; i++) {
        REQUIRE(rondel_wait(requests[i]) == RONDEL_OK);
        rondel_release(requests[i]);
    }
    free(requests);
}

static void await_nccl(workload *s, unsigned state)
{
    while (state == RONDEL_NCCL_IN_PROGRESS)
        REQUIRE(s->nccl.ncclCommGetAsyncError(s->comm, &state) == 0);
    REQUIRE(state == RONDEL_NCCL_SUCCESS);
}

/* This is NCCL's best case: flat buckets that need no packing. */
static void by_nccl(workload *s)
{
    for (size_t at = 0; at < s->bytes; at += BUCKET_BYTES) {
        void *bucket = (void *)(uintptr_t)(s->flat + at);
        size_t bytes = rondel__min(s->bytes - at, BUCKET_BYTES);

        await_nccl(s,
                   s->nccl.ncclAllReduce(bucket, bucket, bytes / sizeof(float),
                                         RONDEL_NCCL_FLOAT32, RONDEL_NCCL_SUM,
                                         s->comm, s->stream.handle));
    }
    CU(cuStreamSynchronize(s->stream.handle));
}

static double time_of_slowest(workload *s, operation *run)
{
    double ms;

    MPI_Barrier(MPI_COMM_WORLD);
    ms = -1e3 * MPI_Wtime();
    run(s);
    ms += 1e3 * MPI_Wtime();
    MPI_Allreduce(MPI_IN_PLACE, &ms, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return ms;
}

static double time_nccl(workload *s)
{
    rondel_nccl_config config = {sizeof config, RONDEL_NCCL_MAGIC,
                                 RONDEL_NCCL_OLDEST, .blocking = 0};
    rondel_nccl_id id = {{0}};
    double ms;

    REQUIRE(rondel__nccl_load(&s->nccl) == RONDEL_OK);
    REQUIRE(s->fixture.rank != 0 || s->nccl.ncclGetUniqueId(&id) == 0);
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
    await_nccl(s, s->nccl.ncclCommInitRankConfig(&s->comm, s->fixture.size, id,
                                                 s->fixture.rank, &config));
    ms = median_ms(time_of_slowest, s, by_nccl);
    s->nccl.ncclCommAbort(s->comm);
    return ms;
}

/* NCCL comes last, in case it hangs, and is timed alone only if the engine has
 * found it to work. */
static void measure_sets(workload *s)
{
    static const char *const paths[] = {"ipc", "staged", "nccl"};
    double ms[COUNT_OF(paths)], nccl_ms;

    s->stream.handle = device_stream(CU_STREAM_NON_BLOCKING);
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        fixture_start(&s->fixture, "RONDEL_GPU", paths[i]);
        ms[i] = median_ms(time_of_slowest, s, by_rondel);
        s->fixture.path = rondel_gpu_path(s->fixture.world);
        fixture_stop(&s->fixture);
        if (s->fixture.rank == 0)
            printf("%s path: %.4g ms%s\n", s->fixture.path, ms[i],
                   s->fixture.size > device_count() ? " (ranks share a GPU)"
                                                    : "");
        fflush(stdout);
    }
    nccl_ms = strcmp(s->fixture.path, "nccl") == 0 ? time_nccl(s) : 0;
    if (nccl_ms > 0 && s->fixture.rank == 0)
        printf("NCCL alone: %.4g ms; NCCL / Rondel is %.2f, %.2f and %.2f\n",
               nccl_ms, nccl_ms / ms[0], nccl_ms / ms[1], nccl_ms / ms[2]);
    CU(cuStreamDestroy(s->stream.handle));
}

static void measure(operation *figures)
{
    const char *wanted = getenv("TEST_MODEL");
    workload s = {0};
    char name[128];

    for (int id = MODEL_RESNET50; wanted && id <= MODEL_TINY; id++)
        if (strcmp(model_get(id)->name, wanted) == 0)
            s.model = model_get(id);
    REQUIRE(s.model != NULL);
    CU(cuDeviceGetName(name, sizeof name, fixture_gpu()));
    if (fixture_rank() == 0)
        printf("%s on %s\n", s.model->name, name);
    allocate(&s);
    figures(&s);
    CU(cuMemFree(s.flat));
    CU(cuMemFree(s.tensors[0]));
    CU(cuMemFree(s.tensors[1]));
}

static void kernels(void)
{
    measure(measure_kernels);
}

static void sets(void)
{
    measure(measure_sets);
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {TEST(kernels), TEST(sets), {0}};
    int level, status;

    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level);
    setenv("RONDEL_GPU", "nccl", 1);
    fixture_enter();
    status = suite_run("figures", tests, argc, argv, true);
    device_leave(fixture_gpu());
    MPI_Finalize();
    return status;
}
