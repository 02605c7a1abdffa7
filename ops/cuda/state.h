/* The `self` of rondel__backend_cuda. */
#ifndef RONDEL_OPS_CUDA_STATE_H
#define RONDEL_OPS_CUDA_STATE_H

#include "ops/cuda/pipeline.h"

#include <pthread.h>

typedef struct rondel_cuda {
    const rondel_site *site;

    /* Callers' threads set these up, once, under the lock. A batch or a fence
     * exists only after that, so its holder reads them without. */
    pthread_mutex_t lock;
    bool driver_loaded;
    rondel_cuda_driver driver;
    rondel_gpu gpu;

    /* The rest belongs to the thread that polls. */
    rondel_bulletin bulletin;
    rondel_mesh mesh;
    rondel_pipeline pipeline;
    CUevent fence;
    rondel_status failure; /* held back until the stream has drained */
    char failure_message[RONDEL_MESSAGE_BYTES];
} rondel_cuda;

#endif
