/*
 * Splits a batch into rounds that each fill one fusion buffer, and packs and
 * unpacks them.
 *
 * In the buffer, each tensor of a flow starts on a word. A round takes the next
 * *window* of every flow. Its buffer starts with the *outboxes*, which are the
 * windows that this rank sends: one, or one for each rank. Any *inboxes*
 * follow, and have the same size. The layout depends only on the counts, so all
 * ranks agree on it.
 */
#ifndef RONDEL_OPS_CUDA_ROUND_ROUND_H
#define RONDEL_OPS_CUDA_ROUND_ROUND_H

#include "ops/cuda/driver/event_timer.h"
#include "ops/cuda/round/params.h"
#include "ops/shares.h"

typedef struct rondel_gpu_algorithm rondel_gpu_algorithm;

/* The decisions about a batch that hold for all its rounds. */
typedef struct rondel_gpu_plan {
    rondel_collective collective;
    const rondel_traits *traits;
    int root;
    rondel_reduction wire; /* on wire elements, so without compression */
    uint32_t divisor;
    bool narrow_partials; /* A node's partial results have the wire's size. */
    uint64_t length;      /* No flow has more bytes on the wire. */

    /* The path chooses these four. */
    const rondel_gpu_algorithm *algorithm;
    uint32_t inboxes;
    uint32_t shards;             /* equal parts of a window */
    uint64_t usable_bytes;       /* how much of the buffer a round may use */
    uint32_t owners, most_local; /* of a quantized allreduce */

    rondel_gpu_kernel pack, unpack;
    double pack_scale, unpack_scale;
    uint64_t identity;
    uint32_t expansion; /* bytes of a tensor for each byte on the wire */
} rondel_gpu_plan;

/* The piece of one output tensor that a round delivers. */
typedef struct rondel_output_piece {
    uint64_t output;
    uint32_t offset, bytes; /* in the window */
    int from;               /* the source rank, if the collective stacks */
    uint64_t norm;          /* the rondel_norm of its call, or 0 */
} rondel_output_piece;

/* One fill of a fusion buffer. Once packed, it no longer uses its batch. */
typedef struct rondel_round {
    rondel_gpu_plan plan;
    uint64_t number; /* among the rounds of all batches */
    bool last;       /* of its batch */
    uint32_t window_bytes;
    uint32_t *shares, *slices; /* [size]: bytes that each flow has in it */
    bool sends;
    rondel_output_piece *pieces;
    size_t piece_count, piece_capacity;
    bool exchanging; /* The exchange stream has waited for the packing. */
    size_t step;     /* the next step of its algorithm */
    int phase;       /* If it is quantized. Its shares then count blocks. */
    rondel_event_timer *timer;

    /* These belong to the buffer, and are kept from one round to the next. */
    CUdeviceptr buffer;
    char *staging; /* pinned memory, if the path stages */
    CUevent done[RONDEL_STAGE_COUNT], downloaded;
} rondel_round;

/* What is kept of a round until the GPU has finished it. */
typedef struct rondel_inflight {
    CUevent fence;
    bool last; /* of its batch */

    /* These are created on demand, and then reused. */
    CUevent event; /* the fence, unless a caller has launched the round */
    rondel_event_timer timer;
} rondel_inflight;

/* The position that packing has reached in a flow. */
typedef struct rondel_gpu_cursor {
    size_t span;
    uint64_t wire_byte; /* within the span */
} rondel_gpu_cursor;

/* The batch that is being split into rounds. */
typedef struct rondel_splitter {
    enum {
        RONDEL_SPLITTER_IDLE,
        RONDEL_SPLITTER_WAITING, /* for the batch's turn */
        RONDEL_SPLITTER_SPLITTING,
        RONDEL_SPLITTER_LENDING /* the batch to a round that takes it whole */
    } state;
    const rondel_batch *batch;
    rondel_gpu_plan plan;
    uint64_t offset;             /* of the next window */
    rondel_gpu_cursor *cursors;  /* [2][size]: in the shares, and the slices */
    rondel_share_cursor *shares; /* [size]: by owner, if it is quantized */
} rondel_splitter;

/* Plans the splitter's batch for the selected path. */
void rondel__splitter_plan(rondel_cuda *cuda);

/* Makes `round` the splitter's next round and enqueues its packing. A batch's
 * first round waits for the streams that produce the tensors. */
void rondel__round_pack(rondel_cuda *cuda, rondel_round *round);
void rondel__round_unpack(rondel_cuda *cuda, rondel_round *round);

/* Returns the arguments for a final result, without the sources and `to`. */
rondel_reduce_args rondel__round_reduction(const rondel_round *round, int ranks,
                                           uint32_t bytes);

/* Enqueues a reduction on the exchange stream, unless it is empty. */
void rondel__round_reduce(rondel_cuda *cuda, rondel_round *round,
                          rondel_reduce_args *args);

/* ---- Offsets into the buffer ---- */

static inline uint32_t rondel__round_outbox(const rondel_round *round, int to)
{
    return round->plan.traits->divides ? (uint32_t)to * round->window_bytes : 0;
}

/* `size` is the number of ranks in the group. */
static inline uint32_t rondel__round_inbox(const rondel_round *round, int size,
                                           int index)
{
    return rondel__round_outbox(round, size - 1) +
           (uint32_t)(1 + index) * round->window_bytes;
}

static inline uint32_t rondel__round_shard_bytes(const rondel_round *round)
{
    return round->window_bytes / round->plan.shards;
}

#endif
