/* Runs the GPU path's own batches on the group's path for host tensors. */
#ifndef RONDEL_OPS_CUDA_ROUND_HOST_COLLECTIVE_H
#define RONDEL_OPS_CUDA_ROUND_HOST_COLLECTIVE_H

#include "ops/backend.h"

typedef struct rondel_haul {
    const rondel_backend_instance *host;
    int size;
    bool running;
    rondel_batch batch;
    rondel_flow *flows; /* [2][size]: the shares, and the slices */
    rondel_span *spans; /* one for each */
} rondel_haul;

/* Call rondel__haul_destroy() whatever it returns. */
rondel_status rondel__haul_init(rondel_haul *haul,
                                const rondel_backend_instance *host, int size);
void rondel__haul_destroy(rondel_haul *haul);

/* Begin a batch. If it has flows, each is then set, with at most `whole.count`
 * elements; otherwise `whole` is its one tensor. */
void rondel__haul_begin(rondel_haul *haul, rondel_collective collective,
                        const rondel_reduction *reduction, int root,
                        rondel_span whole);
void rondel__haul_share(rondel_haul *haul, int rank, rondel_span span);
void rondel__haul_slice(rondel_haul *haul, int rank, rondel_span span);

/* The first call starts it. Sets *status only if it gives RONDEL_BROKEN. */
rondel_progress rondel__haul_poll(rondel_haul *haul, rondel_status *status);
void rondel__haul_cancel(rondel_haul *haul);

#endif
