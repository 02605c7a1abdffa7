/*
 * Says who sums which blocks of a quantized allreduce.
 *
 * Every node has as many *owners* as the smallest node has ranks. Each tensor's
 * blocks are divided into one *share* for each owner, whatever else the batch
 * holds. So a rounding's error always arises on the same rank, which keeps it
 * in its residual, and the bits do not depend on fusion.
 */
#ifndef RONDEL_OPS_SHARES_H
#define RONDEL_OPS_SHARES_H

#include "core/net/placement.h"
#include "ops/batch.h"

/* A position in one owner's shares of a batch's tensors. */
typedef struct rondel_share_cursor {
    const rondel_span *span, *end;
    uint64_t block; /* within the share of `span` */
    int owner, owners;
} rondel_share_cursor;

/* On one node, nothing would be gained by rounding. */
static inline bool rondel__quantizes(const rondel_batch *batch,
                                     const rondel_placement *placement)
{
    return batch->int8 && placement->node_count > 1;
}

/* The first owners get what remains of a division, so they take turns between
 * the nodes. */
static inline int rondel__owner_number(const rondel_placement *placement,
                                       int node, int local_rank)
{
    return local_rank * placement->node_count + node;
}

static inline rondel_share_cursor rondel__shares_of(const rondel_batch *batch,
                                                    int owner, int owners)
{
    return (rondel_share_cursor){batch->spans, batch->spans + batch->span_count,
                                 0, owner, owners};
}

/* Returns the blocks in the first owner's shares. No other owner has more. */
uint64_t rondel__longest_shares(const rondel_batch *batch, int owners);

/* Takes the next part of one tensor, of at most *blocks, and subtracts its
 * blocks from that. Returns false if there are no more, or *blocks is 0. */
bool rondel__shares_next(rondel_share_cursor *cursor, size_t *blocks,
                         rondel_span *piece);

#endif
