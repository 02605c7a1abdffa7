#include "ops/cuda/round/buffers.h"

#include "core/util/clock.h"
#include "ops/cuda/round/state.h"

#include <stdlib.h>

/* The driver takes small allocations from blocks of this size, so exporting a
 * smaller one would also expose its neighbours. */
#define EXPORT_UNIT_BYTES (2 * RONDEL_MIB)

/* A copy of this size reaches the speed of the bus. A larger one would only
 * delay the overlap with the next round. */
#define STAGING_BYTES (8 * RONDEL_MIB)

/* How long the ranks of a broken group get to unmap this rank's buffers. */
#define UNMAP_TIMEOUT_NS RONDEL_SECOND

rondel_status rondel__pinned_open(rondel_pinned *pinned,
                                  const rondel_cuda *cuda, size_t bytes)
{
    const rondel_topology *topology = cuda->params.topology;
    char *data;
    rondel_status status;

    if (pinned->data)
        return RONDEL_OK;
    data = rondel__gpu_affinity_allocate(topology, cuda->near_cpus, bytes);
    if (!data)
        return rondel__no_memory("staging device tensors");
    status = RONDEL_CU(&cuda->driver, cuMemHostRegister, data, bytes, 0);
    if (status == RONDEL_OK)
        *pinned = (rondel_pinned){data, bytes};
    else
        hwloc_free(topology->machine, data, bytes);
    return status;
}

void rondel__pinned_close(rondel_pinned *pinned, const rondel_cuda *cuda)
{
    if (!pinned->data)
        return;
    cuda->driver.cuMemHostUnregister(pinned->data);
    hwloc_free(cuda->params.topology->machine, pinned->data, pinned->bytes);
    pinned->data = NULL;
}

static rondel_status open_round(rondel_round *round, const rondel_cuda *cuda)
{
    size_t size = (size_t)cuda->size;
    rondel_status status;

    if (!round->shares)
        round->shares = calloc(2 * size, sizeof *round->shares);
    if (!round->pieces) {
        round->piece_capacity = rondel__max(RONDEL_BATCH_SPANS, size);
        round->pieces = calloc(round->piece_capacity, sizeof *round->pieces);
    }
    if (!round->shares || !round->pieces)
        return rondel__no_memory("the GPU path");
    round->slices = round->shares + size;
    status = rondel__gpu_create_event(&cuda->gpu, &round->downloaded,
                                      CU_EVENT_DISABLE_TIMING);
    for (int i = 0; i < RONDEL_STAGE_COUNT && status == RONDEL_OK; i++)
        status = rondel__gpu_create_event(&cuda->gpu, &round->done[i],
                                          CU_EVENT_DISABLE_TIMING);
    return status;
}

static void close_round(rondel_round *round, const rondel_gpu *gpu)
{
    rondel__gpu_destroy_event(gpu, round->downloaded);
    for (int i = 0; i < RONDEL_STAGE_COUNT; i++)
        rondel__gpu_destroy_event(gpu, round->done[i]);
}

/* A buffer has at least one cache line for every window of a round. Those that
 * are quantized have the most. */
static size_t most_windows(const rondel_placement *placement)
{
    if (placement->node_count == 1)
        return 2 * (size_t)placement->size;
    return 5 * (size_t)rondel__placement_most_local(placement) *
           (size_t)placement->node_count;
}

rondel_status rondel__buffers_open(rondel_cuda *cuda)
{
    rondel_buffers *buffers = &cuda->buffers;
    size_t least =
        most_windows(cuda->params.ctx->placement) * RONDEL_LINE_BYTES;
    size_t wanted = rondel__round_up(
        cuda->params.ctx->settings->gpu_buffer_bytes, RONDEL_LINE_BYTES);
    rondel_status status = rondel__pinned_open(&buffers->test_result, cuda,
                                               sizeof buffers->expected);

    buffers->buffer_bytes = rondel__max(wanted, least);
    buffers->staging_bytes =
        rondel__max(rondel__min(wanted, STAGING_BYTES), least);
    buffers->bytes = rondel__round_up(RONDEL_GPU_DEPTH * buffers->buffer_bytes,
                                      EXPORT_UNIT_BYTES);
    for (int i = 0; i < RONDEL_GPU_DEPTH && status == RONDEL_OK; i++)
        status = open_round(&buffers->rounds[i], cuda);
    if (!buffers->inflight)
        buffers->inflight =
            calloc(RONDEL_GPU_INFLIGHT, sizeof *buffers->inflight);
    return buffers->inflight ? status : rondel__no_memory("the GPU path");
}

