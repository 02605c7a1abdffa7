/*
 * Each rank has a few slots in its part of the segment, for frames to any peer.
 * A slot's stamp says whose the frame is, and its place in their stream. So a
 * peer that is slow to look holds up only the slots that are addressed to it.
 *
 * Every slot has a buffer, but not always the same. A receiver keeps the one it
 * has just read and hands back another, as writing to lines that are in its own
 * cache saves a trip between cores.
 */
#include "ops/p2p_backend.h"

#include "core/util/util.h"

#include <stdlib.h>

enum { SLOTS = 8, FRAME_BYTES = 32 * 1024 };

/* A full slot is its receiver's to change, and a free one its owner's. */
typedef struct stamp {
    uint64_t receiver : 16; /* its place plus one; 0 if the slot is free */
    uint64_t number : 8;
    uint64_t size : 20;
    uint64_t buffer : 20; /* its number in the node, XOR that of the slot */
} stamp;

typedef struct rack {
    _Alignas(RONDEL_LINE_BYTES) _Atomic stamp stamps[SLOTS];
    _Alignas(RONDEL_LINE_BYTES) char buffers[SLOTS][FRAME_BYTES];
} rack;

typedef struct shm_p2p {
    rondel_p2p_backend backend;
    const rondel_backend_context *ctx;
    rondel_region racks;
    int place, places;
    bool roused;       /* the peers, since a slot was last free */
    int claimed;       /* the slot that was last found free */
    int sender, found; /* the latest frame that came: a place, and its slot */
    stamp blank, arrival; /* of those two slots */
    struct {
        uint8_t sent, received;
    } counts[]; /* [places] */
} shm_p2p;

size_t rondel__shm_p2p_bytes(void)
{
    return sizeof(rack);
}

/* ---- Slots ---- */

/* Gives the number of the buffer itself. */
static stamp load(const shm_p2p *self, int place, int slot)
{
    rack *at = rondel__region_at(self->racks, place);
    stamp seen = atomic_load_explicit(&at->stamps[slot], memory_order_acquire);

    seen.buffer ^= (unsigned)(place * SLOTS + slot);
    return seen;
}

static void store(const shm_p2p *self, int place, int slot, stamp value)
{
    rack *at = rondel__region_at(self->racks, place);

    value.buffer ^= (unsigned)(place * SLOTS + slot);
    atomic_store_explicit(&at->stamps[slot], value, memory_order_release);
}

static bool is_full(stamp slot)
{
    return slot.size == FRAME_BYTES;
}

static char *buffer_of(const shm_p2p *self, stamp slot)
{
    rack *at = rondel__region_at(self->racks, (int)(slot.buffer / SLOTS));

    return at->buffers[slot.buffer % SLOTS];
}

/* Of this rank's own, starting with the last that was. It becomes `claimed`. */
static bool find_free(shm_p2p *self, stamp *slot)
{
    for (int tries = 0; tries < SLOTS; tries++) {
        *slot = load(self, self->place, self->claimed);
        if (slot->receiver == 0)
            return true;
        self->claimed = (self->claimed + 1) % SLOTS;
    }
    return false;
}

/* ---- Sending ---- */

/* A full frame is data, which its receiver is waiting for. If there is none,
 * the slots may be held by peers that are idle and will not look for a while.
 */
static void rouse_peers(shm_p2p *self)
{
    for (int slot = 0; slot < SLOTS; slot++)
        if (is_full(load(self, self->place, slot)))
            return;
    rondel__segment_notify_all(self->ctx->node);
    self->roused = true;
}

static char *shm_claim(rondel_p2p_backend *backend)
{
    shm_p2p *self = (shm_p2p *)backend;

    if (find_free(self, &self->blank)) {
        self->roused = false;
        return buffer_of(self, self->blank);
    }
    if (!self->roused)
        rouse_peers(self);
    return NULL;
}

static void shm_send(rondel_p2p_backend *backend, int peer, size_t bytes)
{
    shm_p2p *self = (shm_p2p *)backend;
    int place = rondel__backend_local_rank(self->ctx, peer);

    store(self, self->place, self->claimed,
          (stamp){(unsigned)place + 1, self->counts[place].sent++, bytes,
                  self->blank.buffer});
    rondel__segment_notify(self->ctx->node);
}

/* ---- Receiving ---- */

static bool look_at(shm_p2p *self, int place, rondel_frame *frame)
{
    const rondel_placement *placement = self->ctx->placement;

    for (self->found = 0; self->found < SLOTS; self->found++) {
        stamp seen = load(self, place, self->found);

        if (seen.receiver != self->place + 1 ||
            seen.number != self->counts[place].received)
            continue;
        self->arrival = seen;
        *frame = (rondel_frame){
            place == self->place
                ? placement->rank
                : rondel__placement_rank(placement, placement->node, place),
            buffer_of(self, seen), seen.size};
        return true;
    }
    return false;
}

/* Senders take turns. */
static bool shm_peek(rondel_p2p_backend *backend, rondel_frame *frame)
{
    shm_p2p *self = (shm_p2p *)backend;

    for (int tries = 0; tries < self->places; tries++) {
        self->sender = self->sender + 1 < self->places ? self->sender + 1 : 0;
        if (look_at(self, self->sender, frame))
            return true;
    }
    return false;
}

static void shm_consume(rondel_p2p_backend *backend)
{
    shm_p2p *self = (shm_p2p *)backend;
    stamp read = {.buffer = self->arrival.buffer};
    stamp spare;

    if (is_full(self->arrival) && find_free(self, &spare))
        store(self, self->place, self->claimed, read);
    else
        spare = read;
    store(self, self->sender, self->found, spare);
    self->counts[self->sender].received++;
    rondel__segment_notify(self->ctx->node);
}

/* ---- Life ---- */

static void shm_close(rondel_p2p_backend *backend)
{
    free(backend);
}

rondel_status rondel__shm_p2p_open(const rondel_backend_context *ctx,
                                   rondel_p2p_backend **backend)
{
    static const rondel_p2p_ops ops = {"shm",    shm_claim,   shm_send,
                                       shm_peek, shm_consume, shm_close};
    int places = ctx->segment ? ctx->placement->local_size : 1;
    shm_p2p *self =
        calloc(1, sizeof *self + (size_t)places * sizeof *self->counts);

    if (!self)
        return rondel__no_memory("sends and receives");
    self->backend = (rondel_p2p_backend){&ops, .frame_bytes = FRAME_BYTES};
    self->ctx = ctx;
    self->racks = rondel__segment_reserve(ctx->node, sizeof(rack));
    self->place = rondel__backend_local_rank(ctx, ctx->placement->rank);
    self->places = places;
    *backend = &self->backend;
    return RONDEL_OK;
}
