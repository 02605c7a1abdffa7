/*
 * Fuses agreed tensors into batches. It is deterministic and looks at nothing
 * past a cut, so all ranks form the same batches whenever they get round to it.
 */
#ifndef RONDEL_COORDINATOR_RUN_FUSION_H
#define RONDEL_COORDINATOR_RUN_FUSION_H

#include "coordinator/call/item.h"

/* The most items in a batch that has flows, and so a span for each rank. */
static inline size_t rondel__most_flow_items(int ranks)
{
    return ranks < RONDEL_BATCH_SPANS ? RONDEL_BATCH_SPANS / (size_t)ranks : 1;
}

typedef struct rondel_planner {
    struct rondel_items queue;
    uint64_t fusion_bytes;
    int ranks;
    uint32_t round;

    /* The latest batch, not yet laid out in flows, and the item behind each of
     * its spans. */
    rondel_batch batch;
    rondel_span spans[RONDEL_BATCH_SPANS];
    rondel_item *items[RONDEL_BATCH_SPANS];
} rondel_planner;

void rondel__planner_init(rondel_planner *planner, uint64_t fusion_bytes,
                          int ranks);

static inline void rondel__planner_add(rondel_planner *planner,
                                       rondel_item *item)
{
    item->round = planner->round;
    STAILQ_INSERT_TAIL(&planner->queue, item, link);
}

static inline void rondel__planner_cut(rondel_planner *planner)
{
    planner->round++;
}

/* Whether there is a batch to be had. */
static inline bool rondel__planner_ready(const rondel_planner *planner)
{
    const rondel_item *first = STAILQ_FIRST(&planner->queue);

    return first && first->round != planner->round;
}

static inline bool rondel__planner_awaits_cut(const rondel_planner *planner)
{
    return !STAILQ_EMPTY(&planner->queue) && !rondel__planner_ready(planner);
}

/* The batch that an item would be alone. */
void rondel__batch_of(rondel_batch *batch, const rondel_item *item);

/* Form the next batch, in place of the last. The planner must be ready. */
rondel_batch *rondel__planner_next(rondel_planner *planner);

#endif
