/* A group's GPU path, from its opening to its end. */
#include "ops/cuda/driver/state.h"

#include <stdlib.h>

size_t rondel__cuda_shared_bytes(void)
{
    return rondel__bulletin_bytes();
}

static void destroy(rondel_cuda *cuda)
{
    rondel__haul_destroy(&cuda->haul);
    hwloc_bitmap_free(cuda->near);
    free(cuda->cutter.cursors);
    free(cuda->election.cards);
    free(cuda);
}

/* What the votes need is allocated now, so that a rank can always cast one. */
rondel_status rondel__cuda_open(const rondel_cuda_params *params,
                                rondel_cuda **out)
{
    const rondel_placement *placement = params->ctx->placement;
    size_t size = (size_t)placement->size;
    rondel_cuda *cuda = calloc(1, sizeof *cuda);

    *out = NULL;
    if (!cuda)
        return rondel__no_memory("the GPU path");
    cuda->params = *params;
    cuda->rank = placement->rank;
    cuda->size = placement->size;
    cuda->usual_gpu = RONDEL_ANY_GPU;
    cuda->election.cards = calloc(size, sizeof(rondel_card));
    cuda->cutter.cursors = calloc(2 * size, sizeof(rondel_gpu_cursor));
    cuda->near = hwloc_bitmap_alloc();
    if (rondel__haul_init(&cuda->haul, params->host, cuda->size) != RONDEL_OK ||
        !cuda->election.cards || !cuda->cutter.cursors || !cuda->near ||
        pthread_mutex_init(&cuda->lock, NULL) != 0) {
        destroy(cuda);
        return rondel__no_memory("the GPU path");
    }
    rondel__bulletin_open(&cuda->bulletin, params->ctx);
    *out = cuda;
    return RONDEL_OK;
}

const char *rondel__cuda_path_name(const rondel_cuda *cuda)
{
    const rondel_device_path *path = cuda->path;

    return path ? path->name : NULL;
}

/* ---- Batches ---- */

void rondel__cuda_start(rondel_cuda *cuda, const rondel_batch *batch)
{
    cuda->cutter.batch = batch;
    cuda->planned = false;
}

rondel_progress rondel__cuda_poll(rondel_cuda *cuda,
                                  rondel_gpu_batch_status *batch_status,
                                  rondel_status *status)
{
    rondel_progress progress = RONDEL_BROKEN;

    *batch_status = (rondel_gpu_batch_status){0};
    if (!cuda->path)
        return rondel__election_poll(cuda, status);
    if (!cuda->planned)
        rondel__cutter_plan(cuda);
    cuda->planned = true;
    if (cuda->status == RONDEL_OK)
        cuda->status = rondel__gpu_enter(&cuda->gpu);
    if (cuda->status == RONDEL_OK) {
        progress = rondel__pipeline_poll(cuda, batch_status);
        rondel__gpu_leave(&cuda->gpu);
    }
    *status = cuda->status;
    return *status == RONDEL_OK ? progress : RONDEL_BROKEN;
}

/* ---- The end ---- */

/* A caller may be admitting its first tensor at this very moment. */
static bool has_gpu(rondel_cuda *cuda)
{
    bool open;

    pthread_mutex_lock(&cuda->lock);
    open = cuda->gpu.context != NULL;
    pthread_mutex_unlock(&cuda->lock);
    return open;
}

/* Teardown goes on without the context: most of its calls need none. */
void rondel__cuda_undo(rondel_cuda *cuda, void (*undo)(rondel_cuda *cuda))
{
    bool entered;

    if (!undo || !has_gpu(cuda))
        return;
    entered = rondel__gpu_try_enter(&cuda->gpu);
    undo(cuda);
    if (entered)
        rondel__gpu_leave(&cuda->gpu);
}

static void synchronize(rondel_cuda *cuda)
{
    rondel__gpu_synchronize(&cuda->gpu);
}

/* A query that fails proves nothing, so then the streams are waited for. */
static bool is_busy(rondel_cuda *cuda)
{
    CUresult result = CUDA_SUCCESS;

    if (!has_gpu(cuda) || !rondel__gpu_try_enter(&cuda->gpu))
        return false;
    for (int i = 0; i < RONDEL_STAGE_COUNT && result == CUDA_SUCCESS; i++)
        result = cuda->driver.cuStreamQuery(cuda->gpu.streams[i]);
    rondel__gpu_leave(&cuda->gpu);
    return result == CUDA_ERROR_NOT_READY;
}

bool rondel__cuda_abort(rondel_cuda *cuda, bool wait)
{
    const rondel_device_path *path = rondel__election_candidate(cuda);

    rondel__haul_cancel(&cuda->haul);
    if (!wait && path->begin_abort && !path->begin_abort(cuda))
        return false;
    rondel__cuda_undo(cuda, path->abort);
    if (!wait && is_busy(cuda))
        return false;
    rondel__cuda_undo(cuda, synchronize);
    return true;
}

void rondel__cuda_detach(rondel_cuda *cuda)
{
    rondel__cuda_undo(cuda, rondel__election_candidate(cuda)->detach);
}

/* Releasing the context could free the buffers too. */
static void release_gpu(rondel_cuda *cuda)
{
    bool entered = rondel__gpu_try_enter(&cuda->gpu);
    bool freed = rondel__buffers_close(cuda);

    if (entered)
        rondel__gpu_leave(&cuda->gpu);
    if (freed)
        rondel__gpu_close(&cuda->gpu);
    else
        rondel__log(cuda->params.ctx->log, RONDEL_LOG_WARNING,
                    "a peer still has this rank's GPU buffers mapped, so they "
                    "stay allocated until the process ends");
}

void rondel__cuda_close(rondel_cuda *cuda)
{
    if (!cuda)
        return;
    rondel__cuda_abort(cuda, true);
    rondel__cuda_detach(cuda);
    if (has_gpu(cuda))
        release_gpu(cuda);
    pthread_mutex_destroy(&cuda->lock);
    destroy(cuda);
}
