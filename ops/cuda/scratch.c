/* Device memory for an allocator that cannot call its framework's own. It comes
 * from the driver's stream-ordered pool, and belongs to no engine. */
#include "ops/cuda/driver/gpu.h"

/* Of a rondel_gpu, these calls need only the context. */
static rondel_status enter(rondel_gpu *gpu, rondel_cuda_driver *driver,
                           int ordinal)
{
    rondel_status status = rondel__cuda_load(driver);

    *gpu = (rondel_gpu){.driver = driver, .ordinal = ordinal};
    if (status == RONDEL_OK)
        status = RONDEL_CU(driver, cuDeviceGet, &gpu->device, ordinal);
    if (status == RONDEL_OK)
        status = RONDEL_CU(driver, cuDevicePrimaryCtxRetain, &gpu->context,
                           gpu->device);
    if (status != RONDEL_OK)
        return status;
    status = rondel__gpu_enter(gpu);
    if (status != RONDEL_OK)
        driver->cuDevicePrimaryCtxRelease(gpu->device);
    return status;
}

static void leave(const rondel_gpu *gpu)
{
    rondel__gpu_leave(gpu);
    gpu->driver->cuDevicePrimaryCtxRelease(gpu->device);
}

/* The stream is idle, so waiting for it does not wait for anyone's kernels. */
static rondel_status allocate_on(const rondel_cuda_driver *driver,
                                 CUstream stream, size_t bytes,
                                 CUdeviceptr *address)
{
    CUresult result = driver->cuMemAllocAsync(address, bytes, stream);
    rondel_status status;

    if (result == CUDA_ERROR_NOT_SUPPORTED) /* The GPU has no pools. */
        return RONDEL_CU(driver, cuMemAlloc, address, bytes);
    if (result != CUDA_SUCCESS)
        return rondel__cuda_check(driver, result, "cuMemAllocAsync");
    status = RONDEL_CU(driver, cuStreamSynchronize, stream);
    if (status != RONDEL_OK)
        driver->cuMemFreeAsync(*address, stream);
    return status;
}

static rondel_status allocate(const rondel_gpu *gpu, size_t bytes,
                              CUdeviceptr *address)
{
    CUstream stream = NULL;
    rondel_status status = rondel__gpu_create_stream(gpu, &stream);

    if (status != RONDEL_OK)
        return status;
    status = allocate_on(gpu->driver, stream, bytes, address);
    gpu->driver->cuStreamDestroy(stream);
    return status;
}

rondel_status rondel_scratch_alloc(int ordinal, size_t bytes, void **memory)
{
    rondel_cuda_driver driver;
    CUdeviceptr address;
    rondel_status status;
    rondel_gpu gpu;

    if (!memory)
        return rondel__fail(RONDEL_ERR_INVALID,
                            "the pointer for the memory is NULL");
    *memory = NULL;
    if (bytes == 0)
        return RONDEL_OK;
    status = enter(&gpu, &driver, ordinal);
    if (status != RONDEL_OK)
        return status;
    status = allocate(&gpu, bytes, &address);
    leave(&gpu);
    if (status == RONDEL_OK) /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        *memory = (void *)(uintptr_t)address;
    return status;
}

static rondel_status free_on(const rondel_cuda_driver *driver, CUstream stream,
                             CUdeviceptr address)
{
    CUresult result = driver->cuMemFreeAsync(address, stream);
    rondel_status status;

    if (result != CUDA_ERROR_NOT_SUPPORTED)
        return rondel__cuda_check(driver, result, "cuMemFreeAsync");
    status = RONDEL_CU(driver, cuStreamSynchronize, stream);
    return status == RONDEL_OK ? RONDEL_CU(driver, cuMemFree, address) : status;
}

rondel_status rondel_scratch_free(int ordinal, void *memory, void *stream)
{
    rondel_cuda_driver driver;
    rondel_status status;
    rondel_gpu gpu;

    if (!memory)
        return RONDEL_OK;
    status = enter(&gpu, &driver, ordinal);
    if (status != RONDEL_OK)
        return status;
    status = free_on(&driver, stream, (uintptr_t)memory);
    leave(&gpu);
    return status;
}
