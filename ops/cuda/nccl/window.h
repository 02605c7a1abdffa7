/*
 * Memory that NCCL can register as a symmetric window. Its owner may free it at
 * any time, and it lasts until no communicator has it registered.
 */
#ifndef RONDEL_OPS_CUDA_NCCL_WINDOW_H
#define RONDEL_OPS_CUDA_NCCL_WINDOW_H

#include "ops/cuda/driver/gpu.h"
#include "ops/cuda/driver/nccl_library.h"

#include <stdatomic.h>
#include <sys/queue.h>

struct rondel_window {
    rondel_cuda_driver driver;
    rondel_gpu gpu;
    rondel_nccl nccl;
    CUdeviceptr memory;
    size_t bytes;
    uint64_t number; /* among the group's, and so the same on all ranks */

    /* The owner, and a communicator that has registered it, have one of each. A
     * group's list has a reference only. */
    atomic_int references, memory_users;
    atomic_bool freed; /* by the owner */

    /* The group's lock guards these. */
    LIST_ENTRY(rondel_window) link;
    bool used;     /* by an agreed call, so it is registered if it can be */
    bool has_slot; /* in the group's list */
};

/* The GPU's context must be current. */
rondel_status rondel__window_open(const rondel_gpu *gpu,
                                  const rondel_nccl *nccl, size_t bytes,
                                  rondel_window **out);

/* Ends the owner's part, once no kernel uses the memory. */
void rondel__window_close(rondel_window *window);

/* The last user frees the memory. */
void rondel__window_release_memory(rondel_window *window);
void rondel__window_release(rondel_window *window);

#endif
