/*
 * Each rank lends a few buffers in its part of the segment to all its peers. A
 * buffer's stamp says whose it is, and its place in their stream. So a peer
 * that is slow to look holds up only the buffers that are addressed to it.
 */
#include "ops/conduit.h"

#include "core/util.h"

#include <stdlib.h>

enum { BUFFERS = 8, FRAME_BYTES = 32 * 1024 };

/* From the low bits up: the size in 24, the frame's number in 16, and the
 * receiver's place plus one in 24. The receiver frees a buffer with 0. */
typedef uint64_t stamp;

typedef struct rack {
    _Alignas(RONDEL_LINE_BYTES) _Atomic stamp stamps[BUFFERS];
    _Alignas(RONDEL_LINE_BYTES) char buffers[BUFFERS][FRAME_BYTES];
} rack;

typedef struct shm_conduit {
    rondel_conduit conduit;
    const rondel_site *site;
    rondel_region racks;
    int place, places;
    bool roused;       /* the peers, since a buffer was last free */
    int claimed;       /* a buffer of this rank's */
    int sender, found; /* the latest frame that came: a place, and its buffer */
    struct {
        uint16_t sent, received;
    } counts[]; /* [places] */
} shm_conduit;

size_t rondel__shm_conduit_bytes(void)
{
    return sizeof(rack);
}

static size_t size_in(stamp seen)
{
    return seen & 0xffffff;
}

static uint64_t address(int place, uint16_t number)
{
    return (uint64_t)(place + 1) << 16 | number;
}

/* A long frame is data, which its receiver is waiting for. If all are short,
 * they may be held by peers that are idle and will not look for a while. */
static char *shm_claim(rondel_conduit *conduit)
{
    shm_conduit *self = (shm_conduit *)conduit;
    rack *mine = rondel__region_at(self->racks, self->place);
    bool streaming = false;

    for (self->claimed = 0; self->claimed < BUFFERS; self->claimed++) {
        stamp seen = atomic_load_explicit(&mine->stamps[self->claimed],
                                          memory_order_acquire);

        if (seen == 0) {
            self->roused = false;
            return mine->buffers[self->claimed];
        }
        streaming |= size_in(seen) == FRAME_BYTES;
    }
    if (!streaming && !self->roused)
        rondel__node_alert(self->site->node);
    self->roused |= !streaming;
    return NULL;
}

static void shm_send(rondel_conduit *conduit, int peer, size_t bytes)
{
    shm_conduit *self = (shm_conduit *)conduit;
    rack *mine = rondel__region_at(self->racks, self->place);
    int place = rondel__site_neighbour(self->site, peer);

    atomic_store_explicit(&mine->stamps[self->claimed],
                          address(place, self->counts[place].sent++) << 24 |
                              bytes,
                          memory_order_release);
    rondel__node_notify(self->site->node);
}

static bool look_at(shm_conduit *self, int place, rondel_frame *frame)
{
    const rondel_placement *placement = self->site->placement;
    rack *theirs = rondel__region_at(self->racks, place);
    uint64_t wanted = address(self->place, self->counts[place].received);

    for (int i = 0; i < BUFFERS; i++) {
        stamp seen =
            atomic_load_explicit(&theirs->stamps[i], memory_order_acquire);

        if (seen >> 24 != wanted)
            continue;
        self->found = i;
        *frame = (rondel_frame){
            place == self->place
                ? placement->rank
                : rondel__placement_rank(placement, placement->node, place),
            theirs->buffers[i], size_in(seen)};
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
    rack *theirs = rondel__region_at(self->racks, self->sender);

    self->counts[self->sender].received++;
    atomic_store_explicit(&theirs->stamps[self->found], 0,
                          memory_order_release);
    rondel__node_notify(self->site->node);
}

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
    self->racks = rondel__node_carve(site->node, sizeof(rack));
    self->place = rondel__site_neighbour(site, site->placement->rank);
    self->places = places;
    *conduit = &self->conduit;
    return RONDEL_OK;
}
