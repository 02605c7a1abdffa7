/* What is behind a rondel_cuda. */
#ifndef RONDEL_OPS_CUDA_DRIVER_STATE_H
#define RONDEL_OPS_CUDA_DRIVER_STATE_H

#include "core/node/gpu_affinity.h"
#include "core/util/util.h"
#include "ops/cuda/paths/self_test.h"
#include "ops/cuda/pipeline.h"
#include "ops/cuda/round/buffers.h"
#include "ops/cuda/round/host_collective.h"
#include "ops/cuda/round/nccl_thread.h"
#include "ops/cuda/round/peer_flags.h"
#include "ops/cuda/select_path.h"

enum { RONDEL_ANY_GPU = -1 };

struct rondel_cuda {
    rondel_cuda_params params;
    int rank, size;
    atomic_int usual_gpu; /* the world's: where any group's tensors were */

    /* Set up once, under the lock. Whoever has been through that since, or has
     * a ready token or a fence, reads them without. */
    pthread_mutex_t lock;
    bool driver_loaded;
    rondel_cuda_driver driver;
    rondel_gpu gpu;
    hwloc_bitmap_t near; /* the GPU's processors; empty if all are as near */

    /* The rest is the driver's to write. */
    _Atomic(const rondel_device_path *) path; /* NULL until it is elected */
    rondel_status status;                     /* of the work in hand */
    rondel_election election;
    rondel_buffers buffers;
    rondel_haul haul;
    rondel_cutter cutter;
    bool planned; /* the cutter's batch is */
    rondel_pipeline pipeline;

    /* The IPC path's. */
    rondel_bulletin bulletin;
    CUdeviceptr imports[RONDEL_CUDA_MAX_RANKS]; /* by local rank, or 0 */

    /* The NCCL path's. */
    rondel_nccl nccl;
    rondel_nccl_comm comm;
    rondel_porter *porter;     /* takes all steps that call it */
    uint64_t nccl_deadline_ns; /* of the set-up */
    uint64_t nccl_watched_ns;
};

static inline rondel_queue rondel__cuda_queue(rondel_cuda *cuda,
                                              rondel_gpu_stage stage)
{
    return (rondel_queue){&cuda->gpu, cuda->gpu.streams[stage], &cuda->status};
}

/* ---- choice.c: for any thread ---- */

rondel_status rondel__cuda_load_driver(rondel_cuda *cuda);

/* The first call settles which GPU the group uses on this rank. */
rondel_status rondel__cuda_use_gpu(rondel_cuda *cuda, int ordinal);

/* ---- backend.c ---- */

/* Call a path's teardown, unless it is NULL or there is no GPU. */
void rondel__cuda_undo(rondel_cuda *cuda, void (*undo)(rondel_cuda *cuda));

#endif
