/*
 * How a group's ranks come to one path, at its first device batch.
 *
 * They set up the buffers, and then try the paths in turn. They vote on every
 * few steps, by an allgather of host memory, and also while a step takes long:
 * it may be waiting for a rank that has failed.
 */
#ifndef RONDEL_OPS_CUDA_SELECT_PATH_H
#define RONDEL_OPS_CUDA_SELECT_PATH_H

#include "ops/cuda/driver/nccl_library.h"
#include "ops/cuda/driver/path.h"

/* What a rank tells the others at a vote. */
typedef struct rondel_card {
    rondel_status status; /* RONDEL_PENDING if it has yet to reach the vote */
    char message[320];
    CUipcMemHandle handle;
    CUuuid gpu;
    uint64_t host;
    int nccl_version;
    rondel_nccl_id id;
} rondel_card;

/* Zero at first, but for the cards. */
typedef struct rondel_election {
    rondel_card *cards; /* [size] */
    size_t candidate;
    size_t step; /* of its set-up */
    bool voting;
    uint64_t vote_at_ns; /* while a step is waited for; else 0 */
} rondel_election;

/* Take a step, as all ranks must until the state has a path. After
 * RONDEL_REFUSED the next call starts over. */
rondel_progress rondel__election_poll(rondel_cuda *cuda, rondel_status *status);

/* The path that is being tried, or has been chosen. */
const rondel_device_path *rondel__election_candidate(const rondel_cuda *cuda);

#endif
