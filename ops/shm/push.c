/*
 * Allreduce and reduce of shared tensors. The ranks divide the batch, and each
 * reads its chunks from all inputs and writes them to all outputs. So a byte
 * crosses between cores once. Spans that some rank keeps in ordinary memory are
 * left over for allreduce.c.
 */
#include "ops/shm/zero_copy_state.h"

/* A result that goes to many outputs is copied while it is in the cache. */
#define BLOCK_BYTES (16 * RONDEL_KIB)

static bool gets_result(const rondel_batch *batch, int rank)
{
    return batch->collective == RONDEL_ALLREDUCE || rank == batch->root;
}

/* A span that cannot be pushed counts as having no shared input. */
static bool locate(const rondel_zero_copy *self, rondel_place *places)
{
    const rondel_heap_file *file = self->offers.file;
    const rondel_batch *batch = self->batch;
    bool needs_output = gets_result(batch, self->rank), any = false;

    for (size_t i = 0; i < batch->span_count; i++) {
        const rondel_span *span = &batch->spans[i];
        size_t bytes = rondel__zero_copy_bytes(batch, span->count);
        rondel_place place = {rondel__heap_offset(file, span->input, bytes),
                              rondel__heap_offset(file, span->output, bytes)};

        if (needs_output && place.output == RONDEL_NOT_SHARED)
            place.input = RONDEL_NOT_SHARED;
        any |= place.input != RONDEL_NOT_SHARED;
        places[i] = place;
    }
    return any;
}

static bool all_share(const rondel_zero_copy *self, size_t span)
{
    for (int rank = 0; rank < self->size; rank++)
        if (self->peers[rank].places[span].input == RONDEL_NOT_SHARED)
            return false;
    return true;
}

static void split_batch(rondel_zero_copy *self)
{
    const rondel_batch *batch = self->batch;
    size_t shared = 0, others = 0;

    for (size_t i = 0; i < batch->span_count; i++) {
        if (all_share(self, i)) {
            self->shared[shared++] = (uint16_t)i;
            self->count += batch->spans[i].count;
        } else {
            self->rest_spans[others++] = batch->spans[i];
        }
    }
    if (others == 0)
        return;
    self->rest = *batch;
    self->rest.spans = self->rest_spans;
    self->rest.span_count = others;
    self->rest.count = batch->count - self->count;
}

static void begin(rondel_zero_copy *self)
{
    size_t element_bytes = self->kernel.tensor_bytes;
    uint64_t share;

    split_batch(self);
    share = rondel__divide_up(rondel__max(self->count, 1) * element_bytes,
                              (uint64_t)self->size);
    self->push.chunk_count =
        rondel__min(rondel__round_up(share, RONDEL_LINE_BYTES),
                    RONDEL_ZERO_COPY_CHUNK_BYTES) /
        element_bytes;
    self->push.chunks = rondel__divide_up(self->count, self->push.chunk_count);
    self->push.next_chunk = (uint64_t)self->rank;
    self->push.span = 0;
    self->push.passed = 0;
}

/* This rank's own output comes first, if it has one. */
static int find_targets(rondel_zero_copy *self, size_t place, uint64_t start,
                        size_t count)
{
    int targets = 0;

    for (int i = 0, rank = self->rank; i < self->size; i++) {
        if (gets_result(self->batch, rank))
            self->targets[targets++] = rondel__zero_copy_address(
                self, rank, self->peers[rank].places[place].output, start,
                count);
        rank = rank + 1 < self->size ? rank + 1 : 0;
    }
    return targets;
}

static void reduce_to_targets(rondel_zero_copy *self, int targets, size_t count)
{
    const rondel_kernel *kernel = &self->kernel;
    char *const *to = self->targets;

    if (targets == 1)
        rondel__kernel_reduce(kernel, to[0], NULL, self->sources, count);
    else
        rondel__kernel_reduce(kernel, to[1], to[0], self->sources, count);
    for (int i = 2; i < targets; i++)
        rondel__kernel_unpack(kernel, to[i], to[0], count);
}

static const rondel_span *shared_span(const rondel_zero_copy *self)
{
    return &self->batch->spans[self->shared[self->push.span]];
}

/* Push up to `most` elements from `start` on, and return how many that was. */
static size_t push_piece(rondel_zero_copy *self, uint64_t start, size_t most)
{
    size_t count, place;
    int targets;

    while (start - self->push.passed >= shared_span(self)->count) {
        self->push.passed += shared_span(self)->count;
        self->push.span++;
    }
    start -= self->push.passed;
    place = self->shared[self->push.span];
    count = rondel__min(most, shared_span(self)->count - start);
    if (self->size > 2)
        count = rondel__min(count, BLOCK_BYTES / self->kernel.tensor_bytes);
    rondel__zero_copy_find_sources(self, place, start, count);
    targets = find_targets(self, place, start, count);
    if (self->status == RONDEL_OK)
        reduce_to_targets(self, targets, count);
    return count;
}

/* Each rank's first chunk is fixed. The others go to whoever asks first, so a
 * rank that shares its core with other work does fewer. Every rank stops at its
 * first ticket that is too high, so a batch uses as many as it has chunks. */
static bool take_next_chunk(rondel_zero_copy *self)
{
    if (self->push.chunks <= (uint64_t)self->size)
        return false;
    self->push.next_chunk = rondel__offers_take_ticket(&self->offers) -
                            self->first_ticket + (uint64_t)self->size;
    if (self->push.next_chunk < self->push.chunks)
        return true;
    self->first_ticket += self->push.chunks;
    return false;
}

static bool work(rondel_zero_copy *self)
{
    uint64_t start = self->push.next_chunk * self->push.chunk_count;
    uint64_t end = rondel__min(start + self->push.chunk_count, self->count);

    while (start < end && self->status == RONDEL_OK)
        start += push_piece(self, start, end - start);
    return take_next_chunk(self);
}

const rondel_zero_copy_algorithm rondel__zero_copy_push = {locate, begin, work};
