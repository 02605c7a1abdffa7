#include "gpu.h"

#include <dlfcn.h>
#include <pthread.h>

#define STREAM_PER_THREAD ((void *)0x2)
enum { EVENT_DISABLE_TIMING = 0x2 };

/* This is written once. Each function returns a CUresult. */
static struct {
    int (*get_context)(void **context);
    int (*push_context)(void *context);
    int (*pop_context)(void **context);
    int (*synchronize)(void);
    int (*create_event)(void **event, unsigned flags);
    int (*record_context)(void *context, void *event); /* since CUDA 12.5 */
    int (*wait_event)(void *stream, void *event, unsigned flags);
    int (*destroy_event)(void *event);
    int (*copy_to_host)(void *host, uint64_t device, size_t bytes,
                        void *stream);
    int (*synchronize_stream)(void *stream);
} cu;

static void find_driver(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);

    if (!driver)
        return;
    *(void **)&cu.get_context = dlsym(driver, "cuCtxGetCurrent");
    *(void **)&cu.push_context = dlsym(driver, "cuCtxPushCurrent_v2");
    *(void **)&cu.pop_context = dlsym(driver, "cuCtxPopCurrent_v2");
    *(void **)&cu.synchronize = dlsym(driver, "cuCtxSynchronize");
    *(void **)&cu.create_event = dlsym(driver, "cuEventCreate");
    *(void **)&cu.record_context = dlsym(driver, "cuCtxRecordEvent");
    *(void **)&cu.wait_event = dlsym(driver, "cuStreamWaitEvent");
    *(void **)&cu.destroy_event = dlsym(driver, "cuEventDestroy_v2");
    *(void **)&cu.copy_to_host = dlsym(driver, "cuMemcpyDtoHAsync_v2");
    *(void **)&cu.synchronize_stream = dlsym(driver, "cuStreamSynchronize");
}

static bool has_driver(graph_status *status)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, find_driver);
    if (!cu.synchronize)
        rondel__graph_fail(status, GRAPH_INVALID_ARGUMENT,
                           "this GPU is no CUDA device: make the call under "
                           "tf.device(\"CPU\")");
    return cu.synchronize;
}

static int wait_for_context(void *context, void *stream)
{
    void *event;
    int error = cu.create_event(&event, EVENT_DISABLE_TIMING);

    if (error)
        return error;
    error = cu.record_context(context, event);
    if (!error)
        error = cu.wait_event(stream, event, 0);
    cu.destroy_event(event);
    return error;
}

static int order_after(void *context)
{
    int error = cu.push_context(context);

    if (error)
        return error;
    error = cu.record_context ? wait_for_context(context, STREAM_PER_THREAD)
                              : cu.synchronize();
    cu.pop_context(&context);
    return error;
}

void *rondel__graph_stream_after(void **context, graph_status *status)
{
    int error;

    if (!has_driver(status))
        return NULL;
    error = *context ? 0 : cu.get_context(context);
    if (!error)
        error = order_after(*context);
    if (error)
        rondel__graph_fail(status, GRAPH_UNKNOWN,
                           "cannot follow TensorFlow's work on the GPU: CUDA "
                           "error %d",
                           error);
    return STREAM_PER_THREAD;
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
