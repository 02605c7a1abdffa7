/* Counts which branches have made each call, and merges what they passed. */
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
    struct rondel_open_calls named, unnamed, ripe, spare;
    size_t spare_count;
    /* Each branch's n-th unnamed call joins the n-th unnamed ballot. This is
     * the one for its next call, or NULL if that opens a new one. */
    rondel_open_call **next_unnamed;
    bool *joined;          /* by branch: all its ranks have */
    rondel_arrival *joins; /* by branch: the last of those joins */
    int joined_count;
} rondel_tally;

rondel_status rondel__tally_init(rondel_tally *tally, rondel_registry *registry,
                                 const rondel_tree *tree);

/* Also after a failed init. */
void rondel__tally_destroy(rondel_tally *tally);

/* Whether no branch is ahead of the others with calls of this name. */
static inline bool rondel__tally_has_no_open_call(const rondel_tally *tally,
                                                  const rondel_key *key)
{
    return key->size > 0 ? !key->open_call : TAILQ_EMPTY(&tally->unnamed);
}

/* Count a branch's call. That may complete its ballot; a join, any others too.
 */
rondel_status rondel__tally_add(rondel_tally *tally, int branch,
                                rondel_entry *entry,
                                const rondel_arrival *last);

static inline bool rondel__tally_has_outcome(const rondel_tally *tally)
{
    return !TAILQ_EMPTY(&tally->ripe);
}

/* Close the first complete ballot. Gives a new reference to the entry that all
 * passed, or else to their dispute; NULL if memory is short. */
rondel_entry *rondel__tally_outcome(rondel_tally *tally, rondel_arrival *last);

#endif
