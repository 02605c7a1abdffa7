#include "ops/cuda/p2p_staging.h"

#include "ops/cuda/round/state.h"

#include <stdlib.h>
#include <string.h>

#define CHUNK_BYTES RONDEL_MIB /* more than any frame */

typedef struct chunk {
    char *data;
    CUevent copied;
    CUdeviceptr address; /* the device memory that `data` mirrors */
    size_t bytes;
} chunk;

/* The host reads or fills the `current` chunk while the other is copied. */
typedef struct direction {
    rondel_gpu_stream stream;
    chunk chunks[2];
    int current;
} direction;

struct rondel_p2p_staging {
    rondel_cuda *cuda;
    rondel_status status;
    rondel_pinned memory;
    direction out, in;
    bool flushing; /* The copy of a tensor's last frame is in flight. */
};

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

static void download(rondel_gpu_stream stream, chunk *into, CUdeviceptr from,
                     CUdeviceptr end)
{
    into->address = from;
    into->bytes = rondel__min(end - from, CHUNK_BYTES);
    if (into->bytes == 0)
        return;
    rondel__stream_download(stream, into->data, from, into->bytes);
    rondel__stream_record(stream, into->copied);
}

static chunk *chunk_with(direction *out, CUdeviceptr from, CUdeviceptr end)
{
    chunk *current = &out->chunks[out->current],
          *next = &out->chunks[!out->current];

    if (current->bytes == 0) {
        download(out->stream, current, from, end);
        download(out->stream, next, from + current->bytes, end);
    } else if (from == current->address + current->bytes) {
        download(out->stream, current, from + next->bytes, end);
        out->current = !out->current;
    }
    return &out->chunks[out->current];
}

rondel_status rondel__p2p_staging_read(rondel_p2p_staging *staging,
                                       const char *from, uint64_t left,
                                       const char **data, size_t *bytes)
{
    CUdeviceptr address = (uintptr_t)from;
    const chunk *found;

    if (!enter(staging))
        return staging->status;
    found = chunk_with(&staging->out, address, address + left);
    *data = found->data + (address - found->address);
    *bytes = found->bytes - (address - found->address);
    return leave(staging,
                 rondel__stream_query(staging->out.stream, found->copied));
}

void rondel__p2p_staging_end_read(rondel_p2p_staging *staging)
{
    staging->out.chunks[staging->out.current].bytes = 0;
}

/* ---- To the GPU ---- */

static void upload(direction *in)
{
    chunk *full = &in->chunks[in->current];

    rondel__stream_upload(in->stream, full->address, full->data, full->bytes);
    rondel__stream_record(in->stream, full->copied);
    full->bytes = 0;
    in->current = !in->current;
}

/* Frames of several tensors may alternate. Returns false while it is full. */
static bool append(direction *in, CUdeviceptr to, const void *data,
                   size_t bytes)
{
    chunk *filling = &in->chunks[in->current];

    if (filling->bytes > 0 && (to != filling->address + filling->bytes ||
                               filling->bytes + bytes > CHUNK_BYTES)) {
        upload(in);
        filling = &in->chunks[in->current];
    }
    if (filling->bytes == 0 &&
        !rondel__stream_query(in->stream, filling->copied))
        return false;
    filling->address = to - filling->bytes;
    memcpy(filling->data + filling->bytes, data, bytes);
    filling->bytes += bytes;
    return true;
}

rondel_status rondel__p2p_staging_write(rondel_p2p_staging *staging, char *to,
                                        const void *data, size_t bytes,
                                        bool last)
{
    if (!enter(staging))
        return staging->status;
    if (!staging->flushing) {
        if (!append(&staging->in, (uintptr_t)to, data, bytes))
            return leave(staging, false);
        if (!last)
            return leave(staging, true);
        upload(&staging->in);
    }
    staging->flushing = !rondel__stream_query(staging->in.stream, NULL);
    return leave(staging, !staging->flushing);
}

/* ---- Opening and closing ---- */

/* Does nothing after a failure, which it leaves in the staging's status. */
static void open_direction(rondel_p2p_staging *staging, direction *dir,
                           size_t offset)
{
    const rondel_gpu *gpu = &staging->cuda->gpu;

    dir->stream = (rondel_gpu_stream){gpu, NULL, &staging->status};
    if (staging->status == RONDEL_OK)
        staging->status = rondel__gpu_create_stream(gpu, &dir->stream.handle);
    for (size_t i = 0; i < 2 && staging->status == RONDEL_OK; i++) {
        dir->chunks[i].data = staging->memory.data + offset + i * CHUNK_BYTES;
        staging->status = rondel__gpu_create_event(gpu, &dir->chunks[i].copied,
                                                   CU_EVENT_DISABLE_TIMING);
    }
}

static void close_direction(const direction *dir, const rondel_gpu *gpu)
{
    if (!dir->stream.handle)
        return;
    gpu->driver->cuStreamSynchronize(dir->stream.handle);
    gpu->driver->cuStreamDestroy(dir->stream.handle);
    rondel__gpu_destroy_event(gpu, dir->chunks[0].copied);
    rondel__gpu_destroy_event(gpu, dir->chunks[1].copied);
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
    if (enter(staging)) {
        staging->status =
            rondel__pinned_open(&staging->memory, cuda, 4 * CHUNK_BYTES);
        open_direction(staging, &staging->out, 0);
        open_direction(staging, &staging->in, 2 * CHUNK_BYTES);
        rondel__gpu_leave(&cuda->gpu);
    }
    status = staging->status;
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
    close_direction(&staging->out, &staging->cuda->gpu);
    close_direction(&staging->in, &staging->cuda->gpu);
    rondel__pinned_close(&staging->memory, staging->cuda);
    if (entered)
        rondel__gpu_leave(&staging->cuda->gpu);
    free(staging);
}
