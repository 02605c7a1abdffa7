/*
 * Cuts a batch into rounds that fit a fusion buffer, and queues their kernels.
 *
 * Each tensor, or piece of one, starts on a word of the buffer. The layout
 * depends on the counts alone, so it is the same on all ranks.
 */
#ifndef RONDEL_OPS_CUDA_ROUND_H
#define RONDEL_OPS_CUDA_ROUND_H

#include "ops/cuda/mesh.h"

typedef enum rondel_scheme {
    /* Each rank reduces everything, into its buffer after the round. */
    RONDEL_ONE_SHOT,
    /* Each rank reduces one shard in place, and all unpack it from there. */
    RONDEL_TWO_SHOT,
    /* The root packs, and all unpack from its buffer. */
    RONDEL_FROM_ROOT
} rondel_scheme;

/* How one batch runs. */
typedef struct rondel_gpu_route {
    const rondel_mesh *mesh;
    const rondel_batch *batch;
    rondel_scheme scheme;
    rondel_gpu_kernel pack, reduce, unpack;
    size_t element_bytes; /* on the wire */
    size_t expansion;     /* bytes of a tensor for each byte on the wire */
} rondel_gpu_route;

typedef struct rondel_gpu_cursor {
    size_t span;
    uint64_t wire_byte; /* within the span */
} rondel_gpu_cursor;

typedef struct rondel_round {
    uint64_t number; /* among the rounds of all batches */
    rondel_gpu_cursor begin, end;
    uint32_t bytes; /* of the buffer, padding included */
} rondel_round;

void rondel__gpu_route_plan(rondel_gpu_route *route, const rondel_mesh *mesh,
                            const rondel_batch *batch);

/* Given a round's number and its beginning, find its end. Queue waits for the
 * streams that its tensors came from, and then the packing. */
rondel_status rondel__round_pack(const rondel_gpu_route *route,
                                 rondel_round *round);
rondel_status rondel__round_reduce(const rondel_gpu_route *route,
                                   const rondel_round *round);
rondel_status rondel__round_unpack(const rondel_gpu_route *route,
                                   const rondel_round *round);

#endif
