#include "gpu.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>

/* This is written once. Each function returns a CUresult. */
static struct {
    int (*fill)(uint64_t device, unsigned char value, size_t bytes,
                void *stream);
    int (*copy)(uint64_t to, uint64_t from, size_t bytes, void *stream);
    int (*copy_to_host)(void *host, uint64_t device, size_t bytes,
                        void *stream);
    int (*synchronize_stream)(void *stream);
} cu;

static void find_driver(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);

    if (!driver)
        return;
    *(void **)&cu.fill = dlsym(driver, "cuMemsetD8Async");
    *(void **)&cu.copy = dlsym(driver, "cuMemcpyDtoDAsync_v2");
    *(void **)&cu.copy_to_host = dlsym(driver, "cuMemcpyDtoHAsync_v2");
    *(void **)&cu.synchronize_stream = dlsym(driver, "cuStreamSynchronize");
}

static bool has_driver(graph_status *status)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, find_driver);
    if (!cu.synchronize_stream)
        rondel__graph_fail(status, GRAPH_INVALID_ARGUMENT,
                           "this GPU is no CUDA device: make the call under "
                           "tf.device(\"CPU\")");
    return cu.synchronize_stream;
}

void rondel__graph_zero(void *device, size_t bytes, void *stream,
                        graph_status *status)
{
    int error;

    if (!has_driver(status))
        return;
    error = cu.fill((uintptr_t)device, 0, bytes, stream);
    if (error)
        rondel__graph_fail(status, GRAPH_UNKNOWN,
                           "cannot write zeros on the GPU: CUDA error %d",
                           error);
}

void rondel__graph_copy(void *to, const void *from, size_t bytes, void *stream,
                        graph_status *status)
{
    int error;

    if (!has_driver(status))
        return;
    error = cu.copy((uintptr_t)to, (uintptr_t)from, bytes, stream);
    if (error)
        rondel__graph_fail(status, GRAPH_UNKNOWN,
                           "cannot copy on the GPU: CUDA error %d", error);
}

void rondel__graph_copy_to_host(void *host, const void *device, size_t bytes,
                                void *stream, graph_status *status)
{
    int error;

    if (!has_driver(status))
        return;
    error = cu.copy_to_host(host, (uintptr_t)device, bytes, stream);
    if (!error)
        error = cu.synchronize_stream(stream);
    if (error)
        rondel__graph_fail(status, GRAPH_UNKNOWN,
                           "cannot copy from the GPU: CUDA error %d", error);
}
