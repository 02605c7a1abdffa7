#include "ops/cuda/driver/launch.h"

#include "core/util/util.h"

/* A thread that measures ends with a few atomic additions, so it should have
 * moved many words by then. This many blocks still fill a GPU. */
enum { MEASURING_BLOCKS = 256 };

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

/* Takes the blocks that the work would fill without looping. Returns the
 * smallest grid in which no block loops more often than in one of `most`. */
static uint32_t limit_grid(uint64_t blocks, uint32_t most)
{
    if (blocks > most)
        blocks = rondel__divide_up(blocks, rondel__divide_up(blocks, most));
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
           limit_grid(blocks, reads_peers ? RONDEL_PEER_BLOCKS : UINT32_MAX),
           args);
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

static uint32_t blocks_for(uint64_t threads)
{
    return (uint32_t)rondel__divide_up(threads, RONDEL_BLOCK_THREADS);
}

/* A thread rounds one block. */
void rondel__stream_quantize(rondel_gpu_stream stream, rondel_int8_args *args)
{
    uint64_t threads = (uint64_t)args->windows * args->blocks;

    launch(stream, RONDEL_GPU_quantize, blocks_for(threads), args);
}

/* A thread writes one word. */
void rondel__stream_dequantize(rondel_gpu_stream stream, rondel_int8_args *args)
{
    uint64_t threads = (uint64_t)args->windows * args->blocks *
                       RONDEL_INT8_BLOCK * sizeof(float) / RONDEL_WORD_BYTES;

    launch(stream, RONDEL_GPU_dequantize, blocks_for(threads), args);
}

void rondel__adasum_args_add(rondel_adasum_args *args, uint32_t count)
{
    uint32_t piece = args->piece_count++;

    args->starts[piece + 1].offset = args->starts[piece].offset + count;
    args->starts[piece + 1].block =
        args->starts[piece].block +
        (uint32_t)rondel__divide_up(count, RONDEL_ADASUM_BLOCK);
}

void rondel__stream_adasum_dot(rondel_gpu_stream stream, rondel_dtype dtype,
                               rondel_adasum_args *args)
{
    uint64_t blocks = args->starts[args->piece_count].block;
    uint64_t sums =
        args->piece_count * sizeof(rondel_adasum_dots) / sizeof(double);

    launch(stream, RONDEL_GPU_adasum_dot_float32 + (dtype - RONDEL_FLOAT32),
           blocks_for(blocks * RONDEL_ADASUM_LANES), args);
    launch(stream, RONDEL_GPU_adasum_total, blocks_for(sums), args);
}

void rondel__stream_adasum_combine(rondel_gpu_stream stream, rondel_dtype dtype,
                                   rondel_adasum_args *args)
{
    launch(stream, RONDEL_GPU_adasum_factor,
           blocks_for(2 * (uint64_t)args->piece_count), args);
    launch(stream, RONDEL_GPU_adasum_combine_float32 + (dtype - RONDEL_FLOAT32),
           args->starts[args->piece_count].block, args);
}

static rondel_gpu_kernel kernel_of(const rondel_move_list *list)
{
    if (!list->args.norm)
        return list->kernel;
    if (list->kernel == RONDEL_GPU_widen_float16)
        return RONDEL_GPU_measure_widen_float16;
    if (list->kernel == RONDEL_GPU_widen_bfloat16)
        return RONDEL_GPU_measure_widen_bfloat16;
    if (list->dtype == RONDEL_FLOAT16)
        return RONDEL_GPU_measure_copy_float16;
    return list->dtype == RONDEL_BFLOAT16 ? RONDEL_GPU_measure_copy_bfloat16
                                          : RONDEL_GPU_measure_copy_float32;
}

void rondel__move_list_flush(rondel_move_list *list)
{
    uint32_t most_blocks = list->reads_peers ? RONDEL_PEER_BLOCKS
                           : list->args.norm ? MEASURING_BLOCKS
                                             : UINT32_MAX;

    list->args.first_block_tile = list->tiles * list->stagger / 256;
    if (list->tiles > 0)
        launch(list->stream, kernel_of(list),
               limit_grid(list->tiles, most_blocks), &list->args);
    list->tiles = 0;
    list->args.piece_count = 0;
}

void rondel__move_list_set_norm(rondel_move_list *list, uint64_t norm)
{
    if (norm != list->args.norm)
        rondel__move_list_flush(list);
    list->args.norm = norm;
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
