/* Launches an ordered batch from its caller's thread, on its caller's stream.
 */
#include "ops/cuda/select.h"

/* A rank that is alone takes no path that can launch early. So that a graph can
 * capture its calls all the same, they become copies. */
static bool is_copy(const rondel_cuda *cuda, const rondel_batch *batch)
{
    return cuda->size == 1 && batch->captured &&
           batch->reduction.compression == RONDEL_COMPRESS_NONE &&
           !rondel__is_scaled(&batch->reduction);
}

static rondel_status copy(const rondel_cuda *cuda, const rondel_batch *batch,
                          CUstream stream)
{
    size_t element_bytes = rondel_dtype_bytes(batch->reduction.dtype);
    rondel_status status = RONDEL_OK;

    for (size_t i = 0; i < batch->span_count && status == RONDEL_OK; i++) {
        const rondel_span *span = &batch->spans[i];

        if (span->output != span->input)
            status = RONDEL_CU(&cuda->driver, cuMemcpyDtoDAsync,
                               (uintptr_t)span->output, (uintptr_t)span->input,
                               span->count * element_bytes, stream);
    }
    return status;
}

bool rondel__cuda_may_launch(const rondel_cuda *cuda)
{
    const rondel_device_path *path = cuda->path;

    return !path || path->launch;
}

bool rondel__cuda_can_launch(rondel_cuda *cuda, const rondel_batch *batch)
{
    const rondel_device_path *path = cuda->path;

    return is_copy(cuda, batch) ||
           (path && path->can_launch && path->can_launch(cuda, batch));
}

rondel_status rondel__cuda_launch(rondel_cuda *cuda, const rondel_batch *batch,
                                  void *stream)
{
    rondel_status status = rondel__gpu_enter(&cuda->gpu);

    if (status != RONDEL_OK)
        return status;
    status = is_copy(cuda, batch) ? copy(cuda, batch, stream)
                                  : cuda->path->launch(cuda, batch, stream);
    if (status == RONDEL_OK && !batch->captured)
        status = RONDEL_CU(&cuda->driver, cuEventRecord, batch->fence, stream);
    rondel__gpu_leave(&cuda->gpu);
    return status;
}
