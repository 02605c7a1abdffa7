#include "coordinator/run/size_exchange.h"

#include "coordinator/call/overlap.h"
#include "coordinator/request/queue.h"
#include "core/util/status.h"

#include <stdlib.h>
#include <string.h>

static const rondel_reduction greatest = {
    .dtype = RONDEL_INT64, .op = RONDEL_MAX, .prescale = 1, .postscale = 1};

rondel_status rondel__census_init(rondel_census *census,
                                  const rondel_placement *placement,
                                  rondel_planner *planner,
                                  rondel_layout *layout)
{
    size_t items = rondel__most_flow_items(placement->size);
    size_t table = items * (size_t)placement->size;

    *census = (rondel_census){
        .placement = placement,
        .planner = planner,
        .layout = layout,
        .sent = malloc((2 * table + items + 1) * sizeof(int64_t))};
    if (!census->sent)
        return rondel__no_memory("batches");
    census->received = census->sent + table;
    census->verdicts = census->received + table;
    return RONDEL_OK;
}

void rondel__census_destroy(rondel_census *census)
{
    free(census->sent);
}

static size_t item_count(const rondel_census *census)
{
    return census->planner->batch.span_count;
}

/* ---- Verdicts: 0, or the greater the lower the rank that failed ---- */

/* In place of a status; no allocator can give them. */
#define OVERLAPS ((rondel_status)INT8_MIN)
#define UNUSABLE ((rondel_status)(INT8_MIN + 1))

static int64_t verdict_of(const rondel_census *census, rondel_status status)
{
    const rondel_placement *placement = census->placement;

    if (status == RONDEL_OK)
        return 0;
    return (int64_t)(placement->size - placement->rank) * 256 - status;
}

rondel_status rondel__census_verdict(const rondel_census *census, size_t item)
{
    const rondel_placement *placement = census->placement;
    int64_t verdict = census->verdicts[item];
    rondel_status status = (rondel_status)(-(verdict & 0xff));
    int rank;

    if (verdict == 0)
        return RONDEL_OK;
    rank = placement->world_rank[placement->size - (verdict >> 8)];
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

static void lay_out(rondel_census *census)
{
    rondel_planner *planner = census->planner;

    rondel__layout_begin(census->layout, &planner->batch, item_count(census));
    for (size_t i = 0; i < item_count(census); i++)
        if (census->verdicts[i] == 0)
            rondel__layout_add(census->layout, planner->items[i]);
}

static const rondel_batch *move_data(rondel_census *census)
{
    rondel_batch *batch = &census->planner->batch;

    census->next = NULL;
    lay_out(census);
    if (batch->shares)
        batch->longest = (uint64_t)census->verdicts[item_count(census)];
    return batch->longest > 0 ? batch : NULL;
}

/* False if the output would be too large for any allocator. */
static bool describe(const rondel_item *item, int ranks, int64_t *shape,
                     rondel_output *output)
{
    const rondel_member *member = rondel__item_member(item);
    bool overflow = false;
    ptrdiff_t bytes;

    memcpy(shape, rondel__member_shape(member), member->ndim * sizeof *shape);
    shape[0] = 0;
    for (int rank = 0; rank < ranks; rank++)
        overflow |=
            __builtin_add_overflow(shape[0], item->received[rank], shape);
    overflow |= __builtin_mul_overflow(shape[0], item->row_count, &bytes);
    *output = (rondel_output){.size = sizeof *output,
                              .index = item->index,
                              .bytes = (size_t)bytes,
                              .shape = shape,
                              .ndim = member->ndim > 0 ? member->ndim : 1,
                              .dtype = member->dtype,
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
           (input != own || rondel__traits(item->head->kind)->divides);
}

static rondel_status admit(const rondel_item *item, size_t bytes)
{
    const rondel_request *request = item->request;
    rondel_extent extent = {item->span.output, bytes, 1, true};
    rondel_status status = RONDEL_OK;

    if (request->payload.ready && bytes > 0)
        status = rondel__cuda_add_output(request->queue->caller.cuda, &extent,
                                         request->payload.stream);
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
               : admit(item, output.bytes);
}

static const rondel_batch *agree(rondel_census *census)
{
    rondel_planner *planner = census->planner;
    size_t count = item_count(census);

    for (size_t i = 0; i < count; i++)
        census->verdicts[i] =
            verdict_of(census, allocate(planner->items[i], census->placement));
    lay_out(census);
    census->verdicts[count] = (int64_t)planner->batch.longest;

    census->span =
        (rondel_span){census->verdicts, census->verdicts, count + 1, NULL};
    census->batch = (rondel_batch){.collective = RONDEL_ALLREDUCE,
                                   .reduction = greatest,
                                   .spans = &census->span,
                                   .span_count = 1,
                                   .count = count + 1};
    census->next = move_data;
    return &census->batch;
}

/* Add an item that moves the other's numbers of rows, a row for each. */
static void count_rows(rondel_census *census, size_t index, bool divides)
{
    size_t ranks = (size_t)census->placement->size;
    rondel_item *item = census->planner->items[index];
    int64_t *sent = census->sent + index * ranks;
    int64_t *received = census->received + index * ranks;
    rondel_item counter = {
        .span = {.input = item->sent ? item->sent : sent, .output = received},
        .arithmetic.dtype = RONDEL_UINT8,
        .rows = divides ? ranks : 1,
        .row_count = sizeof *sent};

    for (size_t i = 0; i < counter.rows; i++)
        sent[i] = (int64_t)(item->rows / counter.rows);
    item->received = received;
    rondel__layout_add(census->layout, &counter);
}

const rondel_batch *rondel__census_begin(rondel_census *census)
{
    bool divides = census->planner->batch.collective == RONDEL_ALLTOALL;

    census->batch = (rondel_batch){.collective = divides ? RONDEL_ALLTOALL
                                                         : RONDEL_ALLGATHER,
                                   .reduction = rondel__no_reduction()};
    rondel__layout_begin(census->layout, &census->batch, item_count(census));
    for (size_t i = 0; i < item_count(census); i++)
        count_rows(census, i, divides);
    census->next = agree;
    return &census->batch;
}

const rondel_batch *rondel__census_next(rondel_census *census)
{
    return census->next ? census->next(census) : NULL;
}
