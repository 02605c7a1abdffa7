/*
 * The ways from one rank's fusion buffer to another's.
 *
 * All of these functions run on the driver's thread, with the GPU's context
 * current. They report a failure in the state's `status`.
 */
#ifndef RONDEL_OPS_CUDA_DRIVER_PATH_H
#define RONDEL_OPS_CUDA_DRIVER_PATH_H

#include "ops/cuda/round/round.h"

/* Called until it gives RONDEL_DONE. It never waits. */
typedef rondel_progress rondel_round_step(rondel_cuda *cuda,
                                          rondel_round *round);

/* What happens to a round between packing and unpacking, on the exchange's
 * stream, which the unpacking follows. */
struct rondel_scheme {
    /* Runs once the packing has finished, so that it does not hold up the
     * earlier rounds, which may still be at their steps. If it is NULL, the
     * stream waits for the packing instead. */
    rondel_round_step *prepare;
    /* One round at a time, and so in the same order on all ranks. */
    rondel_round_step *steps[6];
    /* Where the window from a rank ends up. */
    CUdeviceptr (*result)(const rondel_cuda *cuda, const rondel_round *round,
                          int from);
    /* Each shard ends up with the local rank of its number, so the unpacking
     * follows their exchanges too. */
    bool gathers;
};

/* A step of a set-up. Gives false to be called again. */
typedef bool rondel_setup_step(rondel_cuda *cuda);

typedef struct rondel_device_path {
    const char *name;
    /* NULL is a vote on the steps before it, at which ranks exchange their
     * cards. The last step is one. */
    rondel_setup_step *const *setup;
    size_t setup_count;
    /* Set the route's scheme, and what else that needs. */
    void (*plan)(const rondel_cuda *cuda, rondel_gpu_route *route);
    bool shares_buffers; /* local ranks read each other's */

    /* The rest may be NULL. */
    void (*watch)(rondel_cuda *cuda); /* for faults, while the GPU is awaited */
    /* Needs no context, and gives false while `abort` would have to wait. */
    bool (*begin_abort)(rondel_cuda *cuda);
    /* These two undo the set-up, however far it has come, and may be repeated.
     * The first ends work that waits for peers; the second needs it ended. */
    void (*abort)(rondel_cuda *cuda);
    void (*detach)(rondel_cuda *cuda);
} rondel_device_path;

extern const rondel_device_path rondel__gpu_nccl;
extern const rondel_device_path rondel__gpu_ipc;
extern const rondel_device_path rondel__gpu_staged;

/* ---- What the IPC path uses of the staged one ---- */

bool rondel__staged_allocate(rondel_cuda *cuda);

/* To the round's staging memory, and back from there. */
void rondel__staged_download(rondel_cuda *cuda, rondel_round *round,
                             CUdeviceptr from, size_t bytes);
void rondel__staged_upload(rondel_round *round, rondel_queue queue,
                           CUdeviceptr to, const char *from, size_t bytes);

rondel_round_step rondel__staged_await_download;
rondel_round_step rondel__staged_await_haul;

#endif
