/* Runs a collective on the host back end, as a step of a larger algorithm. */
#ifndef RONDEL_OPS_HOST_COLLECTIVE_H
#define RONDEL_OPS_HOST_COLLECTIVE_H

#include "ops/backend.h"

typedef struct rondel_host_collective {
    const rondel_backend_instance *instance;
    int size;
    bool running;
    rondel_batch batch;
    rondel_flow *flows; /* [2][size]: the shares, and the slices */
    rondel_span *spans; /* one for each flow */
} rondel_host_collective;

/* Returns false if memory is short. Destroy it whatever this returns. */
bool rondel__host_collective_init(rondel_host_collective *self,
                                  const rondel_backend_instance *instance,
                                  int size);
void rondel__host_collective_destroy(rondel_host_collective *self);

/* Describes the next collective. If it has flows, set each of them next, with
 * at most `whole.count` elements. Otherwise `whole` is its only tensor. */
void rondel__host_collective_begin(rondel_host_collective *self,
                                   rondel_collective collective,
                                   const rondel_reduction *reduction, int root,
                                   rondel_span whole);
void rondel__host_collective_share(rondel_host_collective *self, int rank,
                                   rondel_span span);
void rondel__host_collective_slice(rondel_host_collective *self, int rank,
                                   rondel_span span);

/* The first call starts the collective. Only RONDEL_BROKEN sets *status. */
rondel_progress rondel__host_collective_poll(rondel_host_collective *self,
                                             rondel_status *status);
void rondel__host_collective_cancel(rondel_host_collective *self);

#endif
