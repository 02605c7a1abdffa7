/*
 * The protocol by which ranks agree, as a pure state machine: no threads, no
 * clock and no I/O. A channel carries its two streams.
 *
 * Each rank merges its branches' reports, and passes a call up once all have
 * made it. What reaches the root is decided, and goes down to every rank as one
 * ordered stream.
 *
 * A join is a call like any other, but once a branch has made it, the others'
 * calls no longer wait for that branch. It reports nothing more until the join
 * is decided.
 *
 * A group ends in two passes. Any rank's notice goes up and comes down, and
 * nothing is decided after it. Then FINISHED goes up as ranks complete what was
 * decided, and comes down. After that no message is in flight.
 */
#ifndef RONDEL_COORDINATOR_PROTOCOL_NEGOTIATOR_H
#define RONDEL_COORDINATOR_PROTOCOL_NEGOTIATOR_H

#include "coordinator/protocol/tally.h"

#define RONDEL_FROM_PARENT (-1)

/* Hears the same decisions and cuts, in the same order, on every rank. */
typedef struct rondel_listener {
    /* A call, a refusal or a dispute. A failure breaks the group. */
    rondel_status (*decided)(void *context, rondel_entry *entry,
                             const rondel_arrival *last);
    void (*cut)(void *context);
    /* Called a second time if a group that has ended also breaks. */
    void (*ended)(void *context, const rondel_notice *notice);
    void *context;
} rondel_listener;

/* Each is worse than the one before. */
typedef enum rondel_group_state {
    RONDEL_RUNNING,
    RONDEL_ENDED,
    RONDEL_FAILED
} rondel_group_state;

typedef struct rondel_negotiator {
    const rondel_tree *tree;
    rondel_listener listener;
    rondel_tally tally;
    rondel_encoder up, down;
    rondel_decoder *decoders; /* the parent's, then each branch's */

    rondel_group_state delivered; /* by the listener */
    rondel_group_state sent_up;   /* in the stream up */
    rondel_group_state sent_down; /* at a root, in the stream down */
    bool uncut;     /* a root has decided calls since its last cut */
    int unfinished; /* branches */
    bool closed;
} rondel_negotiator;

/* The tree and the registry are borrowed. */
rondel_status rondel__negotiator_init(rondel_negotiator *self,
                                      const rondel_tree *tree,
                                      rondel_registry *registry, uint32_t slots,
                                      rondel_listener listener);

/* Also after a failed init. */
void rondel__negotiator_destroy(rondel_negotiator *self);

/* This rank has made a call. Its name may return once it is decided. */
void rondel__negotiator_report(rondel_negotiator *self, rondel_entry *entry,
                               uint64_t stamp);

/* End the group: what is decided by the time that the root hears will run. */
void rondel__negotiator_leave(rondel_negotiator *self,
                              const rondel_notice *notice);

/* End the group at once: with a broken notice, or with this thread's message.
 */
void rondel__negotiator_abort(rondel_negotiator *self,
                              const rondel_notice *notice);
void rondel__negotiator_fail(rondel_negotiator *self, rondel_status status);

/* Once, after the group has ended: this rank has nothing left to run. */
void rondel__negotiator_finish(rondel_negotiator *self);

/* Whether it has heard or sent a notice. Idle peers must then take part too. */
static inline bool rondel__negotiator_is_ending(const rondel_negotiator *self)
{
    return self->delivered != RONDEL_RUNNING || self->sent_up != RONDEL_RUNNING;
}

/* For the channel: the next piece of the parent's or of a branch's stream.
 * False if there is no memory to pass the parent's on: offer it again later, as
 * a gap would lead the children astray. */
bool rondel__negotiator_receive(rondel_negotiator *self, int from,
                                rondel_bytes bytes);

/* For the channel: there is no more to receive for now. */
void rondel__negotiator_cut(rondel_negotiator *self);

/* For a replica's channel, in place of those two: feed it a piece of every
 * branch's stream, the same pieces on all ranks, and have it read them. */
void rondel__negotiator_feed(rondel_negotiator *self, int branch,
                             rondel_bytes bytes);
void rondel__negotiator_read_all(rondel_negotiator *self);

#endif
