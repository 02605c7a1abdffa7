/* Which GPU a rank uses. */
#include "ops/cuda/driver/state.h"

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

/* Some virtual GPUs have none, and are then as near to one core as another. */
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

static rondel_cuda *world_of(rondel_cuda *cuda)
{
    return cuda->params.world ? cuda->params.world : cuda;
}

static rondel_status count_gpus(const rondel_cuda *cuda, int *count)
{
    rondel_status status = RONDEL_CU(&cuda->driver, cuDeviceGetCount, count);

    if (status == RONDEL_OK && *count < 1)
        return rondel__fail(RONDEL_ERR_UNSUPPORTED, "there is no GPU");
    return status;
}

/* How strongly the process looks to be using a GPU. */
static int evidence_for(const rondel_cuda_driver *driver, int ordinal)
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

/* With no tensor to go by: that of the rank's tensors in other groups, or of
 * the thread's context, or one with a context at all. Among equals, scripts
 * choose by local rank. */
static rondel_status guess(rondel_cuda *cuda, int *ordinal)
{
    rondel_cuda *world = world_of(cuda);
    int count = 0, best = -1;
    rondel_status status;

    *ordinal = world->usual_gpu;
    if (*ordinal != RONDEL_ANY_GPU)
        return RONDEL_OK;
    status = count_gpus(cuda, &count);
    for (int i = 0; status == RONDEL_OK && i < count; i++) {
        int next = (world->params.ctx->placement->local_rank + i) % count;
        int evidence = evidence_for(&cuda->driver, next);

        if (evidence > best) {
            best = evidence;
            *ordinal = next;
        }
    }
    return status;
}

static rondel_status open_gpu(rondel_cuda *cuda, int wanted)
{
    int ordinal = wanted;
    rondel_status status =
        wanted == RONDEL_ANY_GPU ? guess(cuda, &ordinal) : RONDEL_OK;
    rondel_bus_id id;

    if (status == RONDEL_OK)
        status = rondel__gpu_open(&cuda->gpu, &cuda->driver, ordinal);
    if (status != RONDEL_OK)
        return status;
    if (wanted != RONDEL_ANY_GPU)
        world_of(cuda)->usual_gpu = wanted;
    id = bus_id_of(&cuda->driver, ordinal);
    rondel__gpu_affinity_find(cuda->params.topology, &id, 1, &cuda->near);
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
