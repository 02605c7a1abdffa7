/*
 * Orders a rank's stages after those of the other ranks on its host. A stream
 * waits for a peer's event, which that peer must have recorded by then. Flags
 * in shared host memory say which it has.
 *
 * No kernel waits for a peer. One that spun could starve it on a GPU that both
 * share.
 */
#ifndef RONDEL_OPS_CUDA_ROUND_PEER_FLAGS_H
#define RONDEL_OPS_CUDA_ROUND_PEER_FLAGS_H

#include "ops/cuda/driver/launch.h"
#include "ops/cuda/round/params.h"

/* The flags of one rank. No other rank writes them. */
typedef struct rondel_rank_flags {
    _Atomic uint64_t rounds[RONDEL_STAGE_COUNT];
    atomic_bool importing;
} rondel_rank_flags;

typedef struct rondel_peer_flags {
    rondel_segment *segment;
    rondel_region region;
    int local_rank, local_size; /* among the ranks that share the segment */
    /* The peers' events, by local rank and buffer. This rank's are NULL. */
    CUevent events[RONDEL_CUDA_MAX_RANKS][RONDEL_GPU_DEPTH][RONDEL_STAGE_COUNT];
} rondel_peer_flags;

void rondel__peer_flags_open(rondel_peer_flags *flags,
                             const rondel_backend_context *ctx);

/* Publishes how many rounds, of all batches, have the stage queued here. */
void rondel__peer_flags_post(const rondel_peer_flags *flags,
                             rondel_gpu_stage stage, uint64_t rounds);

/* Makes the stream wait until the peers have finished a stage of a round. If
 * some have not queued it yet, this does nothing and returns false. */
bool rondel__peer_flags_await(const rondel_peer_flags *flags,
                              rondel_gpu_stream stream, rondel_gpu_stage stage,
                              uint64_t round);

/* A rank is importing while it may have its peers' buffers or events open. */
void rondel__peer_flags_set_importing(const rondel_peer_flags *flags,
                                      bool importing);
bool rondel__peer_flags_any_importing(const rondel_peer_flags *flags);

#endif
