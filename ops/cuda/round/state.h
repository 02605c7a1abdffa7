/* The state of one group's GPU back end, which all its parts share. */
#ifndef RONDEL_OPS_CUDA_ROUND_STATE_H
#define RONDEL_OPS_CUDA_ROUND_STATE_H

#include "core/node/gpu_affinity.h"
#include "core/util/util.h"
#include "ops/cuda/driver/worker.h"
#include "ops/cuda/nccl/communicator.h"
#include "ops/cuda/nccl/launch_order.h"
#include "ops/cuda/nccl/requirements.h"
#include "ops/cuda/round/buffers.h"
#include "ops/cuda/round/path.h"
#include "ops/cuda/round/peer_flags.h"
#include "ops/host_collective.h"

enum { RONDEL_ANY_GPU = -1 };

/* What a rank tells the others while they select a path. */
typedef struct rondel_peer_info {
    rondel_status status; /* RONDEL_PENDING while a step is unfinished */
    char message[320];
    bool may_retry; /* If it fails, the path is to be tried without windows. */
    CUipcMemHandle handle;
    CUipcEventHandle events[RONDEL_GPU_DEPTH][RONDEL_STAGE_COUNT];
    rondel_nccl_identity identity;
    bool has_windows, world_has_nccl;
    rondel_nccl_id id;
} rondel_peer_info;

typedef struct rondel_path_selection {
    size_t candidate;
    size_t step; /* of the candidate's set-up */
    enum {
        RONDEL_SELECTION_STARTING,
        RONDEL_SELECTION_STEPPING,
        RONDEL_SELECTION_EXCHANGING,
        RONDEL_SELECTION_UNDOING
    } state;
    bool retrying;
    int failed_rank; /* while undoing */
} rondel_path_selection;

/* These count the rounds of all batches so far. */
typedef struct rondel_pipeline {
    uint64_t queued[RONDEL_STAGE_COUNT];
    uint64_t prepared, retired;
} rondel_pipeline;

/* One more registration is the fusion buffers'. */
enum { RONDEL_WINDOW_SLOTS = RONDEL_MOST_WINDOWS - 1 };

typedef struct rondel_window_list {
    _Atomic uint64_t created;
    LIST_HEAD(, rondel_window) all; /* under the lock */

    /* The slots hold the same windows on all ranks. */
    rondel_window *slots[RONDEL_WINDOW_SLOTS];
    uint8_t freed[RONDEL_WINDOW_SLOTS];
    bool compared; /* `freed` tells what all ranks have freed. */
} rondel_window_list;

typedef struct rondel_gpu_adasum rondel_gpu_adasum;

struct rondel_cuda {
    rondel_cuda_params params;
    int rank, size;

    /* The world keeps these for all groups. Only the progress owner uses the
     * last two. */
    atomic_int used_gpu;
    atomic_int groups_and_pairs; /* that are open, beside the world */
    atomic_bool nccl_timed_out;
    rondel_launch_order launch_order;
    unsigned warned_paths; /* a bit for each that a warning has been about */

    /* These are set once, under the lock. A thread may read them without it if
     * it has held the lock since, or has a ready event or a fence. */
    pthread_mutex_t lock;
    bool driver_loaded;
    rondel_cuda_driver driver;
    rondel_gpu gpu;
    hwloc_bitmap_t near_cpus; /* empty if no core is nearer to the GPU */

    /* Only the progress owner writes the rest, or the worker in its place. */
    rondel_worker worker;
    _Atomic(const rondel_device_path *) path; /* NULL until it is selected */
    rondel_status status; /* the first failure of the current work */
    rondel_path_selection selection;
    rondel_peer_info *peers; /* [size] */
    rondel_buffers buffers;
    rondel_host_collective host;
    rondel_splitter splitter;
    rondel_pipeline pipeline;
    rondel_gpu_adasum *adasum; /* NULL until a batch needs it */
    bool stuck;                /* Its streams wait for a rank that is lost. */

    /* Only the IPC path uses these. */
    rondel_peer_flags peer_flags;
    CUdeviceptr imports[RONDEL_CUDA_MAX_RANKS]; /* by local rank, or 0 */

    /* Only the NCCL path uses these. Once it is selected, any thread may read
     * the first three. */
    rondel_nccl nccl;
    rondel_communicator *communicator;
    bool has_windows;          /* on all ranks */
    uint64_t nccl_deadline_ns; /* of the set-up */
    rondel_window_list windows;
    rondel_turn turn;
    bool agreeing; /* The ranks are exchanging their proposals for the turn. */
    rondel_launch_stamp agreed_stamp;
    int64_t epochs; /* that the world has begun */
};

static inline rondel_cuda *rondel__cuda_world(rondel_cuda *cuda)
{
    return cuda->params.world ? cuda->params.world : cuda;
}

static inline rondel_gpu_stream rondel__cuda_stream(rondel_cuda *cuda,
                                                    rondel_gpu_stage stage)
{
    return (rondel_gpu_stream){&cuda->gpu, cuda->gpu.streams[stage],
                               &cuda->status};
}

static inline rondel_gpu_stream rondel__exchange_stream(rondel_cuda *cuda)
{
    return rondel__cuda_stream(cuda, RONDEL_STAGE_EXCHANGE);
}

/* Waits for all the GPU's streams and ignores their errors. */
static inline void rondel__cuda_synchronize(rondel_cuda *cuda)
{
    for (int stage = 0; stage < RONDEL_STAGE_COUNT && !cuda->stuck; stage++)
        cuda->driver.cuStreamSynchronize(cuda->gpu.streams[stage]);
}

#endif
