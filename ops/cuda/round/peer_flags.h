/*
 * Flags in shared host memory that show how far each local rank's GPU has come.
 *
 * Only hosts wait on them. A kernel that spun on a peer could starve it on a
 * GPU that both share, and could not be stopped if the peer died.
 */
#ifndef RONDEL_OPS_CUDA_ROUND_PEER_FLAGS_H
#define RONDEL_OPS_CUDA_ROUND_PEER_FLAGS_H

#include "ops/backend.h"
#include "ops/cuda/driver/gpu.h"

/* The flags of one rank. No other rank writes them. */
typedef struct rondel_rank_flags {
    _Atomic uint64_t rounds[RONDEL_STAGE_COUNT];
    atomic_bool importing;
} rondel_rank_flags;

typedef struct rondel_peer_flags {
    rondel_segment *segment;
    rondel_region region;
    int local_rank, local_size; /* among the ranks that share the segment */
} rondel_peer_flags;

void rondel__peer_flags_open(rondel_peer_flags *flags,
                             const rondel_backend_context *ctx);

/* Publishes how many rounds, of all batches, have finished the stage here. */
void rondel__peer_flags_post(const rondel_peer_flags *flags,
                             rondel_gpu_stage stage, uint64_t rounds);
/* Tells whether every local rank, this one included, has finished as many. */
bool rondel__peer_flags_reached(const rondel_peer_flags *flags,
                                rondel_gpu_stage stage, uint64_t rounds);

/* A rank is importing while it may have its peers' buffers mapped. */
void rondel__peer_flags_set_importing(const rondel_peer_flags *flags,
                                      bool importing);
bool rondel__peer_flags_any_importing(const rondel_peer_flags *flags);

#endif
