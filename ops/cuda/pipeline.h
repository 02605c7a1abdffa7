/*
 * Takes a batch's rounds through their stages, two rounds at a time.
 *
 * A stage is queued only when the bulletin shows that every rank's GPU has
 * finished what it depends on:
 *
 *     pack r     after  unpack r - 2, which last read the same buffer
 *     reduce r   after  pack r
 *     unpack r   after  reduce r
 *
 * Only the two-shot scheme reads what peers have reduced. The others have no
 * reduce stage of their own, and unpack after the packing.
 */
#ifndef RONDEL_OPS_CUDA_PIPELINE_H
#define RONDEL_OPS_CUDA_PIPELINE_H

#include "ops/cuda/round.h"

/* Zero at first. */
typedef struct rondel_pipeline {
    rondel_gpu_route route;
    rondel_gpu_cursor packed; /* how far into the batch packing is queued */
    rondel_round rounds[RONDEL_MESH_BUFFERS];
    /* Rounds of all batches so far, by stage. */
    uint64_t queued[RONDEL_STAGE_COUNT], finished[RONDEL_STAGE_COUNT];
} rondel_pipeline;

void rondel__pipeline_start(rondel_pipeline *pipeline, const rondel_mesh *mesh,
                            const rondel_batch *batch);

/* Needs a connected mesh and the GPU's context. After a failure, kernels may
 * still be running. */
rondel_status rondel__pipeline_poll(rondel_pipeline *pipeline,
                                    rondel_progress *progress);

/* The event that follows the batch's last kernel; NULL until that is queued. */
CUevent rondel__pipeline_fence(const rondel_pipeline *pipeline);

#endif
