/* Selects and opens the GPU that a rank uses. */
#include "ops/cuda/select.h"

#include <stdlib.h>

rondel_status rondel__cuda_load_driver(rondel_cuda *cuda)
{
    rondel_status status = RONDEL_OK;

    pthread_mutex_lock(&cuda->lock);
    if (!cuda->driver_loaded)
        status = rondel__cuda_load(&cuda->driver);
    cuda->driver_loaded = status == RONDEL_OK;
    pthread_mutex_unlock(&cuda->lock);
    return status;
}

/* Some virtual GPUs have no bus id, and count as equally near to all cores. */
static rondel_bus_id bus_id_of(const rondel_cuda_driver *driver, int ordinal)
{
    rondel_bus_id id;
    CUdevice device;

    if (driver->cuDeviceGet(&device, ordinal) != CUDA_SUCCESS ||
        driver->cuDeviceGetPCIBusId(id.text, sizeof id.text, device) !=
            CUDA_SUCCESS)
        id.text[0] = '\0';
    return id;
}

static rondel_status count_gpus(const rondel_cuda *cuda, int *count)
{
    rondel_status status = RONDEL_CU(&cuda->driver, cuDeviceGetCount, count);

    if (status == RONDEL_OK && *count < 1)
        return rondel__fail(RONDEL_ERR_UNSUPPORTED, "there is no GPU");
    return status;
}

/* Scores a GPU: one point if it has a context, and one if that is current. */
static int usage_score(const rondel_cuda_driver *driver, int ordinal)
{
    CUdevice device, current;
    unsigned flags;
    int active = 0;

    if (driver->cuDeviceGet(&device, ordinal) != CUDA_SUCCESS)
        return 0;
    driver->cuDevicePrimaryCtxGetState(device, &flags, &active);
    return (active != 0) + (driver->cuCtxGetDevice(&current) == CUDA_SUCCESS &&
                            current == device);
}

/* Picks a GPU when there is no tensor to go by. It prefers that of the rank's
 * tensors in other groups, then the best score. A tie goes to the GPU of the
 * local rank, which is what training scripts choose. */
static rondel_status guess_gpu(rondel_cuda *cuda, int *ordinal)
{
    rondel_cuda *world = rondel__cuda_world(cuda);
    int count = 0, best = -1;
    rondel_status status;

    *ordinal = world->used_gpu;
    if (*ordinal != RONDEL_ANY_GPU)
        return RONDEL_OK;
    status = count_gpus(cuda, &count);
    for (int i = 0; status == RONDEL_OK && i < count; i++) {
        int next = (world->params.ctx->placement->local_rank + i) % count;
        int score = usage_score(&cuda->driver, next);

        if (score > best) {
            best = score;
            *ordinal = next;
        }
    }
    return status;
}

static rondel_status open_gpu(rondel_cuda *cuda, int wanted)
{
    int ordinal = wanted;
    rondel_status status =
        wanted == RONDEL_ANY_GPU ? guess_gpu(cuda, &ordinal) : RONDEL_OK;
    rondel_bus_id id;

    if (status == RONDEL_OK)
        status = rondel__gpu_open(&cuda->gpu, &cuda->driver, ordinal);
    if (status != RONDEL_OK)
        return status;
    if (wanted != RONDEL_ANY_GPU)
        rondel__cuda_world(cuda)->used_gpu = wanted;
    id = bus_id_of(&cuda->driver, ordinal);
    rondel__gpu_affinity_find(cuda->params.topology, &id, 1, &cuda->near_cpus);
    return RONDEL_OK;
}

rondel_status rondel__cuda_use_gpu(rondel_cuda *cuda, int ordinal)
{
    rondel_status status = rondel__cuda_load_driver(cuda);

    if (status != RONDEL_OK)
        return status;
    pthread_mutex_lock(&cuda->lock);
    if (!cuda->gpu.context)
        status = open_gpu(cuda, ordinal);
    else if (ordinal != RONDEL_ANY_GPU && ordinal != cuda->gpu.ordinal)
        status = rondel__fail(RONDEL_ERR_INVALID,
                              "the tensors are on GPU %d, but a rank keeps to "
                              "one GPU, and this one has used GPU %d",
                              ordinal, cuda->gpu.ordinal);
    pthread_mutex_unlock(&cuda->lock);
    return status;
}

/* This locks, because another thread may be opening the GPU right now. */
bool rondel__cuda_has_gpu(rondel_cuda *cuda)
{
    bool open;

    pthread_mutex_lock(&cuda->lock);
    open = cuda->gpu.context != NULL;
    pthread_mutex_unlock(&cuda->lock);
    return open;
}

/* Teardown goes on even without the context, as most of its calls need none. */
void rondel__cuda_undo(rondel_cuda *cuda, void (*undo)(rondel_cuda *cuda))
{
    bool entered;

    if (!undo || !rondel__cuda_has_gpu(cuda))
        return;
    entered = rondel__gpu_try_enter(&cuda->gpu);
    undo(cuda);
    if (entered)
        rondel__gpu_leave(&cuda->gpu);
}

rondel_status rondel__cuda_suggest_gpu(rondel_cuda *cuda, int *ordinal)
{
    const rondel_placement *placement = cuda->params.ctx->placement;
    rondel_status status = rondel__cuda_load_driver(cuda);
    rondel_bus_id *ids;
    int count = 0;

    if (status == RONDEL_OK)
        status = count_gpus(cuda, &count);
    if (status != RONDEL_OK)
        return status;
    ids = calloc((size_t)count, sizeof *ids);
    if (!ids)
        return rondel__no_memory("the list of GPUs");
    for (int i = 0; i < count; i++)
        ids[i] = bus_id_of(&cuda->driver, i);
    status = rondel__gpu_affinity_assign(cuda->params.topology, ids, count,
                                         placement->local_rank,
                                         placement->local_size, ordinal);
    free(ids);
    return status;
}
