#include "coordinator/run/size_exchange.h"

#include "coordinator/call/call.h"
#include "coordinator/request/queue.h"
#include "core/util/status.h"

#include <stdlib.h>
#include <string.h>

static const rondel_reduction max_reduction = {
    .dtype = RONDEL_INT64, .op = RONDEL_MAX, .prescale = 1, .postscale = 1};

rondel_status rondel__size_exchange_init(rondel_size_exchange *exchange,
                                         const rondel_placement *placement,
                                         rondel_fusion *fusion,
                                         rondel_flow_table *table)
{
    size_t items = rondel__most_flow_items(placement->size);
    size_t cells = items * (size_t)placement->size;

    *exchange = (rondel_size_exchange){
        .placement = placement,
        .fusion = fusion,
        .table = table,
        .sent = malloc((2 * cells + items + 1) * sizeof(int64_t))};
    if (!exchange->sent)
        return rondel__no_memory("batches");
    exchange->received = exchange->sent + cells;
    exchange->errors = exchange->received + cells;
    return RONDEL_OK;
}

void rondel__size_exchange_destroy(rondel_size_exchange *exchange)
{
    free(exchange->sent);
}

static size_t item_count(const rondel_size_exchange *exchange)
{
    return exchange->fusion->batch.span_count;
}

/* ---- Errors, encoded so that their max is the lowest failed rank's ---- */

/* These stand in place of a status. No allocator can return them. */
#define OVERLAPS ((rondel_status)INT8_MIN)
#define UNUSABLE ((rondel_status)(INT8_MIN + 1))

static int64_t encode_error(const rondel_size_exchange *exchange,
                            rondel_status status)
{
    const rondel_placement *placement = exchange->placement;

    if (status == RONDEL_OK)
        return 0;
    return (int64_t)(placement->size - placement->rank) * 256 - status;
}

rondel_status rondel__size_exchange_result(const rondel_size_exchange *exchange,
                                           size_t item)
{
    const rondel_placement *placement = exchange->placement;
    int64_t error = exchange->errors[item];
    rondel_status status = (rondel_status)(-(error & 0xff));
    int rank;

    if (error == 0)
        return RONDEL_OK;
    rank = placement->world_rank[placement->size - (error >> 8)];
    if (status == OVERLAPS)
        return rondel__fail(RONDEL_ERR_INVALID,
                            "rank %d's output overlaps its input, which only a "
                            "gather may have, at just its own rows",
                            rank);
    if (status == UNUSABLE)
        return rondel__fail(RONDEL_ERR_INVALID,
                            "rank %d's allocator did not give device memory of "
                            "the output's size on the GPU that it uses",
                            rank);
    return rondel__fail(status, "rank %d could not allocate its output: %s",
                        rank, rondel_status_string(status));
}

/* ---- The three batches, from the last to the first ---- */

static void build_flows(rondel_size_exchange *exchange)
{
    rondel_fusion *fusion = exchange->fusion;

    rondel__flows_begin(exchange->table, &fusion->batch, item_count(exchange));
    for (size_t i = 0; i < item_count(exchange); i++)
        if (exchange->errors[i] == 0)
            rondel__flows_add(exchange->table, fusion->items[i]);
}

static const rondel_batch *move_data(rondel_size_exchange *exchange)
{
    rondel_batch *batch = &exchange->fusion->batch;

    exchange->next = NULL;
    build_flows(exchange);
    if (batch->shares)
        batch->longest = (uint64_t)exchange->errors[item_count(exchange)];
    return batch->longest > 0 ? batch : NULL;
}

/* Returns false if the output's size overflows. */
static bool describe(const rondel_item *item, int ranks, int64_t *shape,
                     rondel_output *output)
{
    const rondel_tensor_desc *desc =
        (const void *)((const char *)item->header + item->desc_offset);
    bool overflow = false;
    ptrdiff_t bytes;

    memcpy(shape, rondel__desc_shape(desc), desc->ndim * sizeof *shape);
    shape[0] = 0;
    for (int rank = 0; rank < ranks; rank++)
        overflow |=
            __builtin_add_overflow(shape[0], item->received[rank], shape);
    overflow |= __builtin_mul_overflow(shape[0], item->row_count, &bytes);
    *output = (rondel_output){.size = sizeof *output,
                              .index = item->index,
                              .bytes = (size_t)bytes,
                              .shape = shape,
                              .ndim = desc->ndim > 0 ? desc->ndim : 1,
                              .dtype = desc->dtype,
                              .splits = item->received};
    return !overflow;
}

