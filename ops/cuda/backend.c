/* The data path for device tensors, on one node. */
#include "ops/cuda/state.h"

#include <stdio.h>
#include <stdlib.h>

static size_t cuda_shared_bytes(const rondel_site *site)
{
    (void)site;
    return rondel__bulletin_bytes();
}

static rondel_status cuda_open(const rondel_site *site, void **self)
{
    rondel_cuda *cuda = calloc(1, sizeof *cuda);

    *self = NULL;
    if (!cuda)
        return rondel__no_memory("the GPU path");
    if (pthread_mutex_init(&cuda->lock, NULL) != 0) {
        free(cuda);
        return rondel__no_memory("the GPU path's lock");
    }
    cuda->site = site;
    rondel__bulletin_open(&cuda->bulletin, site);
    rondel__mesh_init(&cuda->mesh, &cuda->gpu, &cuda->bulletin,
                      site->settings->gpu_buffer_bytes);
    *self = cuda;
    return RONDEL_OK;
}

static void cuda_start(void *self, const rondel_batch *batch)
{
    rondel_cuda *cuda = self;

    cuda->fence = NULL;
    rondel__pipeline_start(&cuda->pipeline, &cuda->mesh, batch);
}

/* A queued kernel cannot be taken back, so this waits for it, and with it for
 * the work on the caller's stream that it follows. */
static void cuda_cancel(void *self)
{
    rondel_cuda *cuda = self;
    bool entered =
        cuda->driver.cuCtxPushCurrent(cuda->gpu.context) == CUDA_SUCCESS;

    cuda->driver.cuStreamSynchronize(cuda->gpu.stream);
    if (entered)
        rondel__gpu_leave(&cuda->gpu);
}

/* Report a failure once no kernel can touch the tensors any more. */
static rondel_progress drain(rondel_cuda *cuda, rondel_status *status)
{
    rondel_status idle = rondel__gpu_enter(&cuda->gpu);

    if (idle == RONDEL_OK) {
        idle = RONDEL_CU(&cuda->driver, cuStreamQuery, cuda->gpu.stream);
        rondel__gpu_leave(&cuda->gpu);
    }
    if (idle == RONDEL_PENDING)
        return RONDEL_POLLING;
    if (idle != RONDEL_OK)
        cuda_cancel(cuda);
    *status = rondel__fail(cuda->failure, "%s", cuda->failure_message);
    return RONDEL_BROKEN;
}

static rondel_progress run(rondel_cuda *cuda)
{
    rondel_progress progress = RONDEL_MOVED;
    rondel_status status = rondel__gpu_enter(&cuda->gpu);

    if (status == RONDEL_OK) {
        status = rondel__pipeline_poll(&cuda->pipeline, &progress);
        rondel__gpu_leave(&cuda->gpu);
    }
    if (status == RONDEL_OK) {
        cuda->fence = rondel__pipeline_fence(&cuda->pipeline);
        return progress;
    }
    cuda->failure = status;
    snprintf(cuda->failure_message, sizeof cuda->failure_message, "%s",
             rondel_last_error());
    return RONDEL_MOVED;
}

static rondel_progress cuda_poll(void *self, rondel_status *status)
{
    rondel_cuda *cuda = self;

    if (cuda->failure != RONDEL_OK)
        return drain(cuda, status);
    if (!rondel__mesh_connected(&cuda->mesh))
        return rondel__mesh_connect(&cuda->mesh, status);
    return run(cuda);
}

static void *cuda_fence(void *self)
{
    const rondel_cuda *cuda = self;

    return cuda->fence;
}

/* A caller may be admitting its first tensor at this very moment. */
static bool enter_if_open(rondel_cuda *cuda)
{
    bool open;

    pthread_mutex_lock(&cuda->lock);
    open = cuda->gpu.context != NULL;
    pthread_mutex_unlock(&cuda->lock);
    return open &&
           cuda->driver.cuCtxPushCurrent(cuda->gpu.context) == CUDA_SUCCESS;
}

static void cuda_detach(void *self)
{
    rondel_cuda *cuda = self;

    if (enter_if_open(cuda)) {
        rondel__mesh_detach(&cuda->mesh);
        rondel__gpu_leave(&cuda->gpu);
    }
}

static void cuda_close(void *self)
{
    rondel_cuda *cuda = self;
    bool freed = true;

    if (enter_if_open(cuda)) {
        freed = rondel__mesh_destroy(&cuda->mesh);
        rondel__gpu_leave(&cuda->gpu);
    }
    /* Releasing the context could free the buffers too. */
    if (!freed)
        rondel__log(cuda->site->log, RONDEL_LOG_WARNING,
                    "a peer still has this rank's GPU buffers mapped, so they "
                    "stay allocated until the process ends");
    else if (cuda->gpu.context)
        rondel__gpu_close(&cuda->gpu);
    pthread_mutex_destroy(&cuda->lock);
    free(cuda);
}

const rondel_backend rondel__backend_cuda = {
    .name = "cuda",
    .shared_bytes = cuda_shared_bytes,
    .open = cuda_open,
    .start = cuda_start,
    .poll = cuda_poll,
    .cancel = cuda_cancel,
    .fence = cuda_fence,
    .detach = cuda_detach,
    .close = cuda_close,
};
