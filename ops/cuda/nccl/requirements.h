/* Checks whether NCCL can serve some ranks, before any of them connects. */
#ifndef RONDEL_OPS_CUDA_NCCL_REQUIREMENTS_H
#define RONDEL_OPS_CUDA_NCCL_REQUIREMENTS_H

#include "ops/cuda/driver/gpu.h"
#include "ops/cuda/driver/nccl_library.h"

/* What the ranks of a communicator must know of each other. */
typedef struct rondel_nccl_identity {
    CUuuid gpu;
    uint64_t host;
    int version;
} rondel_nccl_identity;

/* Loads NCCL, unless a communicator has timed out before. */
rondel_status rondel__nccl_identify(const rondel_gpu *gpu, bool has_timed_out,
                                    rondel_nccl *nccl,
                                    rondel_nccl_identity *identity);

rondel_status rondel__nccl_check_shm(int local_ranks);

/* `peer_rank` is only for the message. */
rondel_status rondel__nccl_check_peer(const rondel_nccl_identity *own,
                                      const rondel_nccl_identity *peer,
                                      int peer_rank);

/* Reports that the ranks did not connect in time. */
rondel_status rondel__nccl_timed_out(uint64_t seconds);

#endif
