/*
 * The short cut within a node. Ranks post their reports in shared memory, and
 * each reads everyone's and decides for itself, which takes one trip between
 * cores where a leader would take two.
 *
 * For the replicas to decide alike, they work in rounds. A rank with news posts
 * the next round, and the others answer with their own news or with nothing.
 * A complete round is read in rank order. A rank that waits for no call need
 * not answer, as nothing can be decided without it.
 */
#include "coordinator/protocol/channel.h"

#include "core/util/status.h"
#include "core/util/util.h"
#include "ops/shm/oneshot.h"

#include <stdlib.h>

enum { POST_BYTES = 32 * 1024, LINE_BYTES = 64, MOST_EXPECTED_BYTES = 6 * 64 };

typedef struct letter {
    uint32_t parcel_bytes, stream_bytes;
    char bytes[POST_BYTES]; /* the two in that order, unless one is freight */
} letter;

/* A short letter shares the line of the round's number, and arrives with it. */
typedef struct post {
    _Alignas(RONDEL_LINE_BYTES) _Atomic uint64_t round;
    letter letter;
    _Alignas(RONDEL_LINE_BYTES) char freight[RONDEL_ONESHOT_BYTES];
} post;

typedef struct board {
    rondel_channel channel;
    rondel_segment *node;
    rondel_region posts;
    int rank, size;
    uint64_t round;        /* the first that has not been read here */
    bool posted;           /* this rank's part of it */
    bool awaited;          /* a peer has posted its part */
    size_t expected_bytes; /* of each post; 0 if too many to fetch ahead */

    /* Peers poll the post, and each look takes its line from this core. So the
     * letter is composed here, posted in one go, and read back from here. */
    letter own;
    const void *eager_payloads[]; /* [size] */
} board;

/* Two posts suffice: a rank can post round n + 2 only once all have posted
 * n + 1, and so have read n. */
size_t rondel__shm_channel_bytes(void)
{
    return 2 * sizeof(post);
}

static post *post_of(const board *self, int rank)
{
    return (post *)rondel__region_at(self->posts, rank) + self->round % 2;
}

/* A peer's post is likely as long as this rank's. Asking for its lines along
 * with the first saves a trip; asking for many would take them from the writer.
 */
static bool has_posted(const board *self, int rank)
{
    const post *theirs = post_of(self, rank);

    for (size_t at = LINE_BYTES; at < self->expected_bytes; at += LINE_BYTES)
        __builtin_prefetch((const char *)theirs + at);
    return atomic_load_explicit(&theirs->round, memory_order_acquire) ==
           self->round;
}

static int peers_posted(const board *self)
{
    int count = 0;

    for (int rank = 0; rank < self->size; rank++)
        count += rank != self->rank && has_posted(self, rank);
    return count;
}

static bool is_complete(const board *self)
{
    return self->posted && peers_posted(self) == self->size - 1;
}

static bool board_poll(rondel_channel *channel)
{
    board *self = (board *)channel;

    if (self->posted)
        return is_complete(self);
    self->awaited = peers_posted(self) > 0;
    return self->awaited;
}

static const letter *letter_of(const board *self, int rank)
{
    return rank == self->rank ? &self->own : &post_of(self, rank)->letter;
}

/* A long parcel is packed straight into lines that nobody polls. */
static bool is_freight(size_t parcel_bytes)
{
    return parcel_bytes > MOST_EXPECTED_BYTES;
}

static size_t stream_offset(const letter *any)
{
    return is_freight(any->parcel_bytes) ? 0 : any->parcel_bytes;
}

static const char *parcel_of(const board *self, int rank)
{
    const letter *theirs = letter_of(self, rank);

    return is_freight(theirs->parcel_bytes) ? post_of(self, rank)->freight
                                            : theirs->bytes;
}

static void write_post(board *self, rondel_buffer *news)
{
    post *mine = post_of(self, self->rank);
    letter *own = &self->own;
    size_t bytes = stream_offset(own);

    own->stream_bytes = (uint32_t)rondel__buffer_take(news, own->bytes + bytes,
                                                      POST_BYTES - bytes);
    bytes += offsetof(letter, bytes) + own->stream_bytes;
    memcpy(&mine->letter, own, bytes);
    atomic_store_explicit(&mine->round, self->round, memory_order_release);

    bytes += offsetof(post, letter);
    self->expected_bytes = bytes <= MOST_EXPECTED_BYTES ? bytes : 0;
    self->posted = true;
    self->awaited = false;
    rondel__segment_notify(self->node);
}

static char *board_attach(rondel_channel *channel, size_t bytes)
{
    board *self = (board *)channel;

    if (self->posted)
        return NULL;
    self->own.parcel_bytes = (uint32_t)bytes;
    return is_freight(bytes) ? post_of(self, self->rank)->freight
                             : self->own.bytes;
}

static const void **board_parcels(rondel_channel *channel)
{
    board *self = (board *)channel;

    for (int rank = 0; rank < self->size; rank++) {
        if (letter_of(self, rank)->parcel_bytes == 0)
            return NULL;
        self->eager_payloads[rank] = parcel_of(self, rank);
    }
    return self->eager_payloads;
}

static void read_round(board *self, rondel_negotiator *negotiator)
{
    for (int rank = 0; rank < self->size; rank++) {
        const letter *theirs = letter_of(self, rank);
        const char *parcel = parcel_of(self, rank);

        for (size_t at = 0; rank != self->rank && at < theirs->parcel_bytes;
             at += LINE_BYTES)
            __builtin_prefetch(parcel + at);
        rondel__negotiator_feed(
            negotiator, rank,
            (rondel_bytes){theirs->bytes + stream_offset(theirs),
                           theirs->stream_bytes});
    }
    rondel__negotiator_read_all(negotiator);
    self->round++;
    self->posted = false;
    self->own.parcel_bytes = 0;
    self->expected_bytes = 0;
}

static void board_exchange(rondel_channel *channel,
                           rondel_negotiator *negotiator)
{
    board *self = (board *)channel;
    rondel_buffer *news = &negotiator->up.out;

    for (;;) {
        if (!self->posted && (self->awaited || rondel__buffer_size(news) > 0))
            write_post(self, news);
        if (!is_complete(self))
            break;
        read_round(self, negotiator);
    }
    /* A notice needs an answer from idle peers too. */
    if (self->posted && negotiator->sent_up != RONDEL_RUNNING)
        rondel__segment_notify_all(self->node);
}

/* What could not be posted yet waits behind a round that was. */
static bool board_busy(const rondel_channel *channel)
{
    return ((const board *)channel)->posted;
}

static void board_close(rondel_channel *channel)
{
    free(channel);
}

rondel_status rondel__shm_channel_open(const rondel_tree *tree,
                                       rondel_segment *node,
                                       rondel_region region,
                                       rondel_channel **channel)
{
    static const rondel_channel_ops ops = {.poll = board_poll,
                                           .exchange = board_exchange,
                                           .busy = board_busy,
                                           .close = board_close,
                                           .reserve_eager = board_attach,
                                           .eager_payloads = board_parcels};
    board *self =
        calloc(1, sizeof *self + (size_t)tree->branch_count * sizeof(void *));

    *channel = NULL;
    if (!self)
        return rondel__no_memory("control messages");
    self->channel = (rondel_channel){&ops, .notifies = true};
    self->node = node;
    self->posts = region;
    self->rank = tree->rank;
    self->size = tree->branch_count;
    self->round = 1;
    *channel = &self->channel;
    return RONDEL_OK;
}
