/*
 * The channel for a group on one node. Each rank publishes its reports in a
 * slot in shared memory, reads everyone's, and decides for itself. That takes
 * one trip between cores, where going through a leader would take two.
 *
 * So that all ranks decide alike, exchanges are numbered. A rank with something
 * to send publishes its slot for the next sequence number. The others answer
 * with their own messages or with none. Once all have, each reads the slots in
 * rank order. A rank that waits for no call need not answer, since nothing can
 * be decided without it.
 */
#include "coordinator/protocol/channel.h"

#include "core/os/thread.h"
#include "core/util/status.h"
#include "core/util/util.h"
#include "ops/shm/oneshot.h"

#include <stdlib.h>

enum {
    CONTENTS_BYTES = 32 * 1024,
    LINE_BYTES = 64,
    MOST_EXPECTED_BYTES = 6 * 64
};

typedef struct contents {
    uint32_t eager_bytes, control_bytes;
    char bytes[CONTENTS_BYTES]; /* a short eager payload, then the messages */
} contents;

/* Short contents share a cache line with the sequence number, and so arrive
 * with it. */
typedef struct slot {
    _Alignas(RONDEL_LINE_BYTES) _Atomic uint64_t sequence;
    contents contents;
    _Alignas(RONDEL_LINE_BYTES) char long_eager[RONDEL_ONESHOT_BYTES];
} slot;

typedef struct shm_channel {
    rondel_channel channel;
    rondel_segment *segment;
    rondel_region slots;
    int rank, size;
    uint64_t sequence;     /* of the first exchange that is not read yet */
    bool published;        /* this rank has published its slot for that */
    bool peer_waits;       /* a peer has published its slot for that */
    size_t expected_bytes; /* in each slot; 0 if too many to prefetch */

    /* Peers poll the slot, and each poll takes its cache line from this core.
     * So the contents are built here, copied to the slot in one go, and read
     * back from here. */
    contents own;
    const void *eager_payloads[]; /* [size] */
} shm_channel;

/* Two slots are enough. A rank can publish n + 2 only once all have published n
 * + 1, and by then all have read n. */
size_t rondel__shm_channel_bytes(void)
{
    return 2 * sizeof(slot);
}

static slot *slot_of(const shm_channel *self, int rank)
{
    return (slot *)rondel__region_at(self->slots, rank) + self->sequence % 2;
}

/* A peer's contents are probably as long as this rank's. Prefetching a few
 * lines saves a trip between cores, but many would slow the writer. */
static bool has_published(const shm_channel *self, int rank)
{
    const slot *theirs = slot_of(self, rank);

    for (size_t at = LINE_BYTES; at < self->expected_bytes; at += LINE_BYTES)
        __builtin_prefetch((const char *)theirs + at);
    return atomic_load_explicit(&theirs->sequence, memory_order_acquire) ==
           self->sequence;
}

static int peers_published(const shm_channel *self)
{
    int count = 0;

    for (int rank = 0; rank < self->size; rank++)
        count += rank != self->rank && has_published(self, rank);
    return count;
}

static bool is_complete(const shm_channel *self)
{
    return self->published && peers_published(self) == self->size - 1;
}

static bool shm_poll(rondel_channel *channel)
{
    shm_channel *self = (shm_channel *)channel;

    if (self->published)
        return is_complete(self);
    self->peer_waits = peers_published(self) > 0;
    return self->peer_waits;
}

static const contents *contents_of(const shm_channel *self, int rank)
{
    return rank == self->rank ? &self->own : &slot_of(self, rank)->contents;
}

/* A long eager payload is packed straight into lines that nobody polls. */
static bool is_long(size_t eager_bytes)
{
    return eager_bytes > MOST_EXPECTED_BYTES;
}

static size_t control_offset(const contents *any)
{
    return is_long(any->eager_bytes) ? 0 : any->eager_bytes;
}

static const char *eager_of(const shm_channel *self, int rank)
{
    const contents *theirs = contents_of(self, rank);

    return is_long(theirs->eager_bytes) ? slot_of(self, rank)->long_eager
                                        : theirs->bytes;
}

static void publish(shm_channel *self)
{
    slot *mine = slot_of(self, self->rank);
    const contents *own = &self->own;
    size_t bytes =
        offsetof(contents, bytes) + control_offset(own) + own->control_bytes;

    memcpy(&mine->contents, own, bytes);
    atomic_store_explicit(&mine->sequence, self->sequence,
                          memory_order_release);

    bytes += offsetof(slot, contents);
    self->expected_bytes = bytes <= MOST_EXPECTED_BYTES ? bytes : 0;
    self->published = true;
    self->peer_waits = false;
    rondel__segment_notify(self->segment);
}

static void publish_messages(shm_channel *self, rondel_buffer *out)
{
    size_t offset = control_offset(&self->own);

    self->own.control_bytes = (uint32_t)rondel__buffer_take(
        out, self->own.bytes + offset, CONTENTS_BYTES - offset);
    publish(self);
}

