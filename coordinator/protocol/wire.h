/*
 * The control messages, as an ordered stream of bytes between two ranks.
 *
 * The encoder alone keeps a dictionary. It defines a call once, in a numbered
 * slot, and from then on sends the number; each decoder mirrors the slots. As
 * the stream is ordered, reusing a slot needs no agreement.
 */
#ifndef RONDEL_COORDINATOR_PROTOCOL_WIRE_H
#define RONDEL_COORDINATOR_PROTOCOL_WIRE_H

#include "coordinator/call/registry.h"
#include "core/containers/buffer.h"
#include "core/util/status.h"
#include "core/util/util.h"

#include <stdarg.h>
#include <stdio.h>

#define RONDEL_NOTICE_TEXT_BYTES 1024

/* Of the ranks behind a report, the one that came last, and how many have not
 * made the call because they have joined. It is passed by address: a copy of
 * fields that were just written stalls the processor. */
typedef struct rondel_arrival {
    int rank;
    int absent;
    uint64_t stamp;     /* see stamp.h */
    uint64_t spread_ns; /* from the rank that came first */
} rondel_arrival;

/* Add the ranks behind another report. Of equal stamps, that is the later. */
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
    int32_t rank;    /* that gave it, in the world */
    uint32_t broken; /* agreed batches cannot finish either */
    char text[RONDEL_NOTICE_TEXT_BYTES];
} rondel_notice;

RONDEL_PRINTF(4, 0)
static inline void rondel__notice_write(rondel_notice *notice,
                                        rondel_status status, int rank,
                                        const char *format, va_list args)
{
    notice->status = status;
    notice->rank = rank;
    vsnprintf(notice->text, sizeof notice->text, format, args);
}

/* A stream has at most two notices, the second one broken, and one FINISHED. */
typedef enum rondel_control_type {
    RONDEL_CONTROL_NONE,    /* the rest has yet to arrive */
    RONDEL_CONTROL_CALL,    /* all behind the encoder made it, or joined */
    RONDEL_CONTROL_CUT,     /* the calls since the last cut may be fused */
    RONDEL_CONTROL_NOTICE,  /* no more calls will be agreed */
    RONDEL_CONTROL_FINISHED /* all ranks behind the encoder are done */
} rondel_control_type;

typedef struct rondel_control_message {
    rondel_control_type type;
    rondel_entry *entry; /* borrowed until the decoder's next message */
    rondel_arrival last;
    rondel_notice notice;
} rondel_control_message;

typedef struct rondel_dictionary {
    rondel_registry *registry;
    rondel_entry **entries; /* counted; NULL where empty */
    uint32_t length, capacity;
} rondel_dictionary;

typedef struct rondel_encoder {
    rondel_buffer out; /* for the channel to take */
    rondel_dictionary dictionary;
    rondel_direction direction;
    uint32_t next_slot, oldest_slot;
    size_t defined_bytes;
    rondel_arrival last; /* but for its rank, it stands until it is changed */
} rondel_encoder;

rondel_status rondel__encoder_init(rondel_encoder *encoder,
                                   rondel_registry *registry,
                                   rondel_direction direction, uint32_t slots);
void rondel__encoder_destroy(rondel_encoder *encoder);

rondel_status rondel__encoder_call(rondel_encoder *encoder, rondel_entry *entry,
                                   const rondel_arrival *last);

/* Pass on part of another stream, in place of writing one's own. */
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
    rondel_buffer partial;   /* the start of a token whose end is to come */
    rondel_arrival last;     /* as the encoder's */
    int ranks, branch_ranks; /* in the group, and behind the encoder */
    bool lossy;              /* a definition was lost, so calls are skipped */
} rondel_decoder;

/* It passes on only what a sound peer could have sent, so that signatures and
 * ranks can be used without further checks. */
void rondel__decoder_init(rondel_decoder *decoder, rondel_registry *registry,
                          uint32_t slots, int ranks, int branch_ranks);
void rondel__decoder_destroy(rondel_decoder *decoder);

/* Give the decoder any piece of the stream, then take messages until NONE. Go
 * on after a failure, as a notice may still be readable. */
void rondel__decoder_feed(rondel_decoder *decoder, rondel_bytes bytes);
rondel_status rondel__decoder_next(rondel_decoder *decoder,
                                   rondel_control_message *message);

/* If the input of each of the decoders goes on with the same known call, give
 * it and its last arrival, and otherwise NULL. Skipping then takes it from all.
 */
rondel_entry *rondel__decoders_peek(rondel_decoder *decoders, int count,
                                    rondel_arrival *last);
void rondel__decoders_skip(rondel_decoder *decoders, int count);

#endif
