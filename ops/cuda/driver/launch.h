/*
 * Puts work on a GPU's streams. After a failure it does nothing, so its users
 * check only at the end. The GPU's context must be current.
 */
#ifndef RONDEL_OPS_CUDA_DRIVER_LAUNCH_H
#define RONDEL_OPS_CUDA_DRIVER_LAUNCH_H

#include "ops/cuda/driver/gpu.h"

typedef struct rondel_queue {
    const rondel_gpu *gpu;
    CUstream stream;
    rondel_status *status; /* the first failure, which has set the message */
} rondel_queue;

void rondel__queue_wait(rondel_queue queue, CUevent event);
void rondel__queue_record(rondel_queue queue, CUevent event);

/* Whether an event's work is done, or with NULL, all of the stream's. */
bool rondel__queue_reached(rondel_queue queue, CUevent event);

/* The host's memory must be pinned. */
void rondel__queue_download(rondel_queue queue, void *to, CUdeviceptr from,
                            size_t bytes);
void rondel__queue_upload(rondel_queue queue, CUdeviceptr to, const void *from,
                          size_t bytes);

void rondel__queue_set(rondel_queue queue, CUdeviceptr to, uint32_t value,
                       size_t bytes);

/* `args` has a word or more, and is copied. */
void rondel__queue_reduce(rondel_queue queue, rondel_dtype dtype,
                          rondel_reduce_args *args);

/* Gathers segments into launches of one kernel. Set the first three fields,
 * and the scale or pattern. */
typedef struct rondel_mover {
    rondel_queue queue;
    rondel_gpu_kernel kernel;
    /* Where among the tiles the first block starts, in 256ths. Ranks differ,
     * so that not all read one peer at a time. */
    uint32_t stagger;
    uint32_t tiles;
    rondel_move_args args;
} rondel_mover;

void rondel__mover_add(rondel_mover *mover, uint64_t from, uint64_t to,
                       uint32_t wire_bytes);
void rondel__mover_flush(rondel_mover *mover);

#endif
