/*
 * Decides which agreed tensors are fused into one batch. It is deterministic,
 * and never fuses across a cut. So all ranks form the same batches, however far
 * each has got.
 */
#ifndef RONDEL_COORDINATOR_RUN_FUSION_H
#define RONDEL_COORDINATOR_RUN_FUSION_H

#include "coordinator/call/item.h"

/* The most items in a batch with flows, where each needs a span per rank. */
static inline size_t rondel__most_flow_items(int ranks)
{
    return ranks < RONDEL_BATCH_SPANS ? RONDEL_BATCH_SPANS / (size_t)ranks : 1;
}

static inline size_t rondel__most_batch_items(const rondel_traits *traits,
                                              int ranks)
{
    return rondel__has_flows(traits) ? rondel__most_flow_items(ranks)
                                     : RONDEL_BATCH_SPANS;
}

typedef struct rondel_fusion {
    struct rondel_items queue;
    uint64_t fusion_bytes;
    int ranks;
    uint32_t cuts;

    /* The latest batch, not yet divided into flows, and each span's item. */
    rondel_batch batch;
    rondel_span spans[RONDEL_BATCH_SPANS];
    rondel_item *items[RONDEL_BATCH_SPANS];
} rondel_fusion;

void rondel__fusion_init(rondel_fusion *fusion, uint64_t fusion_bytes,
                         int ranks);

/* Queue an agreed item, whose call `absent` ranks have not made. */
void rondel__fusion_add(rondel_fusion *fusion, rondel_item *item, int absent);

static inline void rondel__fusion_cut(rondel_fusion *fusion)
{
    fusion->cuts++;
}

/* Whether a batch can be formed. */
static inline bool rondel__fusion_ready(const rondel_fusion *fusion)
{
    const rondel_item *first = STAILQ_FIRST(&fusion->queue);

    return first && first->cuts != fusion->cuts;
}

static inline bool rondel__fusion_awaits_cut(const rondel_fusion *fusion)
{
    return !STAILQ_EMPTY(&fusion->queue) && !rondel__fusion_ready(fusion);
}

/* Make a batch of one item. */
void rondel__batch_of(rondel_batch *batch, const rondel_item *item);

/* Form the next batch, which replaces the last. One must be ready. */
rondel_batch *rondel__fusion_next(rondel_fusion *fusion);

#endif
