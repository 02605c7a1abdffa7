#include "ops/cuda/driver/launch.h"

#include "core/util/util.h"

#define QUEUE(queue, call, ...)                                                \
    do {                                                                       \
        if (*(queue).status == RONDEL_OK)                                      \
            *(queue).status =                                                  \
                RONDEL_CU((queue).gpu->driver, call, __VA_ARGS__);             \
    } while (0)

void rondel__queue_wait(rondel_queue queue, CUevent event)
{
    QUEUE(queue, cuStreamWaitEvent, queue.stream, event, 0);
}

void rondel__queue_record(rondel_queue queue, CUevent event)
{
    QUEUE(queue, cuEventRecord, event, queue.stream);
}

bool rondel__queue_reached(rondel_queue queue, CUevent event)
{
    if (event)
        QUEUE(queue, cuEventQuery, event);
    else
        QUEUE(queue, cuStreamQuery, queue.stream);
    if (*queue.status != RONDEL_PENDING)
        return *queue.status == RONDEL_OK;
    *queue.status = RONDEL_OK;
    return false;
}

void rondel__queue_download(rondel_queue queue, void *to, CUdeviceptr from,
                            size_t bytes)
{
    QUEUE(queue, cuMemcpyDtoHAsync, to, from, bytes, queue.stream);
}

void rondel__queue_upload(rondel_queue queue, CUdeviceptr to, const void *from,
                          size_t bytes)
{
    QUEUE(queue, cuMemcpyHtoDAsync, to, from, bytes, queue.stream);
}

void rondel__queue_set(rondel_queue queue, CUdeviceptr to, uint32_t value,
                       size_t bytes)
{
    QUEUE(queue, cuMemsetD32Async, to, value, bytes / sizeof value,
          queue.stream);
}

static void launch(rondel_queue queue, rondel_gpu_kernel kernel,
                   uint32_t blocks, void *args)
{
    QUEUE(queue, cuLaunchKernel, queue.gpu->kernels[kernel], blocks, 1, 1,
          RONDEL_BLOCK_THREADS, 1, 1, 0, queue.stream, &args, NULL);
}

void rondel__queue_reduce(rondel_queue queue, rondel_dtype dtype,
                          rondel_reduce_args *args)
{
    static const rondel_gpu_kernel reducers[] = {
        [RONDEL_FLOAT32] = RONDEL_GPU_reduce_float32,
        [RONDEL_FLOAT64] = RONDEL_GPU_reduce_float64,
        [RONDEL_FLOAT16] = RONDEL_GPU_reduce_float16,
        [RONDEL_BFLOAT16] = RONDEL_GPU_reduce_bfloat16,
        [RONDEL_INT8] = RONDEL_GPU_reduce_int8,
        [RONDEL_INT16] = RONDEL_GPU_reduce_int16,
        [RONDEL_INT32] = RONDEL_GPU_reduce_int32,
        [RONDEL_INT64] = RONDEL_GPU_reduce_int64,
        [RONDEL_UINT8] = RONDEL_GPU_reduce_uint8,
        [RONDEL_UINT16] = RONDEL_GPU_reduce_uint16,
        [RONDEL_UINT32] = RONDEL_GPU_reduce_uint32,
        [RONDEL_UINT64] = RONDEL_GPU_reduce_uint64,
    };

    launch(queue, reducers[dtype],
           (uint32_t)rondel__divide_up(args->words, RONDEL_BLOCK_THREADS),
           args);
}

void rondel__mover_flush(rondel_mover *mover)
{
    mover->args.first_block_tile = mover->tiles * mover->stagger / 256;
    if (mover->tiles > 0)
        launch(mover->queue, mover->kernel, mover->tiles, &mover->args);
    mover->tiles = 0;
    mover->args.segment_count = 0;
}

void rondel__mover_add(rondel_mover *mover, uint64_t from, uint64_t to,
                       uint32_t wire_bytes)
{
    if (mover->args.segment_count == RONDEL_MOVE_SEGMENTS)
        rondel__mover_flush(mover);
    mover->args.segments[mover->args.segment_count++] =
        (rondel_segment){from, to, wire_bytes, mover->tiles};
    mover->tiles += rondel__divide_up(wire_bytes, RONDEL_TILE_BYTES);
}
