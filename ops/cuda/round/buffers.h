/* The fusion buffers, and all else that rounds take turns on. */
#ifndef RONDEL_OPS_CUDA_ROUND_BUFFERS_H
#define RONDEL_OPS_CUDA_ROUND_BUFFERS_H

#include "ops/cuda/driver/pinned.h"
#include "ops/cuda/round/round.h"

/* Zero at first. */
typedef struct rondel_buffers {
    size_t buffer_bytes, staging_bytes; /* of one round */
    CUdeviceptr memory;                 /* all buffers, in one allocation */
    rondel_pinned staging;
    rondel_round rounds[RONDEL_GPU_DEPTH];

    /* The self-tests'. */
    rondel_pinned probe;
    uint32_t expected;
} rondel_buffers;

/* All three need the GPU's context. The first two may be tried again after a
 * failure, and keep what they have. */
rondel_status rondel__buffers_open(rondel_cuda *cuda);
rondel_status rondel__buffers_add_staging(rondel_cuda *cuda);

/* False if the buffers had to stay, because a peer still has them mapped. */
bool rondel__buffers_close(rondel_cuda *cuda);

#endif
