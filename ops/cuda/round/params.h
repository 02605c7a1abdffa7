/* What a group's GPU back end is opened with. This needs no CUDA header. */
#ifndef RONDEL_OPS_CUDA_ROUND_PARAMS_H
#define RONDEL_OPS_CUDA_ROUND_PARAMS_H

#include "ops/backend.h"
#include "timeline/timeline.h"

#include <pthread.h>

/* The most rounds in flight, and so the most taken but unfinished batches. */
enum { RONDEL_GPU_DEPTH = 3 };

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
} rondel_cuda_params;

#endif
