/* Opens, aborts and closes a group's GPU back end. */
#include "core/util/clock.h"
#include "ops/cuda/paths/adasum.h"
#include "ops/cuda/select.h"

#include <stdlib.h>

size_t rondel__cuda_shared_bytes(void)
{
    return sizeof(rondel_rank_flags);
}

static void destroy(rondel_cuda *cuda)
{
    rondel__host_collective_destroy(&cuda->host);
    hwloc_bitmap_free(cuda->near_cpus);
    free(cuda->splitter.cursors);
    free(cuda->splitter.shares);
    free(cuda->peers);
    free(cuda);
}

/* Path selection reports failures through `peers`, so that is allocated now. */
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
    cuda->used_gpu = RONDEL_ANY_GPU;
    cuda->peers = calloc(size, sizeof(rondel_peer_info));
    cuda->splitter.cursors = calloc(2 * size, sizeof(rondel_gpu_cursor));
    cuda->splitter.shares = calloc(size, sizeof(rondel_share_cursor));
    cuda->near_cpus = hwloc_bitmap_alloc();
    if (!rondel__host_collective_init(&cuda->host, params->host, cuda->size) ||
        !cuda->peers || !cuda->splitter.cursors || !cuda->splitter.shares ||
        !cuda->near_cpus || pthread_mutex_init(&cuda->lock, NULL) != 0) {
        destroy(cuda);
        return rondel__no_memory("the GPU path");
    }
    rondel__peer_flags_open(&cuda->peer_flags, params->ctx);
    if (params->world)
        params->world->groups_and_pairs++;
    *out = cuda;
    return RONDEL_OK;
}

const char *rondel__cuda_path_name(const rondel_cuda *cuda)
{
    const rondel_device_path *path = cuda->path;

    return path ? path->name : NULL;
}

/* ---- Teardown ---- */

/* If a query fails, this says idle, and the caller waits for the streams. */
static bool is_busy(rondel_cuda *cuda)
{
    CUresult result = CUDA_SUCCESS;

    if (!rondel__cuda_has_gpu(cuda) || !rondel__gpu_try_enter(&cuda->gpu))
        return false;
    for (int i = 0; i < RONDEL_STAGE_COUNT && result == CUDA_SUCCESS; i++)
        result = cuda->driver.cuStreamQuery(cuda->gpu.streams[i]);
    rondel__gpu_leave(&cuda->gpu);
    return result == CUDA_ERROR_NOT_READY;
}

/* Nothing can cancel a stream's wait for the event of a rank that has died. */
static void await_local_ranks(rondel_cuda *cuda)
{
    uint64_t deadline_ns = rondel__deadline_in(
        cuda->params.ctx->settings->shutdown_seconds * RONDEL_SECOND);

    while (!cuda->stuck && is_busy(cuda)) {
        rondel__sleep(RONDEL_MS);
        cuda->stuck = rondel_clock_ns() >= deadline_ns;
    }
}

bool rondel__cuda_abort(rondel_cuda *cuda, bool wait)
{
    const rondel_device_path *path = rondel__candidate_path(cuda);

    rondel__host_collective_cancel(&cuda->host);
    rondel__turn_release(&cuda->turn);
    if (!rondel__worker_stop(&cuda->worker, wait) ||
        (path->abort && !path->abort(cuda, wait)))
        return false;
    if (!wait && !cuda->stuck && is_busy(cuda))
        return false;
    if (path->shares_buffers && cuda->peer_flags.local_size > 1)
        await_local_ranks(cuda);
    rondel__cuda_undo(cuda, rondel__cuda_synchronize);
    return true;
}

static rondel_status detach(void *cuda)
{
    rondel__cuda_undo(cuda, rondel__candidate_path(cuda)->detach);
    return RONDEL_OK;
}

static bool tear_down(rondel_cuda *cuda, rondel_work *work)
{
    rondel_status status;

    rondel__turn_release(&cuda->turn);
    return (!cuda->worker.work && !rondel__cuda_has_gpu(cuda)) ||
           rondel__worker_run(&cuda->worker, work, cuda, &status);
}

bool rondel__cuda_detach(rondel_cuda *cuda)
{
    return tear_down(cuda, detach);
}

/* If the buffers must stay, so must the context, whose release frees them. */
static void release_gpu(rondel_cuda *cuda)
{
    bool entered = rondel__gpu_try_enter(&cuda->gpu);
    bool freed = rondel__buffers_close(cuda);

    rondel__gpu_adasum_close(cuda);
    if (entered)
        rondel__gpu_leave(&cuda->gpu);
    if (freed)
        rondel__gpu_close(&cuda->gpu);
    else
        rondel__log(cuda->params.ctx->log, RONDEL_LOG_WARNING,
                    "a peer may still use this rank's GPU buffers, so they "
                    "stay allocated until the process ends");
    cuda->gpu.context = NULL;
}

static rondel_status release(void *arg)
{
    rondel_cuda *cuda = arg;

    detach(cuda);
    rondel__cuda_undo(cuda, rondel__candidate_path(cuda)->close);
    if (rondel__cuda_has_gpu(cuda))
        release_gpu(cuda);
    return RONDEL_OK;
}

bool rondel__cuda_release(rondel_cuda *cuda)
{
    return tear_down(cuda, release);
}

void rondel__cuda_close(rondel_cuda *cuda)
{
    if (!cuda)
        return;
    rondel__worker_stop(&cuda->worker, true);
    rondel__turn_release(&cuda->turn);
    if (!cuda->path ||
        cuda->pipeline.retired < cuda->pipeline.queued[RONDEL_STAGE_PACK])
        rondel__cuda_abort(cuda, true);
    release(cuda);
    if (cuda->params.world)
        cuda->params.world->groups_and_pairs--;
    pthread_mutex_destroy(&cuda->lock);
    destroy(cuda);
}
