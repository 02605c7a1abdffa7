#include "ops/cuda/driver/gpu.h"

#define KERNEL_NAME(name) "rondel_" #name,
static const char *const kernel_names[] = {RONDEL_CUDA_KERNELS(KERNEL_NAME)};

_Static_assert(sizeof(rondel_move_args) <= 4096 &&
                   sizeof(rondel_reduce_args) <= 4096,
               "a kernel's arguments must fit on every GPU");

/* A driver refuses the fatbin if it is older than the toolkit, or if the fatbin
 * has no code for the GPU. It can still compile the PTX, and caches the result.
 */
static rondel_status load_module(rondel_gpu *gpu)
{
    const rondel_gpu_image *image = &rondel__gpu_image;
    CUmodule module;
    int version = 0;
    rondel_status status = RONDEL_OK;

    if (!image->fatbin ||
        gpu->driver->cuModuleLoadData(&module, image->fatbin) != CUDA_SUCCESS)
        status = RONDEL_CU(gpu->driver, cuModuleLoadData, &module, image->ptx);
    if (status == RONDEL_OK) {
        gpu->module = module;
        return RONDEL_OK;
    }
    gpu->driver->cuDriverGetVersion(&version);
    return rondel__fail(status,
                        "cannot load the kernels on GPU %d, whose driver "
                        "supports CUDA %d.%d: %s",
                        gpu->ordinal, version / 1000, version % 1000 / 10,
                        rondel_last_error());
}

/* Peers wait for these kernels, so they get the highest priority. */
rondel_status rondel__gpu_create_stream(const rondel_gpu *gpu, CUstream *stream)
{
    CUstream created;
    int lowest, highest;
    rondel_status status;

    if (*stream)
        return RONDEL_OK;
    status =
        RONDEL_CU(gpu->driver, cuCtxGetStreamPriorityRange, &lowest, &highest);
    if (status == RONDEL_OK)
        status = RONDEL_CU(gpu->driver, cuStreamCreateWithPriority, &created,
                           CU_STREAM_NON_BLOCKING, highest);
    if (status == RONDEL_OK)
        *stream = created;
    return status;
}

rondel_status rondel__gpu_create_event(const rondel_gpu *gpu, CUevent *event,
                                       unsigned flags)
{
    CUevent created;
    rondel_status status;

    if (*event)
        return RONDEL_OK;
    status = RONDEL_CU(gpu->driver, cuEventCreate, &created, flags);
    if (status == RONDEL_OK)
        *event = created;
    return status;
}

void rondel__gpu_destroy_event(const rondel_gpu *gpu, CUevent event)
{
    if (event)
        gpu->driver->cuEventDestroy(event);
}

static rondel_status create_resources(rondel_gpu *gpu)
{
    rondel_status status = rondel__gpu_enter(gpu);

    if (status != RONDEL_OK)
        return status;
    status = load_module(gpu);
    for (int i = 0; i < RONDEL_GPU_KERNEL_COUNT && status == RONDEL_OK; i++)
        status = RONDEL_CU(gpu->driver, cuModuleGetFunction, &gpu->kernels[i],
                           gpu->module, kernel_names[i]);
    for (int i = 0; i < RONDEL_STAGE_COUNT && status == RONDEL_OK; i++)
        status = rondel__gpu_create_stream(gpu, &gpu->streams[i]);
    rondel__gpu_leave(gpu);
    return status;
}

rondel_status rondel__gpu_open(rondel_gpu *gpu,
                               const rondel_cuda_driver *driver, int ordinal)
{
    rondel_gpu created = {.driver = driver, .ordinal = ordinal};
    rondel_status status =
        RONDEL_CU(driver, cuDeviceGet, &created.device, ordinal);

    if (status == RONDEL_OK)
        status = RONDEL_CU(driver, cuDevicePrimaryCtxRetain, &created.context,
                           created.device);
    if (status != RONDEL_OK)
        return status;
    status = create_resources(&created);
    if (status == RONDEL_OK)
        *gpu = created;
    else
        rondel__gpu_close(&created);
    return status;
}

/* Teardown ignores errors, and keeps the thread's error message. */
void rondel__gpu_close(rondel_gpu *gpu)
{
    const rondel_cuda_driver *driver = gpu->driver;

    if (rondel__gpu_try_enter(gpu)) {
        for (int i = 0; i < RONDEL_STAGE_COUNT; i++)
            if (gpu->streams[i])
                driver->cuStreamDestroy(gpu->streams[i]);
        if (gpu->module)
            driver->cuModuleUnload(gpu->module);
        rondel__gpu_leave(gpu);
    }
    driver->cuDevicePrimaryCtxRelease(gpu->device);
    gpu->context = NULL;
}

/* While any thread captures a graph in CUDA's default mode, queries and
 * allocations fail on all threads that are not in relaxed mode, and spoil the
 * capture. A thread therefore switches to relaxed mode while it has entered. */
static _Thread_local struct {
    int depth;
    bool relaxed;
    CUstreamCaptureMode mode; /* the mode to restore */
} entry;

static CUresult push(const rondel_gpu *gpu)
{
    CUresult result = gpu->driver->cuCtxPushCurrent(gpu->context);

    if (result == CUDA_SUCCESS && entry.depth++ == 0) {
        entry.mode = CU_STREAM_CAPTURE_MODE_RELAXED;
        entry.relaxed = gpu->driver->cuThreadExchangeStreamCaptureMode(
                            &entry.mode) == CUDA_SUCCESS;
    }
    return result;
}

rondel_status rondel__gpu_enter(const rondel_gpu *gpu)
{
    return rondel__cuda_check(gpu->driver, push(gpu), "cuCtxPushCurrent");
}

bool rondel__gpu_try_enter(const rondel_gpu *gpu)
{
    for (int tries = 0; tries < 2; tries++)
        if (push(gpu) == CUDA_SUCCESS)
            return true;
    return false;
}

void rondel__gpu_leave(const rondel_gpu *gpu)
{
    CUcontext popped;

    if (--entry.depth == 0 && entry.relaxed)
        gpu->driver->cuThreadExchangeStreamCaptureMode(&entry.mode);
    gpu->driver->cuCtxPopCurrent(&popped);
}
