/*
 * The negotiation's control messages, and their encoding as an ordered sequence
 * of bytes between two ranks.
 *
 * The encoder alone manages a dictionary. It defines a call once, in a numbered
 * slot, and from then on sends only the number. Each decoder mirrors the slots.
 * Since the bytes arrive in order, reusing a slot needs no agreement.
 */
#ifndef RONDEL_COORDINATOR_PROTOCOL_WIRE_H
#define RONDEL_COORDINATOR_PROTOCOL_WIRE_H

#include "coordinator/call/registry.h"
#include "core/containers/buffer.h"
#include "core/util/status.h"
#include "core/util/util.h"

#include <stdio.h>

#define RONDEL_NOTICE_TEXT_BYTES 1024

/* Which of the ranks behind a report came last, and how many did not make the
 * call because they have joined. Pass it by address: copying fields that were
 * just written stalls the processor. */
typedef struct rondel_arrival {
    int rank;
    int absent;
    uint64_t stamp;     /* see clock_sync.h */
    uint64_t spread_ns; /* since the rank that came first */
} rondel_arrival;

/* Add the ranks behind another report. On equal stamps, it counts as later. */
static inline void rondel__arrival_merge(rondel_arrival *all,
                                         const rondel_arrival *more)
{
    uint64_t first =
        rondel__min(all->stamp - all->spread_ns, more->stamp - more->spread_ns);

    if (more->stamp >= all->stamp) {
        all->rank = more->rank;
        all->stamp = more->stamp;
    }
    all->spread_ns = all->stamp - first;
    all->absent += more->absent;
}

/* Stands in place of one group's key, which is never 0. */
#define RONDEL_EVERY_GROUP 0

/* Why a group ends. */
typedef struct rondel_notice {
    int32_t status;
    int32_t rank;    /* the world rank that ended it */
    uint32_t broken; /* even agreed batches cannot finish */
    char text[RONDEL_NOTICE_TEXT_BYTES];
} rondel_notice;

/* Return the status, and if it is a failure set this thread's message. */
static inline rondel_status rondel__notice_raise(const rondel_notice *notice)
{
    return notice->status == RONDEL_OK
               ? RONDEL_OK
               : rondel__fail(notice->status, "%s", notice->text);
}

/* A channel carries at most two notices, of which the second is broken, and
 * then one FINISHED. */
typedef enum rondel_control_type {
    RONDEL_CONTROL_NONE,    /* the message is not complete yet */
    RONDEL_CONTROL_CALL,    /* the sender's ranks made it, or joined */
    RONDEL_CONTROL_CUT,     /* the calls since the last cut may be fused */
    RONDEL_CONTROL_NOTICE,  /* no more calls will be agreed */
    RONDEL_CONTROL_FINISHED /* the sender's ranks are all done */
} rondel_control_type;

typedef struct rondel_control_message {
    rondel_control_type type;
    rondel_entry *entry; /* borrowed until the decoder's next message */
    rondel_arrival last;
    rondel_notice notice;
} rondel_control_message;

/* On the wire, messages are made of tokens, in host byte order. */
typedef enum rondel_token_type {
    /* These take eight bytes. */
    RONDEL_TOKEN_CALL = 1, /* the call in `slot`; rank `value` came last */
    RONDEL_TOKEN_CUT,
    RONDEL_TOKEN_FORGET, /* empty `slot` */
    RONDEL_TOKEN_FINISHED,
    RONDEL_TOKEN_ABSENT, /* `value` ranks are absent from later calls */
    /* These are followed by `value` bytes. */
    RONDEL_TOKEN_STAMP,  /* uint64_t stamp and spread, for later calls */
    RONDEL_TOKEN_DEFINE, /* uint32_t name size, name, signature: fill `slot` */
    RONDEL_TOKEN_NOTICE  /* rondel_notice, to the end of its text */
} rondel_token_type;

/* From the low bits up: the type in 8 bits, `slot` in 24 and `value` in 32. */
typedef uint64_t rondel_token;

static inline rondel_token rondel__token(rondel_token_type type, uint32_t slot,
                                         size_t value)
{
    return (uint64_t)value << 32 | slot << 8 | type;
}

