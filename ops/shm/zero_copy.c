#include "ops/shm/zero_copy.h"

#include "core/util/dtype.h"
#include "ops/shm/oneshot.h"

#include <stdlib.h>
#include <string.h>

/* The most that one poll takes from a tensor. */
#define CHUNK_BYTES (512 * RONDEL_KIB)

/* A result that goes to many outputs is copied while it is in the cache. */
#define BLOCK_BYTES (16 * RONDEL_KIB)

typedef enum phase { OFFERED, WORKING, FINISHED } phase;

/* A position in a list of spans. */
typedef struct position {
    size_t span;
    uint64_t offset;
} position;

typedef struct peer_state {
    const rondel_place *places;
    rondel_place eager_place;
} peer_state;

struct rondel_zero_copy {
    rondel_offers offers;
    int rank, size;
    bool has_eager_places;
    uint64_t first_ticket; /* of the running batch */

    /* These describe the latest batch that was offered. */
    const rondel_batch *batch;
    const rondel_kernel *kernel;
    phase phase;
    rondel_status status;
    uint64_t count; /* elements that all ranks share */
    position at;    /* in `shared`, or in the flow that is being pulled */

    /* A push uses these. */
    size_t chunk_count; /* elements in a full chunk */
    uint64_t chunks, next_chunk;
    uint64_t passed; /* elements before `at` */
    rondel_batch rest;

    int pulled; /* how many ranks' flows are done */

    const void **sources;                /* [size] */
    char **targets;                      /* [size] */
    uint16_t shared[RONDEL_BATCH_SPANS]; /* the spans that all ranks share */
    rondel_span rest_spans[RONDEL_BATCH_SPANS];
    peer_state peers[]; /* [size] */
};

rondel_zero_copy *rondel__zero_copy_create(const rondel_backend_context *ctx,
                                           rondel_region offers)
{
    size_t size = (size_t)ctx->placement->size;
    rondel_zero_copy *self = calloc(
        1, sizeof *self + size * (sizeof(peer_state) + 2 * sizeof(void *)));

    if (!self)
        return NULL;
    rondel__offers_init(&self->offers, ctx, offers);
    self->rank = ctx->placement->rank;
    self->size = (int)size;
    self->sources = (const void **)&self->peers[size];
    self->targets = (char **)&self->sources[size];
    return self;
}

static bool pushes(const rondel_batch *batch)
{
    return batch->collective == RONDEL_ALLREDUCE ||
           batch->collective == RONDEL_REDUCE;
}

static bool gets_result(const rondel_batch *batch, int rank)
{
    return batch->collective == RONDEL_ALLREDUCE || rank == batch->root;
}

static uint64_t bytes_of(const rondel_batch *batch, uint64_t count)
{
    return count * rondel__dtype_bytes(batch->reduction.dtype);
}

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

/* ---- Offering ---- */

/* All ranks get the same answer. Compression rounds each contribution, so that
 * needs a copy anyway. */
static bool is_eligible(const rondel_zero_copy *self, const rondel_batch *batch)
{
    uint64_t count =
        batch->shares || batch->slices ? batch->longest : batch->count;

    return self->offers.file &&
           batch->reduction.compression == RONDEL_COMPRESS_NONE &&
           (pushes(batch) || bytes_of(batch, count) > RONDEL_ONESHOT_BYTES);
}

static bool has_shared_memory(const rondel_zero_copy *self)
{
    return rondel__heap_file_own(self->offers.file)->mapped_bytes > 0;
}

/* If the span cannot be pushed, its input is not shared. */
static rondel_place place_to_push(const rondel_zero_copy *self,
                                  const rondel_batch *batch,
                                  const rondel_span *span)
{
    const rondel_heap_file *file = self->offers.file;
    size_t bytes = bytes_of(batch, span->count);
    rondel_place place = {rondel__heap_offset(file, span->input, bytes),
                          rondel__heap_offset(file, span->output, bytes)};

    if (place.output == RONDEL_NOT_SHARED && gets_result(batch, self->rank))
        place.input = RONDEL_NOT_SHARED;
    return place;
}

static bool locate_to_push(const rondel_zero_copy *self, rondel_place *places)
{
    const rondel_batch *batch = self->batch;
    bool any = false;

    for (size_t i = 0; i < batch->span_count; i++) {
        places[i] = place_to_push(self, batch, &batch->spans[i]);
        any |= places[i].input != RONDEL_NOT_SHARED;
    }
    return any;
}

static bool locate_flow(const rondel_zero_copy *self, rondel_flow flow,
                        rondel_place *places)
{
    for (size_t i = 0; i < flow.span_count; i++) {
        places[i].input =
            rondel__heap_offset(self->offers.file, flow.spans[i].input,
                                bytes_of(self->batch, flow.spans[i].count));
        if (places[i].input == RONDEL_NOT_SHARED)
            return false;
    }
    return true;
}

static bool locate_to_pull(const rondel_zero_copy *self, rondel_place *places)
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

