/*
 * The collectives that have flows, and broadcast, on shared tensors. Each rank
 * reads the peers' inputs, so its own outputs may be in any memory. This takes
 * the whole of a batch, or none of it.
 */
#include "ops/shm/zero_copy_state.h"

static rondel_flow flow_of(const rondel_zero_copy *self, int from, int to)
{
    const rondel_batch *batch = self->batch;

    if (batch->collective != RONDEL_BROADCAST)
        return rondel__batch_flow(batch, self->rank, from, to);
    return from == batch->root ? rondel__batch_whole(batch) : (rondel_flow){0};
}

/* The index of a flow's first place. A rank that does not divide its inputs
 * sends everyone the same. */
static size_t first_place(const rondel_zero_copy *self, int to)
{
    return self->batch->shares
               ? (size_t)to * (RONDEL_BATCH_SPANS / (size_t)self->size)
               : 0;
}

static bool locate_flow(const rondel_zero_copy *self, rondel_flow flow,
                        rondel_place *places)
{
    for (size_t i = 0; i < flow.span_count; i++) {
        places[i].input = rondel__heap_offset(
            self->offers.file, flow.spans[i].input,
            rondel__zero_copy_bytes(self->batch, flow.spans[i].count));
        if (places[i].input == RONDEL_NOT_SHARED)
            return false;
    }
    return true;
}

static bool locate(const rondel_zero_copy *self, rondel_place *places)
{
    for (int to = 0; to < self->size; to++) {
        rondel_flow flow = flow_of(self, self->rank, to);

        if (!locate_flow(self, flow, &places[first_place(self, to)]))
            return false;
        if (flow.span_count > 0 && !self->batch->shares)
            break;
    }
    return true;
}

static void begin(rondel_zero_copy *self)
{
    self->count = self->batch->count;
    self->pull.flows = 0;
    self->pull.span = 0;
    self->pull.offset = 0;
}

typedef void piece_puller(rondel_zero_copy *self, int from,
                          const rondel_span *span, size_t count);

static char *output_at(const rondel_zero_copy *self, const rondel_span *span)
{
    return (char *)span->output + self->pull.offset * self->kernel.tensor_bytes;
}

static void reduce_piece(rondel_zero_copy *self, int from,
                         const rondel_span *span, size_t count)
{
    rondel__zero_copy_find_sources(self,
                                   first_place(self, from) + self->pull.span,
                                   self->pull.offset, count);
    if (self->status == RONDEL_OK)
        rondel__kernel_reduce(&self->kernel, output_at(self, span), NULL,
                              self->sources, count);
}

static void copy_piece(rondel_zero_copy *self, int from,
                       const rondel_span *span, size_t count)
{
    size_t place = first_place(self, self->rank) + self->pull.span;
    const char *input = rondel__zero_copy_address(
        self, from, self->peers[from].places[place].input, self->pull.offset,
        count);

    if (input)
        rondel__kernel_unpack(&self->kernel, output_at(self, span), input,
                              count);
}

static bool pull_flow(rondel_zero_copy *self, int from, piece_puller *pull)
{
    rondel_flow flow = flow_of(self, from, self->rank);
    size_t room = RONDEL_ZERO_COPY_CHUNK_BYTES / self->kernel.tensor_bytes;

    while (room > 0 && self->pull.span < flow.span_count) {
        const rondel_span *span = &flow.spans[self->pull.span];
        size_t count = rondel__min(room, span->count - self->pull.offset);

        if (span->output)
            pull(self, from, span, count);
        room -= count;
        self->pull.offset += count;
        if (self->pull.offset == span->count) {
            self->pull.span++;
            self->pull.offset = 0;
        }
    }
    return self->pull.span < flow.span_count;
}

/* Each rank starts with the next one, so that they read from different cores.
 */
static bool work(rondel_zero_copy *self)
{
    if (self->batch->collective == RONDEL_REDUCE_SCATTER)
        return pull_flow(self, self->rank, reduce_piece);
    if (pull_flow(self, (self->rank + 1 + self->pull.flows) % self->size,
                  copy_piece))
        return true;
    self->pull.span = 0;
    return ++self->pull.flows < self->size;
}

const rondel_zero_copy_algorithm rondel__zero_copy_pull = {locate, begin, work};
