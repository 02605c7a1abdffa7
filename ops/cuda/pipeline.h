/*
 * Takes rounds through their phases, RONDEL_GPU_DEPTH at a time, whichever
 * batches they are of. Rounds go through each phase in order.
 *
 * A rank's own stages follow each other on the GPU, by events. It waits for
 * local ranks on the host, by the bulletin. A buffer is packed again once all
 * who read it have unpacked.
 */
#ifndef RONDEL_OPS_CUDA_PIPELINE_H
#define RONDEL_OPS_CUDA_PIPELINE_H

#include "ops/cuda/round/round.h"

/* Rounds of all batches so far. Zero at first. */
typedef struct rondel_pipeline {
    uint64_t prepared;
    uint64_t queued[RONDEL_STAGE_COUNT], finished[RONDEL_STAGE_COUNT];
} rondel_pipeline;

/* Do one thing. Needs a path and the GPU's context. A failure is left in the
 * state's `status`, and kernels may then still be running. */
rondel_progress rondel__pipeline_poll(rondel_cuda *cuda,
                                      rondel_gpu_batch_status *batch_status);

#endif
