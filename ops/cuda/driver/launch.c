#include "ops/cuda/driver/launch.h"

#include "core/util/util.h"

#define ENQUEUE(stream, call, ...)                                             \
    do {                                                                       \
        if (*(stream).status == RONDEL_OK)                                     \
            *(stream).status =                                                 \
                RONDEL_CU((stream).gpu->driver, call, __VA_ARGS__);            \
    } while (0)

void rondel__stream_wait(rondel_gpu_stream stream, CUevent event)
{
    ENQUEUE(stream, cuStreamWaitEvent, stream.handle, event, 0);
}

void rondel__stream_record(rondel_gpu_stream stream, CUevent event)
{
    ENQUEUE(stream, cuEventRecord, event, stream.handle);
}

bool rondel__stream_query(rondel_gpu_stream stream, CUevent event)
{
    if (event)
        ENQUEUE(stream, cuEventQuery, event);
    else
        ENQUEUE(stream, cuStreamQuery, stream.handle);
    if (*stream.status != RONDEL_PENDING)
        return *stream.status == RONDEL_OK;
    *stream.status = RONDEL_OK;
    return false;
}

void rondel__stream_download(rondel_gpu_stream stream, void *to,
                             CUdeviceptr from, size_t bytes)
{
    ENQUEUE(stream, cuMemcpyDtoHAsync, to, from, bytes, stream.handle);
}

void rondel__stream_upload(rondel_gpu_stream stream, CUdeviceptr to,
                           const void *from, size_t bytes)
{
    ENQUEUE(stream, cuMemcpyHtoDAsync, to, from, bytes, stream.handle);
}

void rondel__stream_memset(rondel_gpu_stream stream, CUdeviceptr to,
                           uint32_t value, size_t bytes)
{
    ENQUEUE(stream, cuMemsetD32Async, to, value, bytes / sizeof value,
            stream.handle);
}

static void launch(rondel_gpu_stream stream, rondel_gpu_kernel kernel,
                   uint32_t blocks, void *args)
{
    ENQUEUE(stream, cuLaunchKernel, stream.gpu->kernels[kernel], blocks, 1, 1,
            RONDEL_BLOCK_THREADS, 1, 1, 0, stream.handle, &args, NULL);
}

/* Returns the blocks for work that would fill `blocks` without looping. A grid
 * that reads peers is the smallest in which no block loops more often than in
 * one of RONDEL_PEER_BLOCKS. */
static uint32_t grid_size(uint64_t blocks, bool reads_peers)
{
    if (reads_peers && blocks > RONDEL_PEER_BLOCKS)
        blocks = rondel__divide_up(
            blocks, rondel__divide_up(blocks, RONDEL_PEER_BLOCKS));
    return (uint32_t)blocks;
}

/* A thread that reads peers takes a single word if the grid is large enough,
 * which is soonest done. Any other takes as many as it can load at once. */
static void reduce(rondel_gpu_stream stream, rondel_dtype dtype,
                   rondel_reduce_args *args, bool reads_peers)
{
    uint64_t loads =
        (uint64_t)args->words * rondel__min(args->ranks, RONDEL_REDUCE_LOADS);
    uint64_t threads = reads_peers
                           ? args->words
                           : rondel__divide_up(loads, RONDEL_REDUCE_LOADS);
    uint64_t blocks = rondel__divide_up(threads, RONDEL_BLOCK_THREADS);

    launch(stream, RONDEL_GPU_reduce_float32 + (dtype - RONDEL_FLOAT32),
           grid_size(blocks, reads_peers), args);
}

void rondel__stream_reduce(rondel_gpu_stream stream, rondel_dtype dtype,
                           rondel_reduce_args *args)
{
    reduce(stream, dtype, args, false);
}

void rondel__stream_reduce_peers(rondel_gpu_stream stream, rondel_dtype dtype,
                                 rondel_reduce_args *args)
{
    reduce(stream, dtype, args, true);
}

void rondel__move_list_flush(rondel_move_list *list)
{
    list->args.first_block_tile = list->tiles * list->stagger / 256;
    if (list->tiles > 0)
        launch(list->stream, list->kernel,
               grid_size(list->tiles, list->reads_peers), &list->args);
    list->tiles = 0;
    list->args.piece_count = 0;
}

void rondel__move_list_add(rondel_move_list *list, uint64_t from, uint64_t to,
                           uint32_t wire_bytes)
{
    if (list->args.piece_count == RONDEL_MOVE_PIECES)
        rondel__move_list_flush(list);
    list->args.pieces[list->args.piece_count++] =
        (rondel_move_piece){from, to, wire_bytes, list->tiles};
    list->tiles += rondel__divide_up(wire_bytes, RONDEL_TILE_BYTES);
}
