#include "coordinator/run/fusion.h"

#include "core/util/dtype.h"
#include "core/util/util.h"

#include <string.h>

/* How many unsuitable tensors a batch may skip. This keeps fusion linear. */
enum { MOST_SKIPPED = 256 };

/* From this size on, copying a device tensor costs more than a call of its own.
 */
#define WHOLE_BYTES RONDEL_MIB

void rondel__fusion_init(rondel_fusion *fusion, uint64_t fusion_bytes,
                         int ranks)
{
    STAILQ_INIT(&fusion->queue);
    fusion->fusion_bytes = fusion_bytes;
    fusion->ranks = ranks;
    fusion->cuts = 0;
}

static bool goes_whole(const rondel_item *item, int ranks)
{
    const rondel_traits *traits = rondel__traits(item->header->kind);
    uint64_t copies = traits->stacks && !traits->divides ? (uint64_t)ranks : 1;

    return item->header->order || rondel__is_ragged(traits) ||
           item->span.count * rondel__dtype_bytes(item->arithmetic.dtype) *
                   copies >=
               WHOLE_BYTES;
}

/* A rank that has joined has no tensors, so it needs the fusion buffer. */
void rondel__fusion_add(rondel_fusion *fusion, rondel_item *item, int absent)
{
    item->uncounted = item->arithmetic.by_active ? absent : 0;
    item->whole = item->header->memory == RONDEL_CUDA && absent == 0 &&
                  goes_whole(item, fusion->ranks);
    item->cuts = fusion->cuts;
    STAILQ_INSERT_TAIL(&fusion->queue, item, link);
}

/* An ordered call is fused as an early launch would be: with no other call, and
 * whatever its size. Adasum must lack the same ranks in a whole batch, which is
 * known only within one call. */
static bool can_fuse(const rondel_item *first, const rondel_item *other)
{
    const rondel_header *a = first->header;
    const rondel_header *b = other->header;
    bool by_call = a->order || b->order ||
                   (first->uncounted > 0 && a->op == RONDEL_ADASUM);

    /* Scales are compared as bits, so the floating-point mode cannot matter. */
    return memcmp(&first->arithmetic, &other->arithmetic,
                  sizeof first->arithmetic) == 0 &&
           first->uncounted == other->uncounted &&
           first->whole == other->whole &&
           (!by_call || first->request == other->request) &&
           memcmp(a, b, offsetof(rondel_header, count)) == 0;
}

void rondel__batch_of(rondel_batch *batch, const rondel_item *item)
{
    const rondel_header *header = item->header;
    rondel_collective even = rondel__traits(header->kind)->even_form;

    *batch = (rondel_batch){
        .collective = even ? even : header->kind,
        .memory = header->memory,
        .reduction = {.dtype = item->arithmetic.dtype,
                      .op = item->arithmetic.op,
                      .compression = item->arithmetic.compression,
                      .prescale = header->prescale,
                      .postscale = header->postscale,
                      .uncounted = item->uncounted},
        .int8 = item->arithmetic.int8,
        .root = header->root,
        .captured = header->order == RONDEL_CAPTURED,
        .spans = &item->span,
        .span_count = 1,
        .count = item->span.count};
}

static void take(rondel_fusion *fusion, rondel_item *item)
{
    rondel_batch *batch = &fusion->batch;

    fusion->spans[batch->span_count] = item->span;
    fusion->items[batch->span_count++] = item;
    batch->count += item->span.count;
    batch->lacks_inputs |= !item->span.input;
    batch->uneven |= item->whole &&
                     rondel__item_is_uneven(item, item->header, fusion->ranks);
}

/* The elements that an item counts for against the limit. All ranks must get
 * the same number, and of a ragged item they share only the size of a row. */
static uint64_t counted_elements(const rondel_item *item,
                                 const rondel_traits *traits)
{
    return rondel__is_ragged(traits) ? rondel__max(item->row_count, 1)
                                     : item->span.count;
}

rondel_batch *rondel__fusion_next(rondel_fusion *fusion)
{
    struct rondel_items skipped = STAILQ_HEAD_INITIALIZER(skipped);
    const rondel_item *first = STAILQ_FIRST(&fusion->queue);
    const rondel_traits *traits = rondel__traits(first->header->kind);
    uint64_t limit = first->header->order
                         ? UINT64_MAX
                         : fusion->fusion_bytes /
                               rondel__dtype_bytes(first->arithmetic.dtype);
    size_t most = rondel__most_batch_items(traits, fusion->ranks);
    rondel_batch *batch = &fusion->batch;
    uint64_t elements = 0;
    int skips = 0;
    rondel_item *item;

    rondel__batch_of(batch, first);
    batch->whole = first->whole;
    batch->spans = fusion->spans;
    batch->span_count = batch->count = 0;
    while ((item = STAILQ_FIRST(&fusion->queue)) && item->cuts == first->cuts &&
           skips < MOST_SKIPPED && batch->span_count < most) {
        bool fuses = item == first || can_fuse(first, item);

        elements += fuses ? counted_elements(item, traits) : 0;
        if (item != first && fuses && elements > limit)
            break;
        STAILQ_REMOVE_HEAD(&fusion->queue, link);
        if (fuses) {
            take(fusion, item);
        } else {
            STAILQ_INSERT_TAIL(&skipped, item, link);
            skips++;
        }
    }
    if (skips > 0) { /* they keep their places at the front */
        STAILQ_CONCAT(&skipped, &fusion->queue);
        STAILQ_CONCAT(&fusion->queue, &skipped);
    }
    return batch;
}
