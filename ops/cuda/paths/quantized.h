/*
 * The allreduce in 8 bits between nodes, on every path. It has the arithmetic
 * of ops/mpi/quantized.c.
 *
 * A round has the next window of every owner's shares (see ops/shares.h). It
 * takes up to four *phases*, each an all-to-all between parts of the buffers,
 * with kernels between them. A path only has to move those bytes.
 */
#ifndef RONDEL_OPS_CUDA_PATHS_QUANTIZED_H
#define RONDEL_OPS_CUDA_PATHS_QUANTIZED_H

#include "ops/cuda/round/state.h"

/* A range of the round's buffer, which may be empty. */
typedef struct rondel_buffer_range {
    uint32_t offset, bytes;
} rondel_buffer_range;

typedef struct rondel_phase_messages {
    rondel_buffer_range sent, received;
} rondel_phase_messages;

static inline bool rondel__is_quantized(const rondel_cuda *cuda,
                                        const rondel_batch *batch)
{
    return rondel__quantizes(batch, cuda->params.ctx->placement);
}

/* Plans the splitter's batch, for an algorithm whose `pack` is the next one. */
void rondel__quantized_plan(const rondel_cuda *cuda, rondel_gpu_plan *plan,
                            const rondel_gpu_algorithm *algorithm);
void rondel__quantized_pack(rondel_cuda *cuda, rondel_round *round,
                            rondel_move_list *moves);

/* Returns what this rank exchanges with a rank, which may be itself, in the
 * round's current phase. */
rondel_phase_messages rondel__quantized_messages(const rondel_cuda *cuda,
                                                 const rondel_round *round,
                                                 int peer);

/* The algorithm's first step enqueues the kernels that precede the phase. Its
 * last step starts the steps again for the next phase, or ends the round. */
rondel_round_step rondel__quantized_begin_phase;
rondel_round_step rondel__quantized_end_phase;

CUdeviceptr rondel__quantized_result(const rondel_cuda *cuda,
                                     const rondel_round *round, int from);

#endif
