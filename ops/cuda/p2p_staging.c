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

struct rondel_ferry {
    rondel_cuda *cuda;
    rondel_status status;
    rondel_pinned memory;
    lane out, in;
    bool landing; /* the last frame is in, and its copy is awaited */
};

static rondel_queue queue_of(rondel_ferry *ferry, const lane *way)
{
    return (rondel_queue){&ferry->cuda->gpu, way->stream, &ferry->status};
}

static bool enter(rondel_ferry *ferry)
{
    ferry->status = rondel__gpu_enter(&ferry->cuda->gpu);
    return ferry->status == RONDEL_OK;
}

static rondel_status leave(rondel_ferry *ferry, bool done)
{
    rondel__gpu_leave(&ferry->cuda->gpu);
    return ferry->status == RONDEL_OK && !done ? RONDEL_PENDING : ferry->status;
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

rondel_status rondel__ferry_fetch(rondel_ferry *ferry, const char *from,
                                  uint64_t left, const char **data,
                                  size_t *bytes)
{
    rondel_queue queue = queue_of(ferry, &ferry->out);
    CUdeviceptr address = (uintptr_t)from;
    const chunk *found;

    if (!enter(ferry))
        return ferry->status;
    found = chunk_with(queue, &ferry->out, address, address + left);
    *data = found->data + (address - found->address);
    *bytes = found->bytes - (address - found->address);
    return leave(ferry, rondel__queue_reached(queue, found->copied));
}

void rondel__ferry_forget(rondel_ferry *ferry)
{
    ferry->out.chunks[ferry->out.current].bytes = 0;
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

rondel_status rondel__ferry_deliver(rondel_ferry *ferry, char *to,
                                    const void *data, size_t bytes, bool last)
{
    rondel_queue queue = queue_of(ferry, &ferry->in);

    if (!enter(ferry))
        return ferry->status;
    if (!ferry->landing) {
        if (!stow(queue, &ferry->in, (uintptr_t)to, data, bytes))
            return leave(ferry, false);
        if (!last)
            return leave(ferry, true);
        upload(queue, &ferry->in);
    }
    ferry->landing = !rondel__queue_reached(queue, NULL);
    return leave(ferry, !ferry->landing);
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

static rondel_status furnish(rondel_ferry *ferry)
{
    const rondel_gpu *gpu = &ferry->cuda->gpu;

    if (!enter(ferry))
        return ferry->status;
    ferry->status =
        rondel__pinned_open(&ferry->memory, ferry->cuda, 4 * CHUNK_BYTES);
    if (ferry->status == RONDEL_OK)
        ferry->status = open_lane(&ferry->out, gpu, ferry->memory.data);
    if (ferry->status == RONDEL_OK)
        ferry->status =
            open_lane(&ferry->in, gpu, ferry->memory.data + 2 * CHUNK_BYTES);
    return leave(ferry, true);
}

rondel_status rondel__ferry_open(rondel_cuda *cuda, rondel_ferry **out)
{
    rondel_ferry *ferry;
    rondel_status status;

    if (*out)
        return RONDEL_OK;
    ferry = calloc(1, sizeof *ferry);
    if (!ferry)
        return rondel__no_memory("sends and receives");
    ferry->cuda = cuda;
    status = furnish(ferry);
    if (status == RONDEL_OK)
        *out = ferry;
    else
        rondel__ferry_close(ferry);
    return status;
}

void rondel__ferry_close(rondel_ferry *ferry)
{
    bool entered;

    if (!ferry)
        return;
    entered = rondel__gpu_try_enter(&ferry->cuda->gpu);
    close_lane(&ferry->out, &ferry->cuda->gpu);
    close_lane(&ferry->in, &ferry->cuda->gpu);
    rondel__pinned_close(&ferry->memory, ferry->cuda);
    if (entered)
        rondel__gpu_leave(&ferry->cuda->gpu);
    free(ferry);
}
