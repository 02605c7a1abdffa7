/* Adasum of device tensors, on any path. */
#ifndef RONDEL_OPS_CUDA_PATHS_ADASUM_H
#define RONDEL_OPS_CUDA_PATHS_ADASUM_H

#include "ops/cuda/round/state.h"

/* Takes the place of rondel__splitter_plan(). */
void rondel__gpu_adasum_plan(rondel_cuda *cuda);

/* Frees what the first such batch has allocated, once the streams are idle. */
void rondel__gpu_adasum_close(rondel_cuda *cuda);

#endif
