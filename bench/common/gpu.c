#include "gpu.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

/* The driver's ABI is stable, so these are declared here and no toolkit is
 * needed. */
typedef struct driver {
    int (*error_name)(int error, const char **name);
    int (*init)(unsigned flags);
    int (*device_count)(int *count);
    int (*device_get)(int *device, int ordinal);
    int (*context_retain)(void **context, int device);
    int (*context_release)(int device);
    int (*context_push)(void *context);
    int (*context_pop)(void **context);
    int (*synchronize)(void);
    int (*allocate)(unsigned long long *address, size_t bytes);
    int (*free)(unsigned long long address);
    int (*upload)(unsigned long long to, const void *from, size_t bytes);
    int (*download)(void *to, unsigned long long from, size_t bytes);
} driver;

struct bench_gpu {
    driver cuda;
    int device;
    unsigned long long address;
    char problem[512];
};

static bool load_driver(bench_gpu *gpu)
{
    driver *cuda = &gpu->cuda;
    const struct {
        const char *name;
        void *pointer;
    } symbols[] = {{"cuGetErrorName", &cuda->error_name},
                   {"cuInit", &cuda->init},
                   {"cuDeviceGetCount", &cuda->device_count},
                   {"cuDeviceGet", &cuda->device_get},
                   {"cuDevicePrimaryCtxRetain", &cuda->context_retain},
                   {"cuDevicePrimaryCtxRelease_v2", &cuda->context_release},
                   {"cuCtxPushCurrent_v2", &cuda->context_push},
                   {"cuCtxPopCurrent_v2", &cuda->context_pop},
                   {"cuCtxSynchronize", &cuda->synchronize},
                   {"cuMemAlloc_v2", &cuda->allocate},
                   {"cuMemFree_v2", &cuda->free},
                   {"cuMemcpyHtoD_v2", &cuda->upload},
                   {"cuMemcpyDtoH_v2", &cuda->download}};
    /* The library is never closed, because the driver has threads of its own.
     */
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    bool loaded = library != NULL;

    for (size_t i = 0; loaded && i < COUNT_OF(symbols); i++) {
        void *function = dlsym(library, symbols[i].name);

        *(void **)symbols[i].pointer = function;
        loaded = function != NULL;
    }
    if (!loaded)
        snprintf(gpu->problem, sizeof gpu->problem,
                 "--device gpu needs NVIDIA's driver: %s", dlerror());
    return loaded;
}

static const char *error_name(const bench_gpu *gpu, int error)
{
    const char *name = NULL;

    gpu->cuda.error_name(error, &name);
    return name ? name : "an unknown error";
}

static bool succeeded(bench_gpu *gpu, int error, const char *what)
{
    if (error)
        snprintf(gpu->problem, sizeof gpu->problem,
                 "--device gpu cannot %s: the driver gives %s (%d)", what,
                 error_name(gpu, error), error);
    return !error;
}

static bool enter_device(bench_gpu *gpu, int local_rank)
{
    const driver *cuda = &gpu->cuda;
    void *context = NULL;
    int count = 0;

    return succeeded(gpu, cuda->init(0), "find a GPU") &&
           succeeded(gpu, cuda->device_count(&count), "count the GPUs") &&
           succeeded(
               gpu,
               cuda->device_get(&gpu->device, count ? local_rank % count : 0),
               "find a GPU") &&
           succeeded(gpu, cuda->context_retain(&context, gpu->device),
                     "open the GPU") &&
           succeeded(gpu, cuda->context_push(context), "enter the GPU");
}

bench_gpu *gpu_open(bench_job *job, size_t bytes)
{
    bench_gpu *gpu = job_allocate(1, sizeof *gpu);
    bool ready = load_driver(gpu) && enter_device(gpu, job->local_rank) &&
                 succeeded(gpu, gpu->cuda.allocate(&gpu->address, bytes),
                           "allocate the tensors");

    job_exit_on_problem(job, ready ? NULL : gpu->problem, EXIT_FAILURE);
    return gpu;
}

static void check(const bench_gpu *gpu, int error)
{
    if (error)
        job_abort("CUDA failed with %s (%d)", error_name(gpu, error), error);
}

void gpu_close(bench_gpu *gpu)
{
    void *context;

    check(gpu, gpu->cuda.free(gpu->address));
    check(gpu, gpu->cuda.context_pop(&context));
    check(gpu, gpu->cuda.context_release(gpu->device));
    free(gpu);
}

unsigned char *gpu_memory(const bench_gpu *gpu)
{
    return (unsigned char *)(uintptr_t)gpu->address;
}

void gpu_upload(const bench_gpu *gpu, const void *host, size_t bytes)
{
    check(gpu, gpu->cuda.upload(gpu->address, host, bytes));
    /* A copy from pageable memory may return before it has arrived. */
    check(gpu, gpu->cuda.synchronize());
}

void gpu_download(const bench_gpu *gpu, void *host, size_t bytes)
{
    check(gpu, gpu->cuda.download(host, gpu->address, bytes));
}
