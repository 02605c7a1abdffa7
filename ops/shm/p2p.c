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

typedef struct shm_conduit {
    rondel_conduit conduit;
    const rondel_site *site;
    rondel_region racks;
    int place, places;
    bool roused;       /* the peers, since a slot was last free */
    int claimed;       /* the slot that was last found free */
    int sender, found; /* the latest frame that came: a place, and its slot */
    stamp blank, arrival; /* of those two slots */
    struct {
        uint8_t sent, received;
    } counts[]; /* [places] */
} shm_conduit;

size_t rondel__shm_conduit_bytes(void)
{
    return sizeof(rack);
}

/* ---- Slots ---- */

/* Gives the number of the buffer itself. */
static stamp load(const shm_conduit *self, int place, int slot)
{
    rack *at = rondel__region_at(self->racks, place);
    stamp seen = atomic_load_explicit(&at->stamps[slot], memory_order_acquire);

    seen.buffer ^= (unsigned)(place * SLOTS + slot);
    return seen;
}

static void store(const shm_conduit *self, int place, int slot, stamp value)
{
    rack *at = rondel__region_at(self->racks, place);

    value.buffer ^= (unsigned)(place * SLOTS + slot);
    atomic_store_explicit(&at->stamps[slot], value, memory_order_release);
}

static bool is_full(stamp slot)
{
    return slot.size == FRAME_BYTES;
}

static char *buffer_of(const shm_conduit *self, stamp slot)
{
    rack *at = rondel__region_at(self->racks, (int)(slot.buffer / SLOTS));

    return at->buffers[slot.buffer % SLOTS];
}

/* Of this rank's own, starting with the last that was. It becomes `claimed`. */
static bool find_free(shm_conduit *self, stamp *slot)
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
static void rouse_peers(shm_conduit *self)
{
    for (int slot = 0; slot < SLOTS; slot++)
        if (is_full(load(self, self->place, slot)))
            return;
    rondel__segment_notify_all(self->site->node);
    self->roused = true;
}

static char *shm_claim(rondel_conduit *conduit)
{
    shm_conduit *self = (shm_conduit *)conduit;

    if (find_free(self, &self->blank)) {
        self->roused = false;
        return buffer_of(self, self->blank);
    }
    if (!self->roused)
        rouse_peers(self);
    return NULL;
}

static void shm_send(rondel_conduit *conduit, int peer, size_t bytes)
{
    shm_conduit *self = (shm_conduit *)conduit;
    int place = rondel__site_neighbour(self->site, peer);

    store(self, self->place, self->claimed,
          (stamp){(unsigned)place + 1, self->counts[place].sent++, bytes,
                  self->blank.buffer});
    rondel__segment_notify(self->site->node);
}

/* ---- Receiving ---- */

static bool look_at(shm_conduit *self, int place, rondel_frame *frame)
{
    const rondel_placement *placement = self->site->placement;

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
static bool shm_peek(rondel_conduit *conduit, rondel_frame *frame)
{
    shm_conduit *self = (shm_conduit *)conduit;

    for (int tries = 0; tries < self->places; tries++) {
        self->sender = self->sender + 1 < self->places ? self->sender + 1 : 0;
        if (look_at(self, self->sender, frame))
            return true;
    }
    return false;
}

static void shm_consume(rondel_conduit *conduit)
{
    shm_conduit *self = (shm_conduit *)conduit;
    stamp read = {.buffer = self->arrival.buffer};
    stamp spare;

    if (is_full(self->arrival) && find_free(self, &spare))
        store(self, self->place, self->claimed, read);
    else
        spare = read;
    store(self, self->sender, self->found, spare);
    self->counts[self->sender].received++;
    rondel__segment_notify(self->site->node);
}

/* ---- Life ---- */

static void shm_close(rondel_conduit *conduit)
{
    free(conduit);
}

rondel_status rondel__shm_conduit_open(const rondel_site *site,
                                       rondel_conduit **conduit)
{
    static const rondel_conduit_ops ops = {"shm",    shm_claim,   shm_send,
                                           shm_peek, shm_consume, shm_close};
    int places = site->segment ? site->placement->local_size : 1;
    shm_conduit *self =
        calloc(1, sizeof *self + (size_t)places * sizeof *self->counts);

    if (!self)
        return rondel__no_memory("sends and receives");
    self->conduit = (rondel_conduit){&ops, .frame_bytes = FRAME_BYTES};
    self->site = site;
    self->racks = rondel__segment_reserve(site->node, sizeof(rack));
    self->place = rondel__site_neighbour(site, site->placement->rank);
    self->places = places;
    *conduit = &self->conduit;
    return RONDEL_OK;
}