static bool overlaps(const rondel_item *item, int rank, size_t bytes)
{
    uintptr_t input = (uintptr_t)item->span.input;
    uintptr_t output = (uintptr_t)item->span.output;
    uintptr_t own = output;

    for (int before = 0; before < rank; before++)
        own += (uint64_t)item->received[before] * item->row_count;
    return rondel__uses_overlap(
               (rondel_use){input, input + item->span.count, false},
               (rondel_use){output, output + bytes, true}) &&
           (input != own || rondel__traits(item->header->kind)->divides);
}

static rondel_status check_device_output(const rondel_item *item, size_t bytes)
{
    const rondel_request *request = item->request;
    rondel_extent extent = {item->span.output, bytes, 1, true};
    rondel_status status = RONDEL_OK;

    if (request->payload.ready && bytes > 0)
        status = rondel__cuda_add_output(
            request->queue->caller.cuda, &extent,
            request->payload.outputs_ready ? NULL : &request->payload.stream);
    return status == RONDEL_ERR_INVALID ? UNUSABLE : status;
}

static rondel_status allocate(rondel_item *item,
                              const rondel_placement *placement)
{
    const rondel_payload *payload = &item->request->payload;
    int64_t shape[RONDEL_MAX_DIMS];
    rondel_output output;
    rondel_status status;

    if (!describe(item, placement->size, shape, &output))
        return RONDEL_ERR_NOMEM;
    if (!payload->allocator)
        return RONDEL_OK;
    status =
        payload->allocator(&output, &item->span.output, payload->allocator_arg);
    if (status != RONDEL_OK)
        return status < 0 && status > UNUSABLE ? status : RONDEL_ERR_INVALID;
    if (!item->span.output && output.bytes > 0)
        return RONDEL_ERR_NOMEM;
    return overlaps(item, placement->rank, output.bytes)
               ? OVERLAPS
               : check_device_output(item, output.bytes);
}

static const rondel_batch *allocate_outputs(rondel_size_exchange *exchange)
{
    rondel_fusion *fusion = exchange->fusion;
    size_t count = item_count(exchange);

    for (size_t i = 0; i < count; i++)
        exchange->errors[i] = encode_error(
            exchange, allocate(fusion->items[i], exchange->placement));
    build_flows(exchange);
    exchange->errors[count] = (int64_t)fusion->batch.longest;

    exchange->span =
        (rondel_span){exchange->errors, exchange->errors, .count = count + 1};
    exchange->batch = (rondel_batch){.collective = RONDEL_ALLREDUCE,
                                     .reduction = max_reduction,
                                     .spans = &exchange->span,
                                     .span_count = 1,
                                     .count = count + 1};
    exchange->next = move_data;
    return &exchange->batch;
}

/* Add an item that tells each peer how many rows it will get of this one. */
static void add_row_counts(rondel_size_exchange *exchange, size_t index,
                           bool divides)
{
    size_t ranks = (size_t)exchange->placement->size;
    rondel_item *item = exchange->fusion->items[index];
    int64_t *sent = exchange->sent + index * ranks;
    int64_t *received = exchange->received + index * ranks;
    rondel_item counts = {
        .span = {.input = item->sent ? item->sent : sent, .output = received},
        .arithmetic.dtype = RONDEL_UINT8,
        .rows = divides ? ranks : 1,
        .row_count = sizeof *sent};

    for (size_t i = 0; i < counts.rows; i++)
        sent[i] = (int64_t)(item->rows / counts.rows);
    item->received = received;
    rondel__flows_add(exchange->table, &counts);
}

const rondel_batch *rondel__size_exchange_begin(rondel_size_exchange *exchange)
{
    bool divides = exchange->fusion->batch.collective == RONDEL_ALLTOALL;

    exchange->batch = (rondel_batch){.collective = divides ? RONDEL_ALLTOALL
                                                           : RONDEL_ALLGATHER,
                                     .reduction = rondel__no_reduction()};
    rondel__flows_begin(exchange->table, &exchange->batch,
                        item_count(exchange));
    for (size_t i = 0; i < item_count(exchange); i++)
        add_row_counts(exchange, i, divides);
    exchange->next = allocate_outputs;
    return &exchange->batch;
}

const rondel_batch *rondel__size_exchange_next(rondel_size_exchange *exchange)
{
    return exchange->next ? exchange->next(exchange) : NULL;
}
