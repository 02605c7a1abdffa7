#include "ops/cuda/p2p_staging.h"

#include "ops/cuda/driver/state.h"

#include <stdlib.h>
#include <string.h>

#define CHUNK_BYTES RONDEL_MIB /* more than any frame */

typedef struct chunk {
    char *data;
    CUevent copied;
    CUdeviceptr address; /* that `data` stands for */
    size_t bytes;
} chunk;

/* `current` is being read or filled, while the other is copied. */
typedef struct lane {
    CUstream stream;
    chunk chunks[2];
    int current;
} lane;

struct rondel_p2p_staging {
    rondel_cuda *cuda;
    rondel_status status;
    rondel_pinned memory;
    lane out, in;
    bool landing; /* the last frame is in, and its copy is awaited */
};

static rondel_queue queue_of(rondel_p2p_staging *staging, const lane *way)
{
    return (rondel_queue){&staging->cuda->gpu, way->stream, &staging->status};
}

static bool enter(rondel_p2p_staging *staging)
{
    staging->status = rondel__gpu_enter(&staging->cuda->gpu);
    return staging->status == RONDEL_OK;
}

static rondel_status leave(rondel_p2p_staging *staging, bool done)
{
    rondel__gpu_leave(&staging->cuda->gpu);
    return staging->status == RONDEL_OK && !done ? RONDEL_PENDING
                                                 : staging->status;
}

/* ---- From the GPU ---- */

static void download(rondel_queue queue, chunk *into, CUdeviceptr from,
                     CUdeviceptr end)
{
    into->address = from;
    into->bytes = rondel__min(end - from, CHUNK_BYTES);
    if (into->bytes == 0)
        return;
    rondel__queue_download(queue, into->data, from, into->bytes);
    rondel__queue_record(queue, into->copied);
}

static chunk *chunk_with(rondel_queue queue, lane *out, CUdeviceptr from,
                         CUdeviceptr end)
{
    chunk *now = &out->chunks[out->current],
          *next = &out->chunks[!out->current];

    if (now->bytes == 0) {
        download(queue, now, from, end);
        download(queue, next, from + now->bytes, end);
    } else if (from == now->address + now->bytes) {
        download(queue, now, from + next->bytes, end);
        out->current = !out->current;
    }
    return &out->chunks[out->current];
}

rondel_status rondel__p2p_staging_read(rondel_p2p_staging *staging,
                                       const char *from, uint64_t left,
                                       const char **data, size_t *bytes)
{
    rondel_queue queue = queue_of(staging, &staging->out);
    CUdeviceptr address = (uintptr_t)from;
    const chunk *found;

    if (!enter(staging))
        return staging->status;
    found = chunk_with(queue, &staging->out, address, address + left);
    *data = found->data + (address - found->address);
    *bytes = found->bytes - (address - found->address);
    return leave(staging, rondel__queue_reached(queue, found->copied));
}

void rondel__p2p_staging_end_read(rondel_p2p_staging *staging)
{
    staging->out.chunks[staging->out.current].bytes = 0;
}

/* ---- To the GPU ---- */

static void upload(rondel_queue queue, lane *in)
{
    chunk *full = &in->chunks[in->current];

    rondel__queue_upload(queue, full->address, full->data, full->bytes);
    rondel__queue_record(queue, full->copied);
    full->bytes = 0;
    in->current = !in->current;
}

/* Frames of several tensors may alternate. False if there is no room yet. */
static bool stow(rondel_queue queue, lane *in, CUdeviceptr to, const void *data,
                 size_t bytes)
{
    chunk *open = &in->chunks[in->current];

    if (open->bytes > 0 && (to != open->address + open->bytes ||
                            open->bytes + bytes > CHUNK_BYTES)) {
        upload(queue, in);
        open = &in->chunks[in->current];
    }
    if (open->bytes == 0 && !rondel__queue_reached(queue, open->copied))
        return false;
    open->address = to - open->bytes;
    memcpy(open->data + open->bytes, data, bytes);
    open->bytes += bytes;
    return true;
}

rondel_status rondel__p2p_staging_write(rondel_p2p_staging *staging, char *to,
                                        const void *data, size_t bytes,
                                        bool last)
{
    rondel_queue queue = queue_of(staging, &staging->in);

    if (!enter(staging))
        return staging->status;
    if (!staging->landing) {
        if (!stow(queue, &staging->in, (uintptr_t)to, data, bytes))
            return leave(staging, false);
        if (!last)
            return leave(staging, true);
        upload(queue, &staging->in);
    }
    staging->landing = !rondel__queue_reached(queue, NULL);
    return leave(staging, !staging->landing);
}

/* ---- Life ---- */

static rondel_status open_lane(lane *way, const rondel_gpu *gpu, char *memory)
{
    rondel_status status = rondel__gpu_create_stream(gpu, &way->stream);

    for (size_t i = 0; i < 2 && status == RONDEL_OK; i++) {
        way->chunks[i].data = memory + i * CHUNK_BYTES;
        status = rondel__gpu_create_event(gpu, &way->chunks[i].copied,
                                          CU_EVENT_DISABLE_TIMING);
    }
    return status;
}

static void close_lane(const lane *way, const rondel_gpu *gpu)
{
    if (!way->stream)
        return;
    gpu->driver->cuStreamSynchronize(way->stream);
    gpu->driver->cuStreamDestroy(way->stream);
    rondel__gpu_destroy_event(gpu, way->chunks[0].copied);
    rondel__gpu_destroy_event(gpu, way->chunks[1].copied);
}

static rondel_status furnish(rondel_p2p_staging *staging)
{
    const rondel_gpu *gpu = &staging->cuda->gpu;

    if (!enter(staging))
        return staging->status;
    staging->status =
        rondel__pinned_open(&staging->memory, staging->cuda, 4 * CHUNK_BYTES);
    if (staging->status == RONDEL_OK)
        staging->status = open_lane(&staging->out, gpu, staging->memory.data);
    if (staging->status == RONDEL_OK)
        staging->status = open_lane(&staging->in, gpu,
                                    staging->memory.data + 2 * CHUNK_BYTES);
    return leave(staging, true);
}

rondel_status rondel__p2p_staging_open(rondel_cuda *cuda,
                                       rondel_p2p_staging **out)
{
    rondel_p2p_staging *staging;
    rondel_status status;

    if (*out)
        return RONDEL_OK;
    staging = calloc(1, sizeof *staging);
    if (!staging)
        return rondel__no_memory("sends and receives");
    staging->cuda = cuda;
    status = furnish(staging);
    if (status == RONDEL_OK)
        *out = staging;
    else
        rondel__p2p_staging_close(staging);
    return status;
}

void rondel__p2p_staging_close(rondel_p2p_staging *staging)
{
    bool entered;

    if (!staging)
        return;
    entered = rondel__gpu_try_enter(&staging->cuda->gpu);
    close_lane(&staging->out, &staging->cuda->gpu);
    close_lane(&staging->in, &staging->cuda->gpu);
    rondel__pinned_close(&staging->memory, staging->cuda);
    if (entered)
        rondel__gpu_leave(&staging->cuda->gpu);
    free(staging);
}
