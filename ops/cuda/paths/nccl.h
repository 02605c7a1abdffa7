/* What the parts of the NCCL path offer each other. */
#ifndef RONDEL_OPS_CUDA_PATHS_NCCL_H
#define RONDEL_OPS_CUDA_PATHS_NCCL_H

#include "ops/cuda/paths/paths.h"

static inline void rondel__nccl_keep_error(rondel_cuda *cuda,
                                           rondel_status status)
{
    if (cuda->status == RONDEL_OK && status != RONDEL_PENDING)
        cuda->status = status;
}

/* ---- nccl_windows.c ---- */

/* Any thread may call these four. */
rondel_status rondel__nccl_window_create(rondel_cuda *cuda, size_t bytes,
                                         rondel_window **out);
/* If a call's address number `index` is in a window, adds its place to the
 * hash. */
uint64_t rondel__nccl_window_hash(rondel_cuda *cuda, const void *address,
                                  uint64_t index, uint64_t hash);
/* Returns a window of the batch, or NULL. It may have to be one that is unused.
 */
rondel_window *rondel__nccl_find_window(rondel_cuda *cuda,
                                        const rondel_batch *batch, bool unused);
/* Returns a window that must be registered before the batch, or NULL. */
rondel_window *rondel__nccl_unused_window(rondel_cuda *cuda,
                                          const rondel_batch *batch);

/* Registers the windows of the splitter's batch. */
rondel_round_step rondel__nccl_register_windows;

void rondel__nccl_close_windows(rondel_cuda *cuda);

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
rondel_nccl_launch rondel__nccl_whole_calls(rondel_cuda *cuda,
                                            const rondel_batch *batch);

/* ---- nccl_rounds.c ---- */

void rondel__nccl_choose_algorithm(const rondel_cuda *cuda,
                                   rondel_gpu_plan *plan);

#endif
