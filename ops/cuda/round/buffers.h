/* Allocates the fusion buffers, pinned memory and events that rounds reuse. */
#ifndef RONDEL_OPS_CUDA_ROUND_BUFFERS_H
#define RONDEL_OPS_CUDA_ROUND_BUFFERS_H

#include "ops/cuda/round/round.h"

/* Host memory that the GPU can copy to and from asynchronously. */
typedef struct rondel_pinned {
    char *data; /* NULL unless it is open */
    size_t bytes;
} rondel_pinned;

/* Allocates on the NUMA node of the GPU, whose context must be current. Does
 * nothing if the memory is already allocated. */
rondel_status rondel__pinned_open(rondel_pinned *pinned,
                                  const rondel_cuda *cuda, size_t bytes);
void rondel__pinned_close(rondel_pinned *pinned, const rondel_cuda *cuda);

typedef struct rondel_buffers {
    size_t buffer_bytes, staging_bytes; /* of one round */
    CUdeviceptr memory;                 /* all buffers, in one allocation */
    size_t bytes;                       /* of that allocation */
    rondel_window *window;              /* if it came from NCCL */
    rondel_pinned staging;
    rondel_round rounds[RONDEL_GPU_DEPTH];
    rondel_inflight *inflight; /* a ring of RONDEL_GPU_INFLIGHT */

    /* A self-test downloads its result here, to compare it with `expected`. */
    rondel_pinned test_result;
    uint32_t expected;
} rondel_buffers;

/* All of these need the GPU's context. The first four are set-up steps. They
 * keep what they have allocated if they fail, and allocate nothing twice. */
rondel_status rondel__buffers_open(rondel_cuda *cuda);
rondel_status rondel__buffers_allocate(rondel_cuda *cuda);
rondel_status rondel__buffers_allocate_by_nccl(rondel_cuda *cuda);
rondel_status rondel__buffers_add_staging(rondel_cuda *cuda);

/* Frees the buffers if they came from NCCL, since no other path can use them.
 */
void rondel__buffers_free_by_nccl(rondel_cuda *cuda);

/* Returns false if a peer still maps the buffers, which then stay allocated. */
bool rondel__buffers_close(rondel_cuda *cuda);

#endif