static void set_memory(rondel_buffers *buffers, CUdeviceptr memory)
{
    buffers->memory = memory;
    for (size_t i = 0; i < RONDEL_GPU_DEPTH; i++)
        buffers->rounds[i].buffer = memory + i * buffers->buffer_bytes;
}

rondel_status rondel__buffers_allocate(rondel_cuda *cuda)
{
    rondel_buffers *buffers = &cuda->buffers;
    CUdeviceptr memory = buffers->memory;
    rondel_status status =
        memory ? RONDEL_OK
               : RONDEL_CU(&cuda->driver, cuMemAlloc, &memory, buffers->bytes);

    if (status != RONDEL_OK)
        return rondel__fail(status,
                            "no %zu bytes for %d fusion buffers of "
                            "RONDEL_GPU_BUFFER_BYTES: %s",
                            buffers->bytes, RONDEL_GPU_DEPTH,
                            rondel_last_error());
    set_memory(buffers, memory);
    return RONDEL_OK;
}

rondel_status rondel__buffers_allocate_by_nccl(rondel_cuda *cuda)
{
    rondel_buffers *buffers = &cuda->buffers;
    rondel_status status =
        buffers->memory
            ? rondel__fail(RONDEL_ERR_STATE, "another path has allocated them")
            : rondel__window_open(&cuda->gpu, &cuda->nccl, buffers->bytes,
                                  &buffers->window);

    if (status == RONDEL_OK)
        set_memory(buffers, buffers->window->memory);
    return status;
}

void rondel__buffers_free_by_nccl(rondel_cuda *cuda)
{
    rondel_buffers *buffers = &cuda->buffers;

    if (!buffers->window)
        return;
    rondel__cuda_synchronize(cuda);
    rondel__window_close(buffers->window);
    buffers->memory = 0;
    buffers->window = NULL;
}

rondel_status rondel__buffers_add_staging(rondel_cuda *cuda)
{
    rondel_buffers *buffers = &cuda->buffers;
    rondel_status status = rondel__pinned_open(
        &buffers->staging, cuda, RONDEL_GPU_DEPTH * buffers->staging_bytes);

    for (size_t i = 0; i < RONDEL_GPU_DEPTH && status == RONDEL_OK; i++)
        buffers->rounds[i].staging =
            buffers->staging.data + i * buffers->staging_bytes;
    return status;
}

/* CUDA forbids freeing memory or events that a peer still has open. */
static bool await_importers(const rondel_cuda *cuda)
{
    uint64_t deadline_ns = rondel__deadline_in(UNMAP_TIMEOUT_NS);

    while (rondel__peer_flags_any_importing(&cuda->peer_flags)) {
        if (rondel_clock_ns() >= deadline_ns)
            return false;
        rondel__sleep(RONDEL_MS);
    }
    return true;
}

static void release_device(rondel_cuda *cuda)
{
    rondel_buffers *buffers = &cuda->buffers;

    for (int i = 0; i < RONDEL_GPU_DEPTH; i++)
        close_round(&buffers->rounds[i], &cuda->gpu);
    for (int i = 0; buffers->inflight && i < RONDEL_GPU_INFLIGHT; i++) {
        rondel__timer_destroy(&buffers->inflight[i].timer, &cuda->gpu);
        rondel__gpu_destroy_event(&cuda->gpu, buffers->inflight[i].event);
    }
    rondel__pinned_close(&buffers->staging, cuda);
    rondel__pinned_close(&buffers->test_result, cuda);
    if (buffers->memory)
        cuda->driver.cuMemFree(buffers->memory);
}

bool rondel__buffers_close(rondel_cuda *cuda)
{
    rondel_buffers *buffers = &cuda->buffers;
    bool unused = !cuda->stuck && (!buffers->memory || await_importers(cuda));

    if (unused)
        release_device(cuda);
    for (int i = 0; i < RONDEL_GPU_DEPTH; i++) {
        free(buffers->rounds[i].pieces);
        free(buffers->rounds[i].shares);
    }
    free(buffers->inflight);
    return unused;
}
