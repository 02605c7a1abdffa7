#include "coordinator/tally.h"

#include "core/status.h"

#include <stdlib.h>

enum { MOST_SPARE_BALLOTS = 4096 };

struct rondel_ballot {
    TAILQ_ENTRY(rondel_ballot) link;
    rondel_arrival last;
    int missing;
    rondel_entry *votes[]; /* by branch; counted, and NULL until cast */
};

rondel_status rondel__tally_init(rondel_tally *tally, rondel_registry *registry,
                                 const rondel_tree *tree)
{
    *tally = (rondel_tally){.registry = registry,
                            .tree = tree,
                            .next_unnamed = calloc((size_t)tree->branch_count,
                                                   sizeof(rondel_ballot *))};
    TAILQ_INIT(&tally->named);
    TAILQ_INIT(&tally->unnamed);
    TAILQ_INIT(&tally->spare);
    return tally->next_unnamed ? RONDEL_OK : rondel__no_memory("the tally");
}

static void clear_votes(rondel_tally *tally, rondel_ballot *ballot)
{
    for (int i = 0; i < tally->tree->branch_count; i++) {
        rondel__entry_unref(tally->registry, ballot->votes[i]);
        ballot->votes[i] = NULL;
    }
}

static void free_ballots(rondel_tally *tally, struct rondel_ballots *list)
{
    for (rondel_ballot *ballot = TAILQ_FIRST(list), *next; ballot;
         ballot = next) {
        next = TAILQ_NEXT(ballot, link);
        clear_votes(tally, ballot);
        free(ballot);
    }
}

void rondel__tally_destroy(rondel_tally *tally)
{
    free_ballots(tally, &tally->named);
    free_ballots(tally, &tally->unnamed);
    free_ballots(tally, &tally->spare);
    free(tally->next_unnamed);
}

static rondel_ballot *open_ballot(rondel_tally *tally,
                                  struct rondel_ballots *list)
{
    size_t branches = (size_t)tally->tree->branch_count;
    rondel_ballot *ballot = TAILQ_FIRST(&tally->spare);

    if (ballot) {
        TAILQ_REMOVE(&tally->spare, ballot, link);
        tally->spare_count--;
    } else {
        ballot = calloc(1, sizeof *ballot + branches * sizeof(rondel_entry *));
        if (!ballot)
            return NULL;
    }
    ballot->last.stamp = 0;
    ballot->missing = (int)branches;
    TAILQ_INSERT_TAIL(list, ballot, link);
    return ballot;
}

static void close_ballot(rondel_tally *tally, rondel_ballot *ballot,
                         rondel_key *key)
{
    TAILQ_REMOVE(key->size ? &tally->named : &tally->unnamed, ballot, link);
    key->ballot = NULL;
    clear_votes(tally, ballot);
    if (tally->spare_count == MOST_SPARE_BALLOTS) {
        free(ballot);
        return;
    }
    TAILQ_INSERT_HEAD(&tally->spare, ballot, link);
    tally->spare_count++;
}

static rondel_ballot *named_ballot(rondel_tally *tally, rondel_key *key)
{
    if (!key->ballot)
        key->ballot = open_ballot(tally, &tally->named);
    return key->ballot;
}

static rondel_ballot *unnamed_ballot(rondel_tally *tally, int branch)
{
    rondel_ballot *ballot = tally->next_unnamed[branch];

    if (!ballot) {
        ballot = open_ballot(tally, &tally->unnamed);
        for (int i = 0; i < tally->tree->branch_count; i++)
            if (!tally->next_unnamed[i])
                tally->next_unnamed[i] = ballot;
    }
    if (ballot)
        tally->next_unnamed[branch] = TAILQ_NEXT(ballot, link);
    return ballot;
}

static rondel_entry *merge_dispute(rondel_tally *tally,
                                   const rondel_ballot *ballot)
{
    rondel_dispute dispute = {0};

    for (int i = 0; i < tally->tree->branch_count; i++)
        rondel__dispute_add(&dispute, rondel__entry_signature(ballot->votes[i]),
                            tally->tree->branches[i].voters);
    return rondel__dispute_intern(&dispute, tally->registry,
                                  rondel__entry_name(ballot->votes[0]));
}

/* Disputes of two branches list different ranks, so they never look alike. */
static rondel_entry *outcome_of(rondel_tally *tally,
                                const rondel_ballot *ballot)
{
    for (int i = 1; i < tally->tree->branch_count; i++)
        if (ballot->votes[i] != ballot->votes[0])
            return merge_dispute(tally, ballot);
    return rondel__entry_ref(ballot->votes[0]);
}

rondel_status rondel__tally_vote(rondel_tally *tally, int branch,
                                 rondel_entry *entry, rondel_arrival *last,
                                 rondel_entry **outcome)
{
    rondel_ballot *ballot = rondel__entry_is_named(entry)
                                ? named_ballot(tally, entry->key)
                                : unnamed_ballot(tally, branch);

    *outcome = NULL;
    if (!ballot)
        return rondel__no_memory("the tally");
    if (ballot->votes[branch])
        return rondel__fail(
            RONDEL_ERR_PROTOCOL, "rank %d reported \"%s\" twice",
            tally->tree->branches[branch].rank, entry->key->text);
    ballot->votes[branch] = rondel__entry_ref(entry);
    if (last->stamp >= ballot->last.stamp)
        ballot->last = (rondel_arrival){last->rank, last->stamp};
    if (--ballot->missing > 0)
        return RONDEL_OK;

    *last = ballot->last;
    *outcome = outcome_of(tally, ballot);
    close_ballot(tally, ballot, entry->key);
    return *outcome ? RONDEL_OK : rondel__no_memory("a mismatch report");
}
