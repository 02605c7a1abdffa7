#include "ops/cuda/gpu.h"

#define KERNEL_NAME(name) "rondel_" #name,
static const char *const kernel_names[] = {RONDEL_CUDA_KERNELS(KERNEL_NAME)};

_Static_assert(sizeof(rondel_move_args) <= 4096 &&
                   sizeof(rondel_reduce_args) <= 4096,
               "a kernel's arguments must fit on every GPU");

/* The usual cause is a driver older than the toolkit, so name both. */
static rondel_status load_module(rondel_gpu *gpu)
{
    CUmodule module;
    int version = 0;
    rondel_status status =
        RONDEL_CU(gpu->driver, cuModuleLoadData, &module, rondel__gpu_image);

    if (status == RONDEL_OK) {
        gpu->module = module;
        return RONDEL_OK;
    }
    gpu->driver->cuDriverGetVersion(&version);
    return rondel__fail(status,
                        "cannot load kernels built with CUDA %d.%d on GPU %d, "
                        "whose driver supports CUDA %d.%d: %s",
                        CUDA_VERSION / 1000, CUDA_VERSION % 1000 / 10,
                        gpu->ordinal, version / 1000, version % 1000 / 10,
                        rondel_last_error());
}

static rondel_status find_kernels(rondel_gpu *gpu)
{
    rondel_status status = RONDEL_OK;

    for (int i = 0; i < RONDEL_GPU_KERNEL_COUNT && status == RONDEL_OK; i++)
        status = RONDEL_CU(gpu->driver, cuModuleGetFunction, &gpu->kernels[i],
                           gpu->module, kernel_names[i]);
    return status;
}

/* Peers wait for these kernels, so they go ahead of the application's. */
static rondel_status create_stream(rondel_gpu *gpu)
{
    CUstream stream;
    int lowest, highest;
    rondel_status status =
        RONDEL_CU(gpu->driver, cuCtxGetStreamPriorityRange, &lowest, &highest);

    if (status == RONDEL_OK)
        status = RONDEL_CU(gpu->driver, cuStreamCreateWithPriority, &stream,
                           CU_STREAM_NON_BLOCKING, highest);
    if (status == RONDEL_OK)
        gpu->stream = stream;
    return status;
}

static rondel_status furnish(rondel_gpu *gpu)
{
    rondel_status status = rondel__gpu_enter(gpu);

    if (status != RONDEL_OK)
        return status;
    status = load_module(gpu);
    if (status == RONDEL_OK)
        status = find_kernels(gpu);
    if (status == RONDEL_OK)
        status = create_stream(gpu);
    rondel__gpu_leave(gpu);
    return status;
}

rondel_status rondel__gpu_open(rondel_gpu *gpu,
                               const rondel_cuda_driver *driver, int ordinal)
{
    rondel_gpu fresh = {.driver = driver, .ordinal = ordinal};
    rondel_status status =
        RONDEL_CU(driver, cuDeviceGet, &fresh.device, ordinal);

    if (status == RONDEL_OK)
        status = RONDEL_CU(driver, cuDevicePrimaryCtxRetain, &fresh.context,
                           fresh.device);
    if (status != RONDEL_OK)
        return status;
    status = furnish(&fresh);
    if (status == RONDEL_OK)
        *gpu = fresh;
    else
        rondel__gpu_close(&fresh);
    return status;
}

/* Teardown ignores errors, and leaves the thread's message as it is. */
void rondel__gpu_close(rondel_gpu *gpu)
{
    const rondel_cuda_driver *driver = gpu->driver;

    if (driver->cuCtxPushCurrent(gpu->context) == CUDA_SUCCESS) {
        if (gpu->stream)
            driver->cuStreamDestroy(gpu->stream);
        if (gpu->module)
            driver->cuModuleUnload(gpu->module);
        rondel__gpu_leave(gpu);
    }
    driver->cuDevicePrimaryCtxRelease(gpu->device);
    gpu->context = NULL;
}

rondel_status rondel__gpu_enter(const rondel_gpu *gpu)
{
    return RONDEL_CU(gpu->driver, cuCtxPushCurrent, gpu->context);
}

void rondel__gpu_leave(const rondel_gpu *gpu)
{
    CUcontext popped;

    gpu->driver->cuCtxPopCurrent(&popped);
}

rondel_status rondel__gpu_launch(const rondel_gpu *gpu,
                                 rondel_gpu_kernel kernel, uint32_t blocks,
                                 void *args)
{
    return RONDEL_CU(gpu->driver, cuLaunchKernel, gpu->kernels[kernel], blocks,
                     1, 1, RONDEL_BLOCK_THREADS, 1, 1, 0, gpu->stream, &args,
                     NULL);
}
