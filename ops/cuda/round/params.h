/* What a group's GPU back end is opened with. This needs no CUDA header. */
#ifndef RONDEL_OPS_CUDA_ROUND_PARAMS_H
#define RONDEL_OPS_CUDA_ROUND_PARAMS_H

#include "ops/backend.h"
#include "timeline/timeline.h"

#include <pthread.h>

enum {
    RONDEL_GPU_DEPTH = 3, /* fusion buffers */
    /* The most rounds that are queued and unfinished, and so the most such
     * batches. CUDA makes a thread wait once a stream has about 1,000 entries,
     * and the progress owner must never wait. */
    RONDEL_GPU_INFLIGHT = 128
};

/* A group's GPU back end. It does nothing until the first device call. */
typedef struct rondel_cuda rondel_cuda;

/* The back end borrows all of these for its lifetime. */
typedef struct rondel_cuda_params {
    const rondel_backend_context *ctx;
    const rondel_backend_instance *host; /* idle during device batches */
    const rondel_topology *topology;
    const pthread_t *thread; /* the engine's progress thread */
    rondel_timeline *timeline;
    rondel_cuda *world; /* NULL in the world group itself */
    uint64_t key;       /* the same on all members, and unique to the group */
} rondel_cuda_params;

#endif