/* The calls that have been defined on a channel, by slot. */
typedef struct rondel_dictionary {
    rondel_registry *registry;
    rondel_entry **entries; /* counted; NULL where empty */
    uint32_t length, capacity;
} rondel_dictionary;

/* Grow the dictionary to hold the slot. Returns false if memory is short. */
bool rondel__dictionary_extend(rondel_dictionary *dictionary, uint32_t slot);
void rondel__dictionary_destroy(rondel_dictionary *dictionary);

typedef struct rondel_encoder {
    rondel_buffer out; /* bytes that the channel has yet to send */
    rondel_dictionary dictionary;
    rondel_direction direction;
    uint32_t next_slot, oldest_slot;
    size_t defined_bytes;
    rondel_arrival last; /* sent again only when it changes */
} rondel_encoder;

rondel_status rondel__encoder_init(rondel_encoder *encoder,
                                   rondel_registry *registry,
                                   rondel_direction direction, uint32_t slots);
void rondel__encoder_destroy(rondel_encoder *encoder);

rondel_status rondel__encoder_call(rondel_encoder *encoder, rondel_entry *entry,
                                   const rondel_arrival *last);

/* The one token that rondel__encoder_call() would add to an empty `out`, or 0
 * if it would need more. This changes nothing. */
static inline rondel_token
rondel__encoder_sole_token(const rondel_encoder *encoder,
                           const rondel_entry *entry, int rank, uint64_t stamp)
{
    uint32_t slot = entry->slots[encoder->direction];

    if (slot == RONDEL_NO_SLOT || stamp != encoder->last.stamp ||
        rondel__buffer_size(&encoder->out) > 0)
        return 0;
    return rondel__token(RONDEL_TOKEN_CALL, slot, (size_t)rank);
}

/* Forward bytes that another rank has encoded. */
rondel_status rondel__encoder_forward(rondel_encoder *encoder,
                                      rondel_bytes bytes);

/* These cannot fail, so a rank that is out of memory can still say so. A cut
 * must follow a call. */
void rondel__encoder_cut(rondel_encoder *encoder);
void rondel__encoder_notice(rondel_encoder *encoder,
                            const rondel_notice *notice);
void rondel__encoder_finished(rondel_encoder *encoder);

typedef struct rondel_decoder {
    rondel_dictionary dictionary;
    rondel_bytes input;      /* not yet parsed */
    rondel_buffer partial;   /* the start of an incomplete token */
    rondel_arrival last;     /* mirrors the encoder's */
    int ranks, branch_ranks; /* in the group, and behind the sender */
    bool lossy;              /* a definition was lost, so calls are skipped */
} rondel_decoder;

/* The decoder rejects whatever a correct peer could not have sent. So its
 * signatures and ranks can be used without further checks. */
void rondel__decoder_init(rondel_decoder *decoder, rondel_registry *registry,
                          uint32_t slots, int ranks, int branch_ranks);
void rondel__decoder_destroy(rondel_decoder *decoder);

/* Feed the decoder any number of bytes, and then take messages until one is
 * NONE. Carry on after a failure, since a notice may still be readable. */
void rondel__decoder_feed(rondel_decoder *decoder, rondel_bytes bytes);
rondel_status rondel__decoder_next(rondel_decoder *decoder,
                                   rondel_control_message *message);

/* If the same known call comes next in all the decoders, return it and set
 * `last`. Otherwise return NULL. rondel__decoders_skip() then consumes it. */
rondel_entry *rondel__decoders_peek(rondel_decoder *decoders, int count,
                                    rondel_arrival *last);
void rondel__decoders_skip(rondel_decoder *decoders, int count);

/* Whether the sender's next token reports this call. Reading such a token would
 * not change the decoder. */
static inline bool rondel__decoder_is_call(const rondel_decoder *decoder,
                                           rondel_token token,
                                           const rondel_entry *entry)
{
    uint32_t slot = (uint32_t)token >> 8;

    return (uint8_t)token == RONDEL_TOKEN_CALL && decoder->partial.tail == 0 &&
           !decoder->lossy && slot < decoder->dictionary.length &&
           decoder->dictionary.entries[slot] == entry;
}

#endif
