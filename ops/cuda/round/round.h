/*
 * Cuts a batch into rounds that fit a fusion buffer, and packs and unpacks
 * them.
 *
 * On the wire each tensor of a flow starts on a word. A round takes the next
 * *window* of every flow. Its buffer has the windows that this rank sends, one
 * or one for each rank, and then any *inboxes* of the same size. All of that
 * depends on the counts alone, so ranks agree on it.
 */
#ifndef RONDEL_OPS_CUDA_ROUND_ROUND_H
#define RONDEL_OPS_CUDA_ROUND_ROUND_H

#include "ops/cuda/device.h"
#include "ops/cuda/driver/event_timer.h"

typedef struct rondel_scheme rondel_scheme;

/* How one batch runs. */
typedef struct rondel_gpu_route {
    rondel_collective collective;
    const rondel_traits *traits;
    int root;
    rondel_reduction wire; /* of wire elements, so with no compression */
    uint32_t divisor;
    bool narrow_partials; /* a node's result has elements of the wire's size */
    uint64_t length;      /* no flow has more bytes on the wire */

    /* The path's choices. */
    const rondel_scheme *scheme;
    uint32_t inboxes;
    uint32_t shards;     /* equal parts of a window */
    uint64_t room_bytes; /* of the buffer */

    rondel_gpu_kernel pack, unpack;
    double pack_scale, unpack_scale;
    uint64_t identity;
    uint32_t expansion; /* bytes of a tensor for each byte on the wire */
} rondel_gpu_route;

/* What a round delivers to one tensor. */
typedef struct rondel_parcel {
    uint64_t output;
    uint32_t offset, bytes; /* in the window */
    int from;               /* the rank, if the collective stacks */
} rondel_parcel;

/* Once packed, it needs nothing more of its batch. */
typedef struct rondel_round {
    rondel_gpu_route route;
    uint64_t number; /* among the rounds of all batches */
    bool last;       /* of its batch */
    uint32_t window_bytes;
    uint32_t *shares, *slices; /* [size]: bytes that each flow has in it */
    bool sends;
    rondel_parcel *parcels;
    size_t parcel_count;
    size_t step; /* of its scheme */

    /* These stay with the buffer. */
    CUdeviceptr buffer;
    char *staging; /* pinned, on a path that has any */
    CUevent done[RONDEL_STAGE_COUNT], downloaded;
    rondel_stopwatch stopwatch;
} rondel_round;

/* How far into a flow packing has come. */
typedef struct rondel_gpu_cursor {
    size_t span;
    uint64_t wire_byte; /* within the span */
} rondel_gpu_cursor;

/* The batch that is being cut. */
typedef struct rondel_cutter {
    const rondel_batch *batch; /* NULL once its last round is packed */
    rondel_gpu_route route;
    uint64_t offset;            /* of the next window */
    rondel_gpu_cursor *cursors; /* [2][size]: in the shares, and the slices */
} rondel_cutter;

/* Plan the cutter's batch, on the path that has been chosen. */
void rondel__cutter_plan(rondel_cuda *cuda);

/* Make this the cutter's next round, and queue its packing: the first's after
 * waits for the streams that the batch's tensors came from. */
void rondel__round_pack(rondel_cuda *cuda, rondel_round *round);
void rondel__round_unpack(rondel_cuda *cuda, rondel_round *round);

/* The arguments that give final results, but for the sources and `to`. */
rondel_reduce_args rondel__round_reduction(const rondel_round *round, int ranks,
                                           uint32_t bytes);

/* Queue that on the exchange's stream, unless it is empty. */
void rondel__round_reduce(rondel_cuda *cuda, rondel_round *round,
                          rondel_reduce_args *args);

/* The bytes that one rank passes to another, where there are flows. */
uint32_t rondel__round_flow(const rondel_round *round, int rank, int from,
                            int to);

/* ---- Offsets into the buffer ---- */

static inline uint32_t rondel__round_outbox(const rondel_round *round, int to)
{
    return round->route.traits->divides ? (uint32_t)to * round->window_bytes
                                        : 0;
}

/* `size` is the group's. */
static inline uint32_t rondel__round_inbox(const rondel_round *round, int size,
                                           int index)
{
    return rondel__round_outbox(round, size - 1) +
           (uint32_t)(1 + index) * round->window_bytes;
}

static inline uint32_t rondel__round_shard_bytes(const rondel_round *round)
{
    return round->window_bytes / round->route.shards;
}

#endif
