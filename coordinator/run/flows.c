#include "coordinator/run/flows.h"

#include "core/util/dtype.h"
#include "core/util/status.h"
#include "core/util/util.h"

#include <stdlib.h>

rondel_status rondel__flows_init(rondel_flow_table *table, int rank, int size)
{
    size_t flows = 2 * (size_t)size;

    *table = (rondel_flow_table){
        .rank = rank,
        .size = size,
        .flows = malloc(flows * sizeof(rondel_flow)),
        .spans = malloc(flows * rondel__most_flow_items(size) *
                        sizeof(rondel_span))};
    return table->flows && table->spans ? RONDEL_OK
                                        : rondel__no_memory("batches");
}

void rondel__flows_destroy(rondel_flow_table *table)
{
    free(table->flows);
    free(table->spans);
}

void rondel__flows_begin(rondel_flow_table *table, rondel_batch *batch,
                         size_t items)
{
    const rondel_traits *traits = rondel__traits(batch->collective);

    for (size_t i = 0; i < 2 * (size_t)table->size; i++)
        table->flows[i] = (rondel_flow){.spans = table->spans + i * items};
    table->room = items;
    table->batch = batch;
    batch->shares = traits->divides ? table->flows : NULL;
    batch->slices = traits->stacks ? table->flows + table->size : NULL;
    batch->longest = 0;
}

static uint64_t rows_for(const rondel_flow_table *table,
                         const rondel_item *item, int peer)
{
    return item->sent ? (uint64_t)item->sent[peer]
                      : rondel__share_rows(item->rows, peer, table->size);
}

static uint64_t rows_from(const rondel_flow_table *table,
                          const rondel_item *item, int peer)
{
    if (item->received)
        return (uint64_t)item->received[peer];
    return table->batch->shares ? item->rows / (uint64_t)table->size
                                : item->rows;
}

/* If the span is empty, it adds nothing and returns NULL. */
static rondel_span *append(rondel_flow_table *table, int index,
                           rondel_span span)
{
    rondel_flow *flow = &table->flows[index];
    rondel_span *last;

    if (span.count == 0)
        return NULL;
    last = &table->spans[(size_t)index * table->room + flow->span_count++];
    *last = span;
    flow->count += span.count;
    table->batch->longest = rondel__max(table->batch->longest, flow->count);
    return last;
}

/* These two return this rank's own span. */

static rondel_span *add_shares(rondel_flow_table *table,
                               const rondel_item *item)
{
    size_t element_bytes = rondel__dtype_bytes(item->arithmetic.dtype);
    const char *input = item->span.input;
    rondel_span *own = NULL;

    for (int peer = 0; peer < table->size; peer++) {
        uint64_t count = rows_for(table, item, peer) * item->row_count;
        rondel_span *span =
            append(table, peer, (rondel_span){.input = input, .count = count});

        own = peer == table->rank ? span : own;
        input = input ? input + count * element_bytes : NULL;
    }
    return own;
}

static rondel_span *add_slices(rondel_flow_table *table,
                               const rondel_item *item)
{
    char *output = item->span.output;
    rondel_span *own = NULL;

    for (int peer = 0; peer < table->size; peer++) {
        uint64_t bytes = rows_from(table, item, peer) * item->row_count;
        rondel_span *span =
            append(table, table->size + peer,
                   (rondel_span){.output = output, .count = bytes});

        own = peer == table->rank ? span : own;
        output = output ? output + bytes : NULL;
    }
    return own;
}

void rondel__flows_add(rondel_flow_table *table, const rondel_item *item)
{
    rondel_span *share = table->batch->shares ? add_shares(table, item) : NULL;
    rondel_span *slice = table->batch->slices ? add_slices(table, item) : NULL;

    if (share)
        share->output = slice ? slice->output : item->span.output;
    if (slice)
        slice->input = share ? share->input : item->span.input;
}
