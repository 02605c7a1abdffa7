/*
 * Tracks which branches have reported each call, and compares their signatures.
 * A call is *open* from its first report until all branches have made it.
 */
#ifndef RONDEL_COORDINATOR_PROTOCOL_TALLY_H
#define RONDEL_COORDINATOR_PROTOCOL_TALLY_H

#include "coordinator/protocol/tree.h"
#include "coordinator/protocol/wire.h"

#include <sys/queue.h>

typedef struct rondel_open_call rondel_open_call;
TAILQ_HEAD(rondel_open_calls, rondel_open_call);

typedef struct rondel_tally {
    rondel_registry *registry;
    const rondel_tree *tree;
    struct rondel_open_calls named, unnamed, complete, spare;
    size_t spare_count;
    /* The n-th unnamed calls of all branches belong together. This is, by
     * branch, the open call that its next one belongs to, or NULL if that opens
     * a new one. */
    rondel_open_call **next_unnamed;
    bool *joined;          /* by branch: all its ranks have joined */
    rondel_arrival *joins; /* by branch: its last rank to join */
    int joined_count;
} rondel_tally;

rondel_status rondel__tally_init(rondel_tally *tally, rondel_registry *registry,
                                 const rondel_tree *tree);

/* Call it after a failed init too. */
void rondel__tally_destroy(rondel_tally *tally);

static inline bool rondel__tally_has_no_open_call(const rondel_tally *tally,
                                                  const rondel_key *key)
{
    return key->size > 0 ? !key->open_call : TAILQ_EMPTY(&tally->unnamed);
}

/* Add a branch's report, which may complete the call. A join may complete any
 * other calls too. */
rondel_status rondel__tally_add(rondel_tally *tally, int branch,
                                rondel_entry *entry,
                                const rondel_arrival *last);

static inline bool rondel__tally_has_outcome(const rondel_tally *tally)
{
    return !TAILQ_EMPTY(&tally->complete);
}

/* Close the first complete call. Returns a new reference to the entry that all
 * passed or else to their mismatch, and NULL if memory is short. */
rondel_entry *rondel__tally_outcome(rondel_tally *tally, rondel_arrival *last);

#endif