bool rondel__zero_copy_offer_eagerly(rondel_zero_copy *self,
                                     const rondel_batch *batch,
                                     rondel_place *place)
{
    if (!pushes(batch) || !is_eligible(self, batch) || !has_shared_memory(self))
        return false;
    self->batch = batch;
    *place = place_to_push(self, batch, batch->spans);
    return place->input != RONDEL_NOT_SHARED;
}

void rondel__zero_copy_accept_eager(rondel_zero_copy *self,
                                    const void *const *places)
{
    for (int rank = 0; rank < self->size; rank++) {
        peer_state *peer = &self->peers[rank];

        memcpy(&peer->eager_place, places[rank], sizeof peer->eager_place);
        peer->places = &peer->eager_place;
    }
    self->has_eager_places = true;
}

/* ---- Reducing ---- */

static char *address_of(rondel_zero_copy *self, int rank, uint64_t offset,
                        uint64_t start, size_t count)
{
    size_t element_bytes = self->kernel->tensor_bytes;

    return rondel__offers_address(&self->offers, rank,
                                  offset + start * element_bytes,
                                  count * element_bytes, &self->status);
}

static void find_sources(rondel_zero_copy *self, size_t place, uint64_t start,
                         size_t count)
{
    for (int rank = 0; rank < self->size; rank++)
        self->sources[rank] = address_of(
            self, rank, self->peers[rank].places[place].input, start, count);
}

/* This rank's own output comes first, if it has one. */
static int find_targets(rondel_zero_copy *self, size_t place, uint64_t start,
                        size_t count)
{
    int targets = 0;

    for (int i = 0, rank = self->rank; i < self->size; i++) {
        if (gets_result(self->batch, rank))
            self->targets[targets++] =
                address_of(self, rank, self->peers[rank].places[place].output,
                           start, count);
        rank = rank + 1 < self->size ? rank + 1 : 0;
    }
    return targets;
}

static void reduce_to_targets(rondel_zero_copy *self, int targets, size_t count)
{
    const rondel_kernel *kernel = self->kernel;
    char *const *to = self->targets;

    if (targets == 1)
        rondel__kernel_reduce(kernel, to[0], NULL, self->sources, count);
    else
        rondel__kernel_reduce(kernel, to[1], to[0], self->sources, count);
    for (int i = 2; i < targets; i++)
        rondel__kernel_unpack(kernel, to[i], to[0], count);
}

/* ---- Pushing ---- */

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

static void begin_push(rondel_zero_copy *self)
{
    size_t element_bytes = self->kernel->tensor_bytes;
    uint64_t share;

    split_batch(self);
    share = rondel__divide_up(rondel__max(self->count, 1) * element_bytes,
                              (uint64_t)self->size);
    self->chunk_count =
        rondel__min(rondel__round_up(share, RONDEL_LINE_BYTES), CHUNK_BYTES) /
        element_bytes;
    self->chunks = rondel__divide_up(self->count, self->chunk_count);
    self->next_chunk = (uint64_t)self->rank;
    self->passed = 0;
}

static const rondel_span *shared_span(const rondel_zero_copy *self)
{
    return &self->batch->spans[self->shared[self->at.span]];
}

/* Push up to `most` elements from `start` on, and return how many that was. */
static size_t push_piece(rondel_zero_copy *self, uint64_t start, size_t most)
{
    size_t count, place;
    int targets;

    while (start - self->passed >= shared_span(self)->count) {
        self->passed += shared_span(self)->count;
        self->at.span++;
    }
    start -= self->passed;
    place = self->shared[self->at.span];
    count = rondel__min(most, shared_span(self)->count - start);
    if (self->size > 2)
        count = rondel__min(count, BLOCK_BYTES / self->kernel->tensor_bytes);
    find_sources(self, place, start, count);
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
    if (self->chunks <= (uint64_t)self->size)
        return false;
    self->next_chunk = rondel__offers_take_ticket(&self->offers) -
                       self->first_ticket + (uint64_t)self->size;
    if (self->next_chunk < self->chunks)
        return true;
    self->first_ticket += self->chunks;
    return false;
}

/* This function and the two that pull return whether there is more to do. */
static bool push(rondel_zero_copy *self)
{
    uint64_t start = self->next_chunk * self->chunk_count;
    uint64_t end = rondel__min(start + self->chunk_count, self->count);

    while (start < end && self->status == RONDEL_OK)
        start += push_piece(self, start, end - start);
    return take_next_chunk(self);
}

/* ---- Pulling ---- */

typedef void piece_puller(rondel_zero_copy *self, int from,
                          const rondel_span *span, size_t count);

static char *output_at(const rondel_zero_copy *self, const rondel_span *span)
{
    return (char *)span->output + self->at.offset * self->kernel->tensor_bytes;
}

static void reduce_piece(rondel_zero_copy *self, int from,
                         const rondel_span *span, size_t count)
{
    find_sources(self, first_place(self, from) + self->at.span, self->at.offset,
                 count);
    if (self->status == RONDEL_OK)
        rondel__kernel_reduce(self->kernel, output_at(self, span), NULL,
                              self->sources, count);
}

