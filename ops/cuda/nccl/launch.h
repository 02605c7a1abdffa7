/* Lists NCCL calls, and makes them as one group, which is one kernel launch. */
#ifndef RONDEL_OPS_CUDA_NCCL_LAUNCH_H
#define RONDEL_OPS_CUDA_NCCL_LAUNCH_H

#include "core/containers/buffer.h"
#include "ops/cuda/driver/nccl_library.h"

typedef enum rondel_nccl_kind {
    RONDEL_NCCL_ALLREDUCE,
    RONDEL_NCCL_REDUCE_SCATTER,
    RONDEL_NCCL_ALLGATHER,
    RONDEL_NCCL_REDUCE,
    RONDEL_NCCL_BROADCAST,
    RONDEL_NCCL_SEND,
    RONDEL_NCCL_RECEIVE
} rondel_nccl_kind;

typedef struct rondel_nccl_call {
    rondel_nccl_kind kind;
    int peer; /* or the root */
    uint64_t input, output;
    uint64_t count; /* elements, as NCCL counts them for this kind */
} rondel_nccl_call;

/* A sum of float32 or float64 whose inputs NCCL multiplies by a factor. */
enum { RONDEL_NCCL_SCALED_SUM = RONDEL_NCCL_AVERAGE + 1 };

typedef struct rondel_nccl_launch {
    unsigned type, op;
    double factor;   /* of RONDEL_NCCL_SCALED_SUM */
    bool captured;   /* A graph will keep it. */
    bool registered; /* It uses a window. */
    bool needs_job;  /* Its caller must not block, even briefly. */
    bool lacks_memory;
    rondel_buffer calls;
} rondel_nccl_launch;

/* An empty call is left out. A lack of memory fails the launch later. */
void rondel__nccl_launch_add(rondel_nccl_launch *launch, rondel_nccl_call call);

static inline const rondel_nccl_call *
rondel__nccl_launch_calls(const rondel_nccl_launch *launch, size_t *count)
{
    *count = rondel__buffer_size(&launch->calls) / sizeof(rondel_nccl_call);
    return (const void *)launch->calls.memory;
}

/* This blocks if NCCL has to connect first. */
rondel_status rondel__nccl_launch_run(const rondel_nccl_launch *launch,
                                      const rondel_nccl *nccl,
                                      rondel_nccl_comm comm, CUstream stream);

/* NCCL_COMM_BLOCKING=0 overrides our choice, so any call may return "in
 * progress". Given such a status, this waits for the call's real one. */
rondel_status rondel__nccl_await(const rondel_nccl *nccl, rondel_nccl_comm comm,
                                 rondel_status status);

/* Returns the state of the communicator's last call and of its kernels. */
rondel_status rondel__nccl_state(const rondel_nccl *nccl,
                                 rondel_nccl_comm comm);

#endif
