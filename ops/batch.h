/* Describes a batch: the tensors that all ranks have agreed to treat as one
 * sequence of elements, and the collective to run on them. */
#ifndef RONDEL_OPS_BATCH_H
#define RONDEL_OPS_BATCH_H

#include "ops/collective.h"
#include "ops/cpu/kernel.h"

/* The most spans in a batch. Its flows may have one for each rank, if more. */
#define RONDEL_BATCH_SPANS 4096

/* Returns the reduction of a batch that only moves bytes. */
static inline rondel_reduction rondel__no_reduction(void)
{
    return (rondel_reduction){
        .dtype = RONDEL_UINT8, .op = RONDEL_SUM, .prescale = 1, .postscale = 1};
}

static inline bool rondel__is_scaled(const rondel_reduction *reduction)
{
    return reduction->prescale != 1 || reduction->postscale != 1;
}

/* One tensor of a batch, or some of its rows. A span is never empty. */
typedef struct rondel_span {
    const void *input; /* If NULL, a reduction uses its identity. */
    void *output;      /* If NULL, the result is discarded. */
    uint64_t count;    /* elements */
    void *ready;       /* a device tensor's ready event */
    rondel_norm *norm; /* gets the squares of the output, unless it is NULL */
    void *residual;    /* of RONDEL_COMPRESS_INT8, or NULL */
} rondel_span;

/* The spans that one rank sends to another, in order. A flow may be empty. */
typedef struct rondel_flow {
    const rondel_span *spans;
    size_t span_count;
    uint64_t count; /* elements in all spans */
} rondel_flow;

/* Only addresses, and an all-to-all's counts, differ between the ranks. */
typedef struct rondel_batch {
    rondel_collective collective; /* never a ragged one */
    rondel_memory memory;
    /* Where bytes are only moved, the dtype is uint8 and the scales are 1. */
    rondel_reduction reduction;
    bool int8; /* Between nodes it travels in 8 bits: see shares.h. */
    int root;
    bool lacks_inputs; /* Some span has no input on this rank. */
    /* If set, this allreduce runs only between nodes. Each owner of a shard
     * (see mpi/chunk.h) passes its node's partial result, in elements of the
     * wire's size, and gets the final result for that shard. */
    bool partials;

    /* These four concern device batches only. */
    bool whole;  /* Its tensors should not be packed, and no rank is absent. */
    bool uneven; /* Some tensor's rows differ by rank, so only flows tell. */
    bool captured; /* Its launch goes into a CUDA graph. */
    void *fence;   /* If its caller has launched it: an event that follows. */

    /* A collective without flows works on these whole tensors, at least one. */
    const rondel_span *spans;
    size_t span_count;
    uint64_t count; /* elements in all spans */

    /* These are indexed by rank. The flow from this rank to itself has both
     * inputs and outputs. */
    const rondel_flow *shares; /* if it divides: input rows for each rank */
    const rondel_flow *slices; /* if it stacks: output rows from each rank */
    /* No flow between any two ranks is longer. It is not 0. */
    uint64_t longest;
} rondel_batch;

static inline rondel_flow rondel__batch_whole(const rondel_batch *batch)
{
    return (rondel_flow){batch->spans, batch->span_count, batch->count};
}

static inline bool rondel__has_flow(const rondel_traits *traits, int root,
                                    int from, int to)
{
    return (!traits->from_root || from == root) &&
           (!traits->to_root || to == root);
}

/* Tells whether `rank` finds a flow in its shares, and not in its slices. */
static inline bool rondel__flow_is_share(const rondel_traits *traits, int rank,
                                         int from)
{
    return traits->divides && (from == rank || !traits->stacks);
}

/* Returns what one rank sends to another. One of them must be `rank`. */
static inline rondel_flow rondel__batch_flow(const rondel_batch *batch,
                                             int rank, int from, int to)
{
    const rondel_traits *traits = rondel__traits(batch->collective);

    if (!rondel__has_flow(traits, batch->root, from, to))
        return (rondel_flow){0};
    return rondel__flow_is_share(traits, rank, from) ? batch->shares[to]
                                                     : batch->slices[from];
}

#endif
