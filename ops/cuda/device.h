/*
 * What the coordinator needs of CUDA on its callers' threads. `self` is the
 * opened rondel__backend_cuda. All three are thread-safe, and may run while
 * another thread polls the back end.
 */
#ifndef RONDEL_OPS_CUDA_DEVICE_H
#define RONDEL_OPS_CUDA_DEVICE_H

#include "core/rondel.h"

/* A device tensor of one call. Never empty. */
typedef struct rondel_extent {
    const void *input; /* NULL if it will not be read */
    void *output;
    uint64_t bytes;
    size_t alignment; /* that both addresses need */
} rondel_extent;

/* Check that the tensors are device memory that this rank can use, and mark
 * the stream's present position. The first call loads the driver. */
rondel_status rondel__cuda_admit(void *self, const rondel_extent *extents,
                                 size_t count, void *stream, void **ready);

/* Give back what rondel__cuda_admit() gave, once no batch refers to it. */
void rondel__cuda_dismiss(void *self, void *ready);

/* Make the stream wait for a back end's fence. */
rondel_status rondel__cuda_order_stream(void *self, void *fence, void *stream);

#endif
