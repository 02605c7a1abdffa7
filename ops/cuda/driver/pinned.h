/* Host memory that a GPU can copy to and from by itself. */
#ifndef RONDEL_OPS_CUDA_DRIVER_PINNED_H
#define RONDEL_OPS_CUDA_DRIVER_PINNED_H

#include "ops/cuda/device.h"

typedef struct rondel_pinned {
    char *data; /* NULL unless it is open */
    size_t bytes;
} rondel_pinned;

/* On the NUMA node of the GPU, whose context must be current. Does nothing if
 * it is open. */
rondel_status rondel__pinned_open(rondel_pinned *pinned,
                                  const rondel_cuda *cuda, size_t bytes);
void rondel__pinned_close(rondel_pinned *pinned, const rondel_cuda *cuda);

#endif
