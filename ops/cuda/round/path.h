/*
 * The interface of a path, which moves data between the ranks' fusion buffers.
 *
 * Its functions run for the progress owner, with the GPU's context current.
 * They report a failure in the `status` of the rondel_cuda.
 */
#ifndef RONDEL_OPS_CUDA_ROUND_PATH_H
#define RONDEL_OPS_CUDA_ROUND_PATH_H

#include "ops/cuda/round/round.h"

/* A step never waits. It is called again until it returns RONDEL_DONE. */
typedef rondel_progress rondel_round_step(rondel_cuda *cuda,
                                          rondel_round *round);

/* An algorithm is what a round does between packing and unpacking. It works on
 * the exchange stream, for which the unpacking waits. */
struct rondel_gpu_algorithm {
    /* This runs once the packing has finished, even while earlier rounds are
     * still at their steps. If it is NULL, the stream waits for the packing. */
    rondel_round_step *prepare;
    /* Rounds take these one round at a time, in the same order on all ranks. */
    rondel_round_step *steps[6];
    /* Returns the address at which the window from a rank ends up. */
    CUdeviceptr (*result)(const rondel_cuda *cuda, const rondel_round *round,
                          int from);
    /* If set, shard i ends up in the buffer of local rank i, so the unpacking
     * also waits for the exchanges of the other local ranks. */
    bool gathers;
};

/* A step of a path's set-up. It returns RONDEL_PENDING to be called again, and
 * may report a failure in its result too. */
typedef rondel_status rondel_setup_step(rondel_cuda *cuda);

typedef struct rondel_device_path {
    const char *name;
    /* At each NULL, the ranks exchange their rondel_peer_info to learn if the
     * steps before it succeeded everywhere. The last step is NULL. */
    rondel_setup_step *const *setup;
    size_t setup_count;
    /* Sets the plan's algorithm, and the other fields that the path chooses. */
    void (*choose_algorithm)(const rondel_cuda *cuda, rondel_gpu_plan *plan);
    bool shares_buffers; /* Local ranks read each other's buffers. */

    /* The rest may be NULL. */
    void (*check_errors)(rondel_cuda *cuda); /* called during a wait */
    /* This needs no context, and returns false while `abort` would wait. */
    bool (*begin_abort)(rondel_cuda *cuda);
    /* These two undo any part of the set-up, and may be repeated. `abort` ends
     * GPU work that waits for peers, which must happen before `detach`. */
    void (*abort)(rondel_cuda *cuda);
    void (*detach)(rondel_cuda *cuda);
} rondel_device_path;

#endif
