/*
 * The protocol by which ranks agree on which calls are ready. It is a pure
 * state machine, with no threads, clock or I/O. A channel carries its messages.
 *
 * Each rank merges the reports of its branches, and passes a call up once all
 * have made it. A call that reaches the root is decided. Decisions go down to
 * every rank in one order.
 *
 * A join is a call like any other. But once a branch has joined, calls no
 * longer wait for it, and it reports nothing more until the join is decided.
 *
 * A group ends in two passes. First a rank's notice goes up and comes down, and
 * nothing is decided after it. Then FINISHED goes up as the ranks complete what
 * was decided, and comes down. After that no message is in flight.
 */
#ifndef RONDEL_COORDINATOR_PROTOCOL_NEGOTIATOR_H
#define RONDEL_COORDINATOR_PROTOCOL_NEGOTIATOR_H

#include "coordinator/protocol/tally.h"

#define RONDEL_FROM_PARENT (-1)

/* These callbacks get the same decisions, in the same order, on every rank. */
typedef struct rondel_listener {
    /* The entry is a call, a refusal or a mismatch. Returning a failure breaks
     * the group. */
    rondel_status (*decided)(void *context, rondel_entry *entry,
                             const rondel_arrival *last);
    /* The calls that were decided since the last cut may be fused. */
    void (*cut)(void *context);
    /* Called a second time if a group that has ended also breaks. */
    void (*ended)(void *context, const rondel_notice *notice);
    void *context;
} rondel_listener;

/* A group moves only down this list. Once it has ENDED, the batches that were
 * agreed still run. Once it has FAILED, they do not. */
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
    rondel_decoder *decoders; /* for the parent, and then each branch */

    rondel_group_state delivered; /* what the listener has been told */
    rondel_group_state sent_up;   /* what the parent has been told */
    rondel_group_state sent_down; /* what a root has told its children */
    bool uncut;     /* a root has decided calls since its last cut */
    int unfinished; /* branches that have not sent FINISHED */
    bool closed;    /* FINISHED has come down */
} rondel_negotiator;

/* The tree and the registry are borrowed. */
rondel_status rondel__negotiator_init(rondel_negotiator *self,
                                      const rondel_tree *tree,
                                      rondel_registry *registry, uint32_t slots,
                                      rondel_listener listener);

/* Call it after a failed init too. */
void rondel__negotiator_destroy(rondel_negotiator *self);

/* Report a call of this rank. Its name may be reused once it is decided. */
void rondel__negotiator_report(rondel_negotiator *self, rondel_entry *entry,
                               uint64_t stamp);

/* End the group. What is decided before the root gets the notice still runs. */
void rondel__negotiator_leave(rondel_negotiator *self,
                              const rondel_notice *notice);

/* End the group at once, with a broken notice or this thread's message. */
void rondel__negotiator_abort(rondel_negotiator *self,
                              const rondel_notice *notice);
void rondel__negotiator_fail(rondel_negotiator *self, rondel_status status);

/* Call this once after the group has ended, when nothing is left to run. */
void rondel__negotiator_finish(rondel_negotiator *self);

/* Whether it has sent or received a notice. Idle peers must then respond. */
static inline bool rondel__negotiator_is_ending(const rondel_negotiator *self)
{
    return self->delivered != RONDEL_RUNNING || self->sent_up != RONDEL_RUNNING;
}

/* The channel passes in the next bytes from the parent or a branch. Returns
 * false if there is no memory to forward the parent's bytes to the children.
 * The channel must then pass the same bytes again later. */
bool rondel__negotiator_receive(rondel_negotiator *self, int from,
                                rondel_bytes bytes);

/* The channel calls this when it has no more bytes for now. */
void rondel__negotiator_cut(rondel_negotiator *self);

/* In a replicated tree the channel uses these two instead. It feeds bytes from
 * every branch, the same on all ranks, and then has them read. */
void rondel__negotiator_feed(rondel_negotiator *self, int branch,
                             rondel_bytes bytes);
void rondel__negotiator_read_all(rondel_negotiator *self);

#endif
