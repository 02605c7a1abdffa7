/*
 * Sends frames between the ranks of a node, through the shared segment.
 *
 * Each rank has a few slots for frames to any peer. A slot's header gives the
 * receiver and a sequence number, so a slow peer holds up only its own frames.
 *
 * Buffers move between slots. A receiver keeps the buffer that it has just read
 * and hands back another, because it is faster to write to cache lines that are
 * already in its own cache.
 */
#include "ops/p2p_backend.h"

#include "core/util/util.h"

#include <stdlib.h>

enum { SLOTS = 8, FRAME_BYTES = 32 * 1024 };

/* Only its receiver changes a used slot, and only its owner a free one. */
typedef struct slot_header {
    uint64_t receiver : 16; /* its local rank plus one; 0 if the slot is free */
    uint64_t number : 8;
    uint64_t size : 20;
    uint64_t buffer : 20; /* XOR the slot's number, so 0 means its own */
} slot_header;

typedef struct slot_array {
    _Alignas(RONDEL_LINE_BYTES) _Atomic slot_header headers[SLOTS];
    _Alignas(RONDEL_LINE_BYTES) char buffers[SLOTS][FRAME_BYTES];
} slot_array;

typedef struct shm_p2p {
    rondel_p2p_backend backend;
    const rondel_backend_context *ctx;
    rondel_region region;
    int local_rank, local_size;
    bool woke_peers;   /* since a slot was last free */
    int claimed;       /* the slot that was last found free */
    int sender, found; /* the latest frame's local rank and slot */
    slot_header claimed_header, found_header; /* of the two slots above */
    struct {
        uint8_t sent, received;
    } counts[]; /* [local_size] */
} shm_p2p;

size_t rondel__shm_p2p_bytes(void)
{
    return sizeof(slot_array);
}

/* ---- Slots ---- */

/* The result has the buffer's real number, counted over the whole node. */
static slot_header load(const shm_p2p *self, int local_rank, int slot)
{
    slot_array *at = rondel__region_at(self->region, local_rank);
    slot_header seen =
        atomic_load_explicit(&at->headers[slot], memory_order_acquire);

    seen.buffer ^= (unsigned)(local_rank * SLOTS + slot);
    return seen;
}

static void store(const shm_p2p *self, int local_rank, int slot,
                  slot_header value)
{
    slot_array *at = rondel__region_at(self->region, local_rank);

    value.buffer ^= (unsigned)(local_rank * SLOTS + slot);
    atomic_store_explicit(&at->headers[slot], value, memory_order_release);
}

static bool is_full_size(slot_header slot)
{
    return slot.size == FRAME_BYTES;
}

static char *buffer_of(const shm_p2p *self, slot_header slot)
{
    slot_array *at =
        rondel__region_at(self->region, (int)(slot.buffer / SLOTS));

    return at->buffers[slot.buffer % SLOTS];
}

/* Searches this rank's slots from `claimed`, and leaves that on a free one. */
static bool find_free(shm_p2p *self, slot_header *slot)
{
    for (int tries = 0; tries < SLOTS; tries++) {
        *slot = load(self, self->local_rank, self->claimed);
        if (slot->receiver == 0)
            return true;
        self->claimed = (self->claimed + 1) % SLOTS;
    }
    return false;
}

/* ---- Sending ---- */

/* Runs when no slot is free. The receiver of a full-size frame is already
 * waiting for it. If there is none, idle peers may be holding the slots. */
static void wake_idle_peers(shm_p2p *self)
{
    for (int slot = 0; slot < SLOTS; slot++)
        if (is_full_size(load(self, self->local_rank, slot)))
            return;
    rondel__segment_notify_all(self->ctx->segment);
    self->woke_peers = true;
}

static char *shm_claim(rondel_p2p_backend *backend)
{
    shm_p2p *self = (shm_p2p *)backend;

    if (find_free(self, &self->claimed_header)) {
        self->woke_peers = false;
        return buffer_of(self, self->claimed_header);
    }
    if (!self->woke_peers)
        wake_idle_peers(self);
    return NULL;
}

static void shm_send(rondel_p2p_backend *backend, int peer, size_t bytes)
{
    shm_p2p *self = (shm_p2p *)backend;
    int local_rank = rondel__backend_local_rank(self->ctx, peer);

    store(self, self->local_rank, self->claimed,
          (slot_header){(unsigned)local_rank + 1,
                        self->counts[local_rank].sent++, bytes,
                        self->claimed_header.buffer});
    rondel__segment_notify(self->ctx->segment);
}

/* ---- Receiving ---- */

static bool find_frame(shm_p2p *self, int local_rank, rondel_frame *frame)
{
    const rondel_placement *placement = self->ctx->placement;

    for (self->found = 0; self->found < SLOTS; self->found++) {
        slot_header seen = load(self, local_rank, self->found);

        if (seen.receiver != self->local_rank + 1 ||
            seen.number != self->counts[local_rank].received)
            continue;
        self->found_header = seen;
        *frame =
            (rondel_frame){local_rank == self->local_rank
                               ? placement->rank
                               : rondel__placement_rank(
                                     placement, placement->node, local_rank),
                           buffer_of(self, seen), seen.size};
        return true;
    }
    return false;
}

/* Polls the senders in turn, so that none is starved. */
static bool shm_peek(rondel_p2p_backend *backend, rondel_frame *frame)
{
    shm_p2p *self = (shm_p2p *)backend;

    for (int tries = 0; tries < self->local_size; tries++) {
        self->sender =
            self->sender + 1 < self->local_size ? self->sender + 1 : 0;
        if (find_frame(self, self->sender, frame))
            return true;
    }
    return false;
}

static void shm_consume(rondel_p2p_backend *backend)
{
    shm_p2p *self = (shm_p2p *)backend;
    slot_header read = {.buffer = self->found_header.buffer};
    slot_header spare;

    if (is_full_size(self->found_header) && find_free(self, &spare))
        store(self, self->local_rank, self->claimed, read);
    else
        spare = read;
    store(self, self->sender, self->found, spare);
    self->counts[self->sender].received++;
    rondel__segment_notify(self->ctx->segment);
}

/* ---- Opening ---- */

rondel_status rondel__shm_p2p_open(const rondel_backend_context *ctx,
                                   rondel_p2p_backend **backend)
{
    static const rondel_p2p_ops ops = {"shm",    shm_claim,   shm_send,
                                       shm_peek, shm_consume, .close = free};
    int local_size = ctx->node_shares_segment ? ctx->placement->local_size : 1;
    shm_p2p *self =
        calloc(1, sizeof *self + (size_t)local_size * sizeof *self->counts);

    if (!self)
        return rondel__no_memory("sends and receives");
    self->backend = (rondel_p2p_backend){&ops, .frame_bytes = FRAME_BYTES};
    self->ctx = ctx;
    self->region = rondel__segment_reserve(ctx->segment, sizeof(slot_array));
    self->local_rank = rondel__backend_local_rank(ctx, ctx->placement->rank);
    self->local_size = local_size;
    *backend = &self->backend;
    return RONDEL_OK;
}
