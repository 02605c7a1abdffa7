/*
 * The interface of a path, which moves data between the ranks' fusion buffers.
 *
 * Its functions run for the progress owner, with the GPU's context current.
 * Those that set it up or undo that run on the worker, and may block. They
 * report a failure in the `status` of the rondel_cuda.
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
    /* If the round goes through host memory, this runs once the GPU has packed
     * it, even while earlier rounds are still at their steps. */
    rondel_round_step *prepare;
    /* Rounds take these one round at a time, in the same order on all ranks. */
    rondel_round_step *steps[8];
    /* Returns the address at which the window from a rank ends up. */
    CUdeviceptr (*result)(const rondel_cuda *cuda, const rondel_round *round,
                          int from);
    /* If set, shard i ends up in the buffer of local rank i, so the unpacking
     * also waits for the exchanges of the other local ranks. */
    bool gathers;
    bool unpacks_from_peers;
    /* If set, nothing is packed. The steps work on the splitter's batch. */
    bool whole;
    /* If set, this fills the buffer and lists the round's output pieces. */
    void (*pack)(rondel_cuda *cuda, rondel_round *round,
                 rondel_move_list *moves);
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

    /* The rest may be NULL. A batch, and the set-up, launch only during the
     * group's turn among the rank's groups. Taking it works like a step. */
    rondel_progress (*take_turn)(rondel_cuda *cuda);
    void (*release_turn)(rondel_cuda *cuda);
    void (*check_errors)(rondel_cuda *cuda); /* of kernels that are queued */

    /* These two launch an even batch ahead of the negotiation. Any thread may
     * call them, so they leave `status` alone. */
    bool (*can_launch)(rondel_cuda *cuda, const rondel_batch *batch);
    rondel_status (*launch)(rondel_cuda *cuda, const rondel_batch *batch,
                            CUstream stream);

    /* These undo any part of the set-up, in this order, and may be repeated.
     * `abort` ends GPU work that waits for peers. It needs no context, and
     * either waits or returns false until it is done. A group that ends well
     * leaves it out. `close` comes once no thread can launch. */
    bool (*abort)(rondel_cuda *cuda, bool wait);
    void (*detach)(rondel_cuda *cuda);
    void (*close)(rondel_cuda *cuda);
} rondel_device_path;

#endif
