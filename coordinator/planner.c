#include "coordinator/planner.h"

#include <string.h>

/* How many other tensors a batch looks past. Keeps planning linear. */
enum { MOST_SKIPPED = 256 };

void rondel__planner_init(rondel_planner *planner, uint64_t fusion_bytes)
{
    STAILQ_INIT(&planner->queue);
    planner->fusion_bytes = fusion_bytes;
    planner->round = 0;
}

static bool can_fuse(const rondel_item *first, const rondel_item *other)
{
    const rondel_head *a = first->head;
    const rondel_head *b = other->head;

    /* Scales by their bits: the caller's floating-point mode must not count. */
    return first->dtype == other->dtype &&
           memcmp(a, b, offsetof(rondel_head, count)) == 0;
}

void rondel__batch_of(rondel_batch *batch, const rondel_item *item)
{
    const rondel_head *head = item->head;

    *batch = (rondel_batch){
        .collective = head->kind,
        .memory = head->memory,
        .reduction = {.dtype = item->dtype,
                      .op = head->op,
                      .compression = item->dtype == RONDEL_FLOAT32
                                         ? head->compression
                                         : RONDEL_COMPRESS_NONE,
                      .prescale = head->prescale,
                      .postscale = head->postscale},
        .root = head->root,
        .spans = &item->span,
        .span_count = 1,
        .count = item->span.count};
}

static void take(rondel_planner *planner, const rondel_item *item)
{
    rondel_batch *batch = &planner->batch;

    planner->spans[batch->span_count] = item->span;
    planner->requests[batch->span_count++] = item->request;
    batch->count += item->span.count;
}

const rondel_batch *rondel__planner_next(rondel_planner *planner)
{
    struct rondel_items skipped = STAILQ_HEAD_INITIALIZER(skipped);
    const rondel_item *first = STAILQ_FIRST(&planner->queue);
    uint64_t limit = planner->fusion_bytes / rondel_dtype_bytes(first->dtype);
    rondel_batch *batch = &planner->batch;
    int skips = 0;
    rondel_item *item;

    rondel__batch_of(batch, first);
    batch->spans = planner->spans;
    batch->span_count = batch->count = 0;
    while ((item = STAILQ_FIRST(&planner->queue)) &&
           item->round == first->round && skips < MOST_SKIPPED &&
           batch->span_count < RONDEL_BATCH_SPANS) {
        bool fuses = item == first || can_fuse(first, item);

        if (item != first && fuses && batch->count + item->span.count > limit)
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
