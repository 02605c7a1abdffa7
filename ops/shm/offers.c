#include "ops/shm/offers.h"

#include "core/util/clock.h"
#include "core/util/dtype.h"

/* A peer that takes longer over one piece of work has probably been stopped. */
#define WRITER_TIMEOUT_NS (250 * RONDEL_MS)

/* One rank's part. Each field is alone in its cache line, except that the first
 * places arrive with the offer. */
typedef struct part {
    /* Twice the batch's number, plus 1 if the rank has offered it. */
    _Alignas(RONDEL_LINE_BYTES) _Atomic uint64_t offer;
    rondel_place places[RONDEL_BATCH_SPANS];
    _Alignas(
        RONDEL_LINE_BYTES) _Atomic uint64_t finished; /* a batch's number */
    _Alignas(RONDEL_LINE_BYTES) atomic_bool writing;

    /* All ranks write these two, in rank 0's part. */
    _Alignas(RONDEL_LINE_BYTES) atomic_bool withdrawn;
    _Alignas(RONDEL_LINE_BYTES) _Atomic uint64_t tickets;
} part;

static part *part_of(const rondel_offers *self, int rank)
{
    return rondel__region_at(self->parts, rank);
}

size_t rondel__offers_bytes(void)
{
    return sizeof(part);
}

void rondel__offers_init(rondel_offers *self, const rondel_backend_context *ctx,
                         rondel_region parts)
{
    int size = ctx->placement->size;
    bool possible = ctx->heap && size > 1 && size <= RONDEL_BATCH_SPANS;

    *self =
        (rondel_offers){.ctx = ctx,
                        .file = possible ? rondel__heap_file(ctx->heap) : NULL,
                        .parts = parts,
                        .rank = ctx->placement->rank,
                        .size = size};
}

rondel_place *rondel__offers_places(const rondel_offers *self, int rank)
{
    return part_of(self, rank)->places;
}

void rondel__offers_skip(rondel_offers *self)
{
    self->number++;
    self->next_peer = 0;
}

static void publish(rondel_offers *self, bool offered)
{
    rondel__offers_skip(self);
    atomic_store_explicit(&part_of(self, self->rank)->offer,
                          2 * self->number + offered, memory_order_release);
    rondel__segment_notify(self->ctx->segment);
}

void rondel__offers_make(rondel_offers *self)
{
    publish(self, true);
}

void rondel__offers_decline(rondel_offers *self)
{
    publish(self, false);
}

/* A peer can be at a later batch only if some rank has declined this one. */
rondel_answer rondel__offers_answer(rondel_offers *self)
{
    for (; self->next_peer < self->size; self->next_peer++) {
        uint64_t offer;

        if (self->next_peer == self->rank)
            continue;
        offer = atomic_load_explicit(&part_of(self, self->next_peer)->offer,
                                     memory_order_acquire);
        if (offer < 2 * self->number)
            return RONDEL_ANSWER_PENDING;
        if (offer != 2 * self->number + 1)
            return RONDEL_SOME_DECLINED;
    }
    return RONDEL_ALL_OFFERED;
}

char *rondel__offers_address(const rondel_offers *self, int rank,
                             uint64_t offset, size_t bytes,
                             rondel_status *status)
{
    const rondel_backend_context *ctx = self->ctx;
    int local_rank =
        rondel__placement_local(ctx->world, ctx->placement->world_rank[rank]);
    const rondel_heap_view *view = &self->file->views[local_rank];

    if (offset + bytes > view->mapped_bytes) {
        rondel_status mapped =
            rondel__heap_file_map(self->file, local_rank, offset + bytes);

        if (mapped != RONDEL_OK) {
            *status = mapped;
            return NULL;
        }
    }
    return view->base + offset;
}

uint64_t rondel__offers_take_ticket(const rondel_offers *self)
{
    return atomic_fetch_add_explicit(&part_of(self, 0)->tickets, 1,
                                     memory_order_relaxed);
}

/* A writer sets `writing` and then reads `withdrawn`. A rank that withdraws
 * does the reverse. So one of them sees the other. */
bool rondel__offers_enter(rondel_offers *self, bool writes)
{
    if (writes)
        atomic_store(&part_of(self, self->rank)->writing, true);
    return !atomic_load(&part_of(self, 0)->withdrawn) ||
           rondel__offers_leave(self);
}

/* The exchange keeps the reads of the work before the check. */
bool rondel__offers_leave(rondel_offers *self)
{
    atomic_exchange(&part_of(self, self->rank)->writing, false);
    return !atomic_load(&part_of(self, 0)->withdrawn);
}

void rondel__offers_finish(rondel_offers *self)
{
    atomic_store_explicit(&part_of(self, self->rank)->finished, self->number,
                          memory_order_release);
    self->next_peer = 0;
    rondel__segment_notify(self->ctx->segment);
}

bool rondel__offers_all_finished(rondel_offers *self)
{
    for (; self->next_peer < self->size; self->next_peer++)
        if (self->next_peer != self->rank &&
            atomic_load_explicit(&part_of(self, self->next_peer)->finished,
                                 memory_order_acquire) < self->number)
            return false;
    return true;
}

static bool await_writers(const rondel_offers *self)
{
    uint64_t deadline_ns = rondel__deadline_in(WRITER_TIMEOUT_NS);

    for (int peer = 0; peer < self->size; peer++)
        while (peer != self->rank && part_of(self, peer)->writing) {
            if (rondel_clock_ns() >= deadline_ns)
                return false;
            rondel__sleep(50 * RONDEL_US);
        }
    return true;
}

/* A stopped peer may resume at any time, and then finishes its piece. */
static void unshare_outputs(const rondel_offers *self,
                            const rondel_batch *batch)
{
    size_t element_bytes = rondel__dtype_bytes(batch->reduction.dtype);

    for (size_t i = 0; i < batch->span_count; i++)
        rondel__heap_unshare(self->ctx->heap, batch->spans[i].output,
                             batch->spans[i].count * element_bytes);
}

/* While a peer writes, it has not finished, so `latest` is still in flight. */
void rondel__offers_withdraw(rondel_offers *self, const rondel_batch *latest)
{
    if (!self->file || self->withdrawn)
        return;
    self->withdrawn = true;
    atomic_store(&part_of(self, 0)->withdrawn, true);
    if (latest && !await_writers(self))
        unshare_outputs(self, latest);
}
