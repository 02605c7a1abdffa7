#include "coordinator/run/fusion.h"

#include "core/util/dtype.h"
#include "core/util/util.h"

#include <string.h>

/* How many other tensors a batch looks past. Keeps planning linear. */
enum { MOST_SKIPPED = 256 };

void rondel__planner_init(rondel_planner *planner, uint64_t fusion_bytes,
                          int ranks)
{
    STAILQ_INIT(&planner->queue);
    planner->fusion_bytes = fusion_bytes;
    planner->ranks = ranks;
    planner->round = 0;
}

static bool can_fuse(const rondel_item *first, const rondel_item *other)
{
    const rondel_head *a = first->head;
    const rondel_head *b = other->head;

    /* Scales by their bits: the caller's floating-point mode must not count. */
    return memcmp(&first->arithmetic, &other->arithmetic,
                  sizeof first->arithmetic) == 0 &&
           first->uncounted == other->uncounted &&
           memcmp(a, b, offsetof(rondel_head, count)) == 0;
}

void rondel__batch_of(rondel_batch *batch, const rondel_item *item)
{
    const rondel_head *head = item->head;
    rondel_collective even = rondel__traits(head->kind)->even_form;

    *batch = (rondel_batch){
        .collective = even ? even : head->kind,
        .memory = head->memory,
        .reduction = {.dtype = item->arithmetic.dtype,
                      .op = item->arithmetic.op,
                      .compression = item->arithmetic.compression,
                      .prescale = head->prescale,
                      .postscale = head->postscale,
                      .uncounted = item->uncounted},
        .root = head->root,
        .spans = &item->span,
        .span_count = 1,
        .count = item->span.count};
}

static void take(rondel_planner *planner, rondel_item *item)
{
    rondel_batch *batch = &planner->batch;

    planner->spans[batch->span_count] = item->span;
    planner->items[batch->span_count++] = item;
    batch->count += item->span.count;
    batch->lacks_inputs |= !item->span.input;
}

/* Ranks must weigh an item alike, and of a ragged one they know only a row. */
static uint64_t weigh(const rondel_item *item, const rondel_traits *traits)
{
    return rondel__is_ragged(traits) ? rondel__max(item->row_count, 1)
                                     : item->span.count;
}

rondel_batch *rondel__planner_next(rondel_planner *planner)
{
    struct rondel_items skipped = STAILQ_HEAD_INITIALIZER(skipped);
    const rondel_item *first = STAILQ_FIRST(&planner->queue);
    const rondel_traits *traits = rondel__traits(first->head->kind);
    uint64_t limit =
        planner->fusion_bytes / rondel__dtype_bytes(first->arithmetic.dtype);
    size_t most = rondel__has_flows(traits)
                      ? rondel__most_flow_items(planner->ranks)
                      : RONDEL_BATCH_SPANS;
    rondel_batch *batch = &planner->batch;
    uint64_t weight = 0;
    int skips = 0;
    rondel_item *item;

    rondel__batch_of(batch, first);
    batch->spans = planner->spans;
    batch->span_count = batch->count = 0;
    while ((item = STAILQ_FIRST(&planner->queue)) &&
           item->round == first->round && skips < MOST_SKIPPED &&
           batch->span_count < most) {
        bool fuses = item == first || can_fuse(first, item);

        weight += fuses ? weigh(item, traits) : 0;
        if (item != first && fuses && weight > limit)
            break;
        STAILQ_REMOVE_HEAD(&planner->queue, link);
        if (fuses) {
            take(planner, item);
        } else {
            STAILQ_INSERT_TAIL(&skipped, item, link);
            skips++;
        }
    }
    if (skips > 0) { /* they keep their places at the front */
        STAILQ_CONCAT(&skipped, &planner->queue);
        STAILQ_CONCAT(&planner->queue, &skipped);
    }
    return batch;
}