static void copy_piece(rondel_zero_copy *self, int from,
                       const rondel_span *span, size_t count)
{
    size_t place = first_place(self, self->rank) + self->at.span;
    const char *input =
        address_of(self, from, self->peers[from].places[place].input,
                   self->at.offset, count);

    if (input)
        rondel__kernel_unpack(self->kernel, output_at(self, span), input,
                              count);
}

static bool pull_flow(rondel_zero_copy *self, int from, piece_puller *pull)
{
    rondel_flow flow = flow_of(self, from, self->rank);
    size_t room = CHUNK_BYTES / self->kernel->tensor_bytes;

    while (room > 0 && self->at.span < flow.span_count) {
        const rondel_span *span = &flow.spans[self->at.span];
        size_t count = rondel__min(room, span->count - self->at.offset);

        if (span->output)
            pull(self, from, span, count);
        room -= count;
        self->at.offset += count;
        if (self->at.offset == span->count)
            self->at = (position){self->at.span + 1, 0};
    }
    return self->at.span < flow.span_count;
}

/* Each rank starts with the next one, so that they read from different cores.
 */
static bool pull(rondel_zero_copy *self)
{
    if (self->batch->collective == RONDEL_REDUCE_SCATTER)
        return pull_flow(self, self->rank, reduce_piece);
    if (pull_flow(self, (self->rank + 1 + self->pulled) % self->size,
                  copy_piece))
        return true;
    self->at = (position){0};
    return ++self->pulled < self->size;
}

/* ---- Running a batch ---- */

static void begin_work(rondel_zero_copy *self)
{
    self->phase = WORKING;
    self->at = (position){0};
    self->pulled = 0;
    if (pushes(self->batch))
        begin_push(self);
    else
        self->count = self->batch->count;
}

static bool offer(rondel_zero_copy *self)
{
    rondel_place *own = rondel__offers_places(&self->offers, self->rank);

    if (!has_shared_memory(self) ||
        !(pushes(self->batch) ? locate_to_push : locate_to_pull)(self, own)) {
        rondel__offers_decline(&self->offers);
        return false;
    }
    rondel__offers_make(&self->offers);
    for (int rank = 0; rank < self->size; rank++)
        self->peers[rank].places = rondel__offers_places(&self->offers, rank);
    self->phase = OFFERED;
    return true;
}

bool rondel__zero_copy_start(rondel_zero_copy *self, const rondel_batch *batch,
                             const rondel_kernel *kernel)
{
    if (!is_eligible(self, batch))
        return false;
    self->batch = batch;
    self->kernel = kernel;
    self->count = self->rest.count = 0;
    if (!self->has_eager_places)
        return offer(self);
    self->has_eager_places = false;
    rondel__offers_skip(&self->offers);
    begin_work(self);
    return true;
}

static rondel_progress work(rondel_zero_copy *self)
{
    bool writes = pushes(self->batch), more;

    if (!rondel__offers_enter(&self->offers, writes))
        return RONDEL_BLOCKED;
    more = writes ? push(self) : pull(self);
    if (!rondel__offers_leave(&self->offers))
        return RONDEL_BLOCKED;
    if (self->status != RONDEL_OK)
        return RONDEL_BROKEN;
    if (!more) {
        rondel__offers_finish(&self->offers);
        self->phase = FINISHED;
    }
    return RONDEL_MOVED;
}

/* If another group has failed and unshared the heap meanwhile, the peers'
 * writes may have missed this rank's outputs. */
static rondel_progress end(rondel_zero_copy *self, const rondel_batch **rest)
{
    if (pushes(self->batch) && self->offers.file->detached) {
        self->status =
            rondel__fail(RONDEL_ERR_TIMEOUT,
                         "a peer stopped while it wrote to shared tensors");
        return RONDEL_BROKEN;
    }
    *rest = self->rest.count > 0 ? &self->rest : NULL;
    return RONDEL_DONE;
}

static rondel_progress step(rondel_zero_copy *self, const rondel_batch **rest)
{
    if (self->phase == OFFERED) {
        rondel_answer answer = rondel__offers_answer(&self->offers);

        if (answer == RONDEL_ANSWER_PENDING)
            return RONDEL_BLOCKED;
        *rest = self->batch;
        if (answer == RONDEL_SOME_DECLINED)
            return RONDEL_DONE;
        begin_work(self);
    }
    if (self->phase == WORKING)
        return work(self);
    return rondel__offers_all_finished(&self->offers) ? end(self, rest)
                                                      : RONDEL_BLOCKED;
}

rondel_progress rondel__zero_copy_poll(rondel_zero_copy *self,
                                       const rondel_batch **rest,
                                       rondel_status *status)
{
    rondel_progress progress = step(self, rest);

    *status = self->status;
    return progress;
}

uint64_t rondel__zero_copy_count(const rondel_zero_copy *self)
{
    return self->count;
}

void rondel__zero_copy_withdraw(rondel_zero_copy *self)
{
    rondel__offers_withdraw(&self->offers, self->batch);
}
