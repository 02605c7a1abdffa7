/*
 * What the ranks of a node tell each other about their GPUs, in host memory.
 *
 * Only hosts wait, never kernels: a kernel that spun on a peer could starve it
 * on a GPU that both share, and could not be stopped if the peer died.
 */
#ifndef RONDEL_OPS_CUDA_ROUND_PEER_FLAGS_H
#define RONDEL_OPS_CUDA_ROUND_PEER_FLAGS_H

#include "ops/backend.h"
#include "ops/cuda/driver/gpu.h"

typedef struct rondel_bulletin {
    rondel_segment *node;
    rondel_region notices;
    int place, places; /* this rank's, and those that share the segment */
} rondel_bulletin;

size_t rondel__bulletin_bytes(void);
void rondel__bulletin_open(rondel_bulletin *bulletin,
                           const rondel_backend_context *ctx);

/* This rank's GPU has taken that many rounds, of all batches, past a stage. */
void rondel__bulletin_post(const rondel_bulletin *bulletin,
                           rondel_gpu_stage stage, uint64_t rounds);
/* Whether every rank's has, this one's included. */
bool rondel__bulletin_reached(const rondel_bulletin *bulletin,
                              rondel_gpu_stage stage, uint64_t rounds);

/* Whether this rank may have peers' buffers mapped, and whether any may. */
void rondel__bulletin_set_importing(const rondel_bulletin *bulletin,
                                    bool importing);
bool rondel__bulletin_any_importing(const rondel_bulletin *bulletin);

#endif
