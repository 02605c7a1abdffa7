/* Selects the GPU that a rank uses, and the path that its group takes. */
#ifndef RONDEL_OPS_CUDA_SELECT_H
#define RONDEL_OPS_CUDA_SELECT_H

#include "ops/cuda/device.h"
#include "ops/cuda/round/state.h"

/* Any thread may call these three. The first use fixes the group's GPU. */
rondel_status rondel__cuda_load_driver(rondel_cuda *cuda);
rondel_status rondel__cuda_use_gpu(rondel_cuda *cuda, int ordinal);
bool rondel__cuda_has_gpu(rondel_cuda *cuda);

/* Calls a path's teardown function, unless it is NULL or no GPU is open. */
void rondel__cuda_undo(rondel_cuda *cuda, void (*undo)(rondel_cuda *cuda));

/* Takes one step towards a path. All ranks must call it until they have one.
 * After RONDEL_REFUSED, the next call starts again. */
rondel_progress rondel__select_path_poll(rondel_cuda *cuda,
                                         rondel_status *status);

/* Returns the path that is being tried or has been selected. */
const rondel_device_path *rondel__candidate_path(const rondel_cuda *cuda);

/* Returns the level at which to log that a path, as RONDEL_GPU numbers them,
 * cannot be taken. Only the first time is worth a warning. */
rondel_log_level rondel__level_of_rejection(rondel_cuda *cuda, size_t path);

#endif