static char *shm_reserve_eager(rondel_channel *channel, size_t bytes)
{
    shm_channel *self = (shm_channel *)channel;

    if (self->published)
        return NULL;
    self->own.eager_bytes = (uint32_t)bytes;
    return is_long(bytes) ? slot_of(self, self->rank)->long_eager
                          : self->own.bytes;
}

static const void **shm_eager_payloads(rondel_channel *channel)
{
    shm_channel *self = (shm_channel *)channel;

    for (int rank = 0; rank < self->size; rank++) {
        if (contents_of(self, rank)->eager_bytes == 0)
            return NULL;
        self->eager_payloads[rank] = eager_of(self, rank);
    }
    return self->eager_payloads;
}

static void prefetch_eager(const shm_channel *self, int rank)
{
    size_t bytes =
        rank == self->rank ? 0 : contents_of(self, rank)->eager_bytes;
    const char *payload = eager_of(self, rank);

    for (size_t at = 0; at < bytes; at += LINE_BYTES)
        __builtin_prefetch(payload + at);
}

static void end_exchange(shm_channel *self)
{
    self->sequence++;
    self->published = false;
    self->own.eager_bytes = 0;
    self->expected_bytes = 0;
}

static void read_slots(shm_channel *self, rondel_negotiator *negotiator)
{
    for (int rank = 0; rank < self->size; rank++) {
        const contents *theirs = contents_of(self, rank);

        prefetch_eager(self, rank);
        rondel__negotiator_feed(
            negotiator, rank,
            (rondel_bytes){theirs->bytes + control_offset(theirs),
                           theirs->control_bytes});
    }
    rondel__negotiator_read_all(negotiator);
    end_exchange(self);
}

static void shm_exchange(rondel_channel *channel, rondel_negotiator *negotiator)
{
    shm_channel *self = (shm_channel *)channel;
    rondel_buffer *out = &negotiator->up.out;

    /* All ranks close in one exchange. None would answer another, such as for
     * an abort that has come after this rank's FINISHED. */
    while (!negotiator->closed) {
        if (!self->published &&
            (self->peer_waits || rondel__buffer_size(out) > 0))
            publish_messages(self, out);
        if (!is_complete(self))
            break;
        read_slots(self, negotiator);
    }
    /* Even idle peers must answer a notice. */
    if (self->published && negotiator->sent_up != RONDEL_RUNNING)
        rondel__segment_notify_all(self->segment);
}

static bool is_sole_call(const contents *theirs, const rondel_decoder *decoder,
                         const rondel_entry *entry)
{
    rondel_token token;

    if (theirs->eager_bytes == 0 || theirs->control_bytes != sizeof token)
        return false;
    memcpy(&token, theirs->bytes + control_offset(theirs), sizeof token);
    return rondel__decoder_is_call(decoder, token, entry);
}

static const void **shm_exchange_sole_call(rondel_channel *channel,
                                           const rondel_negotiator *negotiator,
                                           const rondel_entry *entry,
                                           rondel_token token, int polls)
{
    shm_channel *self = (shm_channel *)channel;

    memcpy(self->own.bytes + control_offset(&self->own), &token, sizeof token);
    self->own.control_bytes = sizeof token;
    publish(self);
    for (int rank = 0; rank < self->size; rank++) {
        for (; rank != self->rank && !has_published(self, rank);
             rondel__relax())
            if (polls-- == 0)
                return NULL;
        prefetch_eager(self, rank);
        if (!is_sole_call(contents_of(self, rank),
                          &negotiator->decoders[rank + 1], entry))
            return NULL;
        self->eager_payloads[rank] = eager_of(self, rank);
    }
    end_exchange(self);
    return self->eager_payloads;
}

/* Unsent bytes always wait behind a published slot, so this covers them. */
static bool shm_busy(const rondel_channel *channel)
{
    return ((const shm_channel *)channel)->published;
}

static void shm_close(rondel_channel *channel)
{
    free(channel);
}

rondel_status rondel__shm_channel_open(const rondel_tree *tree,
                                       rondel_segment *segment,
                                       rondel_region region,
                                       rondel_channel **channel)
{
    static const rondel_channel_ops ops = {.poll = shm_poll,
                                           .exchange = shm_exchange,
                                           .busy = shm_busy,
                                           .close = shm_close,
                                           .reserve_eager = shm_reserve_eager,
                                           .eager_payloads = shm_eager_payloads,
                                           .exchange_sole_call =
                                               shm_exchange_sole_call};
    shm_channel *self =
        calloc(1, sizeof *self + (size_t)tree->branch_count * sizeof(void *));

    *channel = NULL;
    if (!self)
        return rondel__no_memory("control messages");
    self->channel = (rondel_channel){&ops, .notifies = true};
    self->segment = segment;
    self->slots = region;
    self->rank = tree->rank;
    self->size = tree->branch_count;
    self->sequence = 1;
    *channel = &self->channel;
    return RONDEL_OK;
}
