/* Checks device tensors, and orders the caller's streams with the engine's. A
 * ready event and a fence are both a CUevent. */
#include "ops/cuda/paths/nccl.h"
#include "ops/cuda/select.h"

#include <inttypes.h>

/* What the driver reports of an address. It is zero for plain host memory. */
typedef struct allocation {
    unsigned type; /* CUmemorytype */
    int ordinal;
    CUdeviceptr start;
    size_t bytes;
} allocation;

/* The range is the reserved address range, so a tensor may span several
 * mappings, as it does under an allocator that grows its segments. */
static rondel_status look_up(const rondel_cuda_driver *driver,
                             const void *address, allocation *found)
{
    CUpointer_attribute attributes[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    void *values[] = {&found->type, &found->ordinal, &found->start,
                      &found->bytes};

    *found = (allocation){0};
    return RONDEL_CU(driver, cuPointerGetAttributes,
                     RONDEL_COUNT_OF(attributes), attributes, values,
                     (uintptr_t)address);
}

/* `ordinal` is the GPU of the call's earlier addresses, if it has any. */
static rondel_status check_extent(const rondel_cuda_driver *driver,
                                  const rondel_extent *extent, int *ordinal)
{
    const char *role = extent->written ? "output" : "input";
    const void *address = extent->address;
    allocation found;
    uint64_t available;
    rondel_status status = look_up(driver, address, &found);

    if (status != RONDEL_OK)
        return status;
    if (found.type != CU_MEMORYTYPE_DEVICE)
        return rondel__fail(RONDEL_ERR_INVALID,
                            "the %s at %p is not device memory, though the "
                            "call says RONDEL_CUDA",
                            role, address);
    if ((uintptr_t)address % extent->alignment != 0)
        return rondel__fail(RONDEL_ERR_INVALID,
                            "the device %s at %p is not aligned to its "
                            "elements of %zu bytes",
                            role, address, extent->alignment);
    available = found.start + found.bytes - (uintptr_t)address;
    if (found.bytes > 0 && extent->bytes > available)
        return rondel__fail(RONDEL_ERR_INVALID,
                            "the device %s at %p has %" PRIu64 " bytes, but "
                            "its allocation ends after %" PRIu64,
                            role, address, extent->bytes, available);
    if (*ordinal != RONDEL_ANY_GPU && *ordinal != found.ordinal)
        return rondel__fail(RONDEL_ERR_INVALID,
                            "the tensors of one call are on different GPUs, %d "
                            "and %d",
                            *ordinal, found.ordinal);
    *ordinal = found.ordinal;
    return RONDEL_OK;
}

static rondel_status record_event(const rondel_gpu *gpu, CUstream stream,
                                  bool *capturing, void **ready)
{
    CUevent event;
    CUstreamCaptureStatus capture;
    rondel_status status =
        RONDEL_CU(gpu->driver, cuStreamIsCapturing, stream, &capture);

    /* A wait for a captured event would pull the engine's stream into the
     * graph. */
    if (status == RONDEL_OK && capture != CU_STREAM_CAPTURE_STATUS_NONE) {
        if (!capturing)
            return rondel__fail(
                RONDEL_ERR_UNSUPPORTED,
                "the stream is being captured, and a CUDA graph "
                "can hold only ordered collectives, such as those of "
                "torch.distributed");
        *capturing = true;
    }
    if (status == RONDEL_OK)
        status = RONDEL_CU(gpu->driver, cuEventCreate, &event,
                           CU_EVENT_DISABLE_TIMING);
    if (status != RONDEL_OK)
        return status;
    if (capture == CU_STREAM_CAPTURE_STATUS_NONE)
        status = RONDEL_CU(gpu->driver, cuEventRecord, event, stream);
    if (status != RONDEL_OK) {
        gpu->driver->cuEventDestroy(event);
        return rondel__fail(status,
                            "cannot use the stream, which must belong to the "
                            "primary context of GPU %d: %s",
                            gpu->ordinal, rondel_last_error());
    }
    *ready = event;
    return RONDEL_OK;
}

rondel_status rondel__cuda_record_ready(rondel_cuda *cuda,
                                        const rondel_extent *extents,
                                        size_t count, void *stream,
                                        bool *capturing, void **ready)
{
    int ordinal = RONDEL_ANY_GPU;
    rondel_status status = rondel__cuda_load_driver(cuda);

    *ready = NULL;
    for (size_t i = 0; i < count && status == RONDEL_OK; i++)
        status = check_extent(&cuda->driver, &extents[i], &ordinal);
    if (status == RONDEL_OK)
        status = rondel__cuda_use_gpu(cuda, ordinal);
    if (status == RONDEL_OK)
        status = rondel__gpu_enter(&cuda->gpu);
    if (status != RONDEL_OK)
        return status;
    status = record_event(&cuda->gpu, stream, capturing, ready);
    rondel__gpu_leave(&cuda->gpu);
    return status;
}

uint64_t rondel__cuda_hash_windows(rondel_cuda *cuda,
                                   const rondel_extent *extents, size_t count)
{
    uint64_t hash = 0;

    for (size_t i = 0; i < count && cuda->windows.created > 0; i++)
        hash = rondel__nccl_window_hash(cuda, extents[i].address,
                                        2 * i + extents[i].written, hash);
    return hash;
}

rondel_status rondel__cuda_create_window(rondel_cuda *cuda, size_t bytes,
                                         rondel_window **window)
{
    if (cuda->path != &rondel__gpu_nccl || !cuda->has_windows)
        return rondel__fail(RONDEL_ERR_UNSUPPORTED,
                            "windows need a group of several ranks that has "
                            "taken the nccl path, with NCCL 2.27 or later");
    return rondel__nccl_window_create(cuda, bytes, window);
}

/* An event can be destroyed even if the context could not be entered. */
void rondel__cuda_release_ready(rondel_cuda *cuda, void *ready)
{
    bool entered = rondel__gpu_try_enter(&cuda->gpu);

    cuda->driver.cuEventDestroy(ready);
    if (entered)
        rondel__gpu_leave(&cuda->gpu);
}

rondel_status rondel__cuda_order_stream(rondel_cuda *cuda, void *fence,
                                        void *stream)
{
    rondel_status status = rondel__gpu_enter(&cuda->gpu);

    if (status != RONDEL_OK)
        return status;
    status = RONDEL_CU(&cuda->driver, cuStreamWaitEvent, stream, fence, 0);
    rondel__gpu_leave(&cuda->gpu);
    return status;
}

rondel_status rondel__cuda_test_ready(rondel_cuda *cuda, void *ready)
{
    rondel_status status = rondel__gpu_enter(&cuda->gpu);

    if (status != RONDEL_OK)
        return status;
    status = RONDEL_CU(&cuda->driver, cuEventQuery, ready);
    rondel__gpu_leave(&cuda->gpu);
    return status;
}

/* It is enough that the packing waits, since all other stages follow it. */
rondel_status rondel__cuda_add_output(rondel_cuda *cuda,
                                      const rondel_extent *extent,
                                      void *const *stream)
{
    int ordinal = cuda->gpu.ordinal;
    void *ready;
    rondel_status status;

    if (!stream)
        return check_extent(&cuda->driver, extent, &ordinal);
    status = rondel__cuda_record_ready(cuda, extent, 1, *stream, NULL, &ready);
    if (status != RONDEL_OK)
        return status;
    status = rondel__cuda_order_stream(cuda, ready,
                                       cuda->gpu.streams[RONDEL_STAGE_PACK]);
    rondel__cuda_release_ready(cuda, ready);
    return status;
}
