#include "coordinator/run/flows.h"

#include "core/util/dtype.h"
#include "core/util/status.h"
#include "core/util/util.h"

#include <stdlib.h>

rondel_status rondel__layout_init(rondel_layout *layout, int rank, int size)
{
    size_t flows = 2 * (size_t)size;

    *layout =
        (rondel_layout){.rank = rank,
                        .size = size,
                        .flows = malloc(flows * sizeof(rondel_flow)),
                        .spans = malloc(flows * rondel__most_flow_items(size) *
                                        sizeof(rondel_span))};
    return layout->flows && layout->spans ? RONDEL_OK
                                          : rondel__no_memory("batches");
}

void rondel__layout_destroy(rondel_layout *layout)
{
    free(layout->flows);
    free(layout->spans);
}

void rondel__layout_begin(rondel_layout *layout, rondel_batch *batch,
                          size_t items)
{
    const rondel_traits *traits = rondel__traits(batch->collective);

    for (size_t i = 0; i < 2 * (size_t)layout->size; i++)
        layout->flows[i] = (rondel_flow){.spans = layout->spans + i * items};
    layout->room = items;
    layout->batch = batch;
    batch->shares = traits->divides ? layout->flows : NULL;
    batch->slices = traits->stacks ? layout->flows + layout->size : NULL;
    batch->longest = 0;
}

static uint64_t rows_for(const rondel_layout *layout, const rondel_item *item,
                         int peer)
{
    return item->sent ? (uint64_t)item->sent[peer]
                      : rondel__share_rows(item->rows, peer, layout->size);
}

static uint64_t rows_from(const rondel_layout *layout, const rondel_item *item,
                          int peer)
{
    if (item->received)
        return (uint64_t)item->received[peer];
    return layout->batch->shares ? item->rows / (uint64_t)layout->size
                                 : item->rows;
}

/* NULL, and nothing is added, if the count is 0. */
static rondel_span *append(rondel_layout *layout, int index, rondel_span span)
{
    rondel_flow *flow = &layout->flows[index];
    rondel_span *last;

    if (span.count == 0)
        return NULL;
    last = &layout->spans[(size_t)index * layout->room + flow->span_count++];
    *last = span;
    flow->count += span.count;
    layout->batch->longest = rondel__max(layout->batch->longest, flow->count);
    return last;
}

/* These two give this rank's own span. */

static rondel_span *add_shares(rondel_layout *layout, const rondel_item *item)
{
    size_t element_bytes = rondel__dtype_bytes(item->arithmetic.dtype);
    const char *input = item->span.input;
    rondel_span *own = NULL;

    for (int peer = 0; peer < layout->size; peer++) {
        uint64_t count = rows_for(layout, item, peer) * item->row_count;
        rondel_span *span =
            append(layout, peer, (rondel_span){.input = input, .count = count});

        own = peer == layout->rank ? span : own;
        input = input ? input + count * element_bytes : NULL;
    }
    return own;
}

static rondel_span *add_slices(rondel_layout *layout, const rondel_item *item)
{
    char *output = item->span.output;
    rondel_span *own = NULL;

    for (int peer = 0; peer < layout->size; peer++) {
        uint64_t bytes = rows_from(layout, item, peer) * item->row_count;
        rondel_span *span =
            append(layout, layout->size + peer,
                   (rondel_span){.output = output, .count = bytes});

        own = peer == layout->rank ? span : own;
        output = output ? output + bytes : NULL;
    }
    return own;
}

void rondel__layout_add(rondel_layout *layout, const rondel_item *item)
{
    rondel_span *share =
        layout->batch->shares ? add_shares(layout, item) : NULL;
    rondel_span *slice =
        layout->batch->slices ? add_slices(layout, item) : NULL;

    if (share)
        share->output = slice ? slice->output : item->span.output;
    if (slice)
        slice->input = share ? share->input : item->span.input;
}
