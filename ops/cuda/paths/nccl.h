/* What the parts of the NCCL path offer each other. */
#ifndef RONDEL_OPS_CUDA_PATHS_NCCL_H
#define RONDEL_OPS_CUDA_PATHS_NCCL_H

#include "ops/cuda/paths/paths.h"

/* ---- nccl_whole.c ---- */

/* Sets the launch's type and op, for a reduction without its scales. Returns
 * false if Rondel's own kernel must do the arithmetic. */
bool rondel__nccl_arithmetic(const rondel_cuda *cuda,
                             const rondel_reduction *reduction,
                             rondel_nccl_launch *launch);

/* Tells whether NCCL works on the batch's own tensors. All ranks agree. */
bool rondel__nccl_takes_whole(const rondel_cuda *cuda,
                              const rondel_batch *batch);

/* Lists the calls for such a batch. */
rondel_nccl_launch rondel__nccl_whole_calls(const rondel_cuda *cuda,
                                            const rondel_batch *batch);

/* ---- nccl_rounds.c ---- */

void rondel__nccl_choose_algorithm(const rondel_cuda *cuda,
                                   rondel_gpu_plan *plan);

#endif
