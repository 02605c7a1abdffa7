/* Enqueues copies, events and kernels on a CUDA stream. After a failure the
 * calls do nothing, so the caller checks the status only at the end. The GPU's
 * context must be current. */
#ifndef RONDEL_OPS_CUDA_DRIVER_LAUNCH_H
#define RONDEL_OPS_CUDA_DRIVER_LAUNCH_H

#include "ops/cuda/driver/gpu.h"

/* A kernel that reads the memory of other GPUs is limited by the link, and not
 * by the multiprocessors. It gets at most this many blocks, which loop, and the
 * application keeps the rest of the GPU. */
enum { RONDEL_PEER_BLOCKS = 32 };

typedef struct rondel_gpu_stream {
    const rondel_gpu *gpu;
    CUstream handle;
    rondel_status *status; /* the first failure, which has set the message */
} rondel_gpu_stream;

void rondel__stream_wait(rondel_gpu_stream stream, CUevent event);
void rondel__stream_record(rondel_gpu_stream stream, CUevent event);

/* Tells whether the event has completed, or with NULL, the whole stream. */
bool rondel__stream_query(rondel_gpu_stream stream, CUevent event);

/* The host's memory must be pinned. */
void rondel__stream_download(rondel_gpu_stream stream, void *to,
                             CUdeviceptr from, size_t bytes);
void rondel__stream_upload(rondel_gpu_stream stream, CUdeviceptr to,
                           const void *from, size_t bytes);

void rondel__stream_memset(rondel_gpu_stream stream, CUdeviceptr to,
                           uint32_t value, size_t bytes);

/* `args` is copied, and must cover at least one word. The second call is for
 * sources that include the buffers of peers. */
void rondel__stream_reduce(rondel_gpu_stream stream, rondel_dtype dtype,
                           rondel_reduce_args *args);
void rondel__stream_reduce_peers(rondel_gpu_stream stream, rondel_dtype dtype,
                                 rondel_reduce_args *args);

/* `args` is copied, and must cover at least one block. */
void rondel__stream_quantize(rondel_gpu_stream stream, rondel_int8_args *args);
void rondel__stream_dequantize(rondel_gpu_stream stream,
                               rondel_int8_args *args);

/* Appends a piece, of a multiple of RONDEL_ADASUM_LANES elements. */
void rondel__adasum_args_add(rondel_adasum_args *args, uint32_t count);

/* See rondel__kernel_adasum_dot() and its sibling. `args` is copied. */
void rondel__stream_adasum_dot(rondel_gpu_stream stream, rondel_dtype dtype,
                               rondel_adasum_args *args);
void rondel__stream_adasum_combine(rondel_gpu_stream stream, rondel_dtype dtype,
                                   rondel_adasum_args *args);

/* Collects pieces of tensors, and launches a move kernel for many at once. Set
 * the fields before `tiles`, and the scale or pattern in `args`. */
typedef struct rondel_move_list {
    rondel_gpu_stream stream;
    rondel_gpu_kernel kernel;
    /* The tile at which the first block starts, in 256ths of all tiles. It
     * differs by rank, so that ranks do not all read the same peer at once. */
    uint32_t stagger;
    bool reads_peers;   /* Some pieces come from the buffers of peers. */
    rondel_dtype dtype; /* of the tensors; only a norm needs it */
    uint32_t tiles;
    rondel_move_args args;
} rondel_move_list;

void rondel__move_list_add(rondel_move_list *list, uint64_t from, uint64_t to,
                           uint32_t wire_bytes);
void rondel__move_list_flush(rondel_move_list *list);

/* Makes the pieces that follow add their squares to this rondel_norm, or with 0
 * to none. The kernel must copy or widen floats of at most 32 bits. */
void rondel__move_list_set_norm(rondel_move_list *list, uint64_t norm);

#endif
