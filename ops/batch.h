/* A batch: tensors that all ranks agreed to treat as one stream of elements. */
#ifndef RONDEL_OPS_BATCH_H
#define RONDEL_OPS_BATCH_H

#include "ops/collective.h"

/* The most in a batch; or in all its flows, unless there are more ranks. */
#define RONDEL_BATCH_SPANS 4096

/* The arithmetic of a reduction, which docs/numerics.md defines. */
typedef struct rondel_reduction {
    rondel_dtype dtype;             /* an integer or a real number */
    rondel_op op;                   /* up to RONDEL_PRODUCT */
    rondel_compression compression; /* none unless the dtype is float32 */
    double prescale, postscale;
    int uncounted; /* ranks that an average does not divide by */
} rondel_reduction;

/* Of a batch that only moves bytes. */
static inline rondel_reduction rondel__no_reduction(void)
{
    return (rondel_reduction){
        .dtype = RONDEL_UINT8, .op = RONDEL_SUM, .prescale = 1, .postscale = 1};
}

/* A tensor of a batch, or some rows of one. Never empty. */
typedef struct rondel_span {
    const void *input; /* NULL: a reduction takes its identity */
    void *output;      /* NULL: the result is discarded */
    uint64_t count;    /* elements */
    void *ready; /* device tensors: what rondel__cuda_record_ready() gave */
} rondel_span;

/* Spans that travel as one stream. It may be empty. */
typedef struct rondel_flow {
    const rondel_span *spans;
    size_t span_count;
    uint64_t count; /* elements in all spans */
} rondel_flow;

/* The same on every rank, but for the addresses and an all-to-all's counts. */
typedef struct rondel_batch {
    rondel_collective collective; /* never a ragged one */
    rondel_memory memory;
    /* Where bytes are only moved, the dtype is uint8 and the scales are 1. */
    rondel_reduction reduction;
    int root;
    bool lacks_inputs; /* for some spans, on this rank */
    /* An allreduce between nodes alone. The owners of shards (see mpi/lane.h)
     * pass their nodes' results, whose partial elements must have the size of
     * wire elements. Each gets the result for its shard. */
    bool partials;

    /* Whole tensors, for the collectives that need no flows. Never empty. */
    const rondel_span *spans;
    size_t span_count;
    uint64_t count; /* elements in all spans */

    /* By rank. This rank's own flows have both an input and an output. */
    const rondel_flow *shares; /* if it divides: the inputs' rows for each */
    const rondel_flow *slices; /* if it stacks: the outputs' rows from each */
    uint64_t longest; /* no flow between any two ranks is longer; never 0 */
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

/* Whether a rank knows a flow as a share, rather than as a slice. */
static inline bool rondel__flow_is_share(const rondel_traits *traits, int rank,
                                         int from)
{
    return traits->divides && (from == rank || !traits->stacks);
}

/* What one rank passes to another. Either must be this rank. */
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
