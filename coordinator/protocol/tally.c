#include "coordinator/protocol/tally.h"

#include "core/util/status.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_SPARE_BALLOTS = 4096 };

struct rondel_ballot {
    TAILQ_ENTRY(rondel_ballot) link;
    rondel_key *key;
    rondel_arrival last;
    bool blank;
    int missing;           /* branches that have neither voted nor joined */
    rondel_entry *votes[]; /* by branch; counted, and NULL until cast */
};

rondel_status rondel__tally_init(rondel_tally *tally, rondel_registry *registry,
                                 const rondel_tree *tree)
{
    *tally = (rondel_tally){
        .registry = registry,
        .tree = tree,
        .next_unnamed =
            calloc((size_t)tree->branch_count, sizeof(rondel_ballot *)),
        .joined = calloc((size_t)tree->branch_count, sizeof(bool)),
        .joins = calloc((size_t)tree->branch_count, sizeof(rondel_arrival))};
    TAILQ_INIT(&tally->named);
    TAILQ_INIT(&tally->unnamed);
    TAILQ_INIT(&tally->ripe);
    TAILQ_INIT(&tally->spare);
    return tally->next_unnamed && tally->joined && tally->joins
               ? RONDEL_OK
               : rondel__no_memory("the tally");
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
    free_ballots(tally, &tally->ripe);
    free_ballots(tally, &tally->spare);
    free(tally->joins);
    free(tally->joined);
    free(tally->next_unnamed);
}

/* ---- Votes ---- */

static struct rondel_ballots *list_for(rondel_tally *tally,
                                       const rondel_key *key)
{
    return key->size > 0 ? &tally->named : &tally->unnamed;
}

static rondel_ballot *open_ballot(rondel_tally *tally, rondel_key *key)
{
    size_t branches = (size_t)tally->tree->branch_count;
    struct rondel_ballots *list = list_for(tally, key);
    rondel_ballot *ballot = TAILQ_FIRST(&tally->spare);

    if (ballot) {
        TAILQ_REMOVE(&tally->spare, ballot, link);
        tally->spare_count--;
    } else {
        ballot = calloc(1, sizeof *ballot + branches * sizeof(rondel_entry *));
        if (!ballot)
            return NULL;
    }
    ballot->key = key;
    ballot->blank = true;
    ballot->missing = (int)branches - tally->joined_count;
    TAILQ_INSERT_TAIL(list, ballot, link);
    return ballot;
}

static rondel_ballot *named_ballot(rondel_tally *tally, rondel_key *key)
{
    if (!key->ballot)
        key->ballot = open_ballot(tally, key);
    return key->ballot;
}

static rondel_ballot *unnamed_ballot(rondel_tally *tally, rondel_key *key,
                                     int branch)
{
    rondel_ballot *ballot = tally->next_unnamed[branch];

    if (!ballot) {
        ballot = open_ballot(tally, key);
        for (int i = 0; i < tally->tree->branch_count; i++)
            if (!tally->next_unnamed[i] && !tally->joined[i])
                tally->next_unnamed[i] = ballot;
    }
    if (ballot)
        tally->next_unnamed[branch] = TAILQ_NEXT(ballot, link);
    return ballot;
}

static void count_one(rondel_tally *tally, rondel_ballot *ballot)
{
    struct rondel_ballots *list = list_for(tally, ballot->key);

    if (--ballot->missing > 0)
        return;
    TAILQ_REMOVE(list, ballot, link);
    TAILQ_INSERT_TAIL(&tally->ripe, ballot, link);
}

static void excuse_from(rondel_tally *tally, struct rondel_ballots *list,
                        int branch)
{
    for (rondel_ballot *ballot = TAILQ_FIRST(list), *next; ballot;
         ballot = next) {
        next = TAILQ_NEXT(ballot, link);
        if (!ballot->votes[branch])
            count_one(tally, ballot);
    }
}

/* The last branch to join completes every ballot, and then all start afresh. */
static void excuse(rondel_tally *tally, int branch)
{
    int branches = tally->tree->branch_count;

    excuse_from(tally, &tally->named, branch);
    excuse_from(tally, &tally->unnamed, branch);
    tally->next_unnamed[branch] = NULL;
    tally->joined[branch] = true;
    if (++tally->joined_count < branches)
        return;
    memset(tally->joined, 0, (size_t)branches * sizeof *tally->joined);
    tally->joined_count = 0;
}

rondel_status rondel__tally_vote(rondel_tally *tally, int branch,
                                 rondel_entry *entry,
                                 const rondel_arrival *last)
{
    const rondel_tree *tree = tally->tree;
    rondel_key *key = entry->key;
    rondel_ballot *ballot;

    if (tally->joined[branch] || (key->ballot && key->ballot->votes[branch]))
        return rondel__fail(
            RONDEL_ERR_PROTOCOL, "rank %d reported \"%s\" out of turn",
            tree->placement->world_rank[tree->branches[branch].rank],
            key->text);
    ballot = key->size > 0 ? named_ballot(tally, key)
                           : unnamed_ballot(tally, key, branch);
    if (!ballot)
        return rondel__no_memory("the tally");

    ballot->votes[branch] = rondel__entry_ref(entry);
    if (ballot->blank)
        ballot->last = *last;
    else
        rondel__arrival_merge(&ballot->last, last);
    ballot->blank = false;
    if (key->joins) {
        tally->joins[branch] = *last;
        excuse(tally, branch);
    }
    count_one(tally, ballot);
    return RONDEL_OK;
}

/* ---- Outcomes ---- */

/* The position of the call's root, if its branch has no vote; otherwise -1. */
static int absent_root(const rondel_tally *tally, const rondel_ballot *ballot,
                       const rondel_entry *call)
{
    rondel_head head = rondel__signature_head(rondel__entry_signature(call));
    const rondel_tree *tree = tally->tree;
    int position;

    if (!rondel__is_rooted(rondel__traits(head.kind)) || head.root < 0 ||
        head.root >= tree->placement->size)
        return -1;
    position = tree->placement->position_of[head.root];
    for (int i = 0; i < tree->branch_count; i++) {
        rondel_range voters = tree->branches[i].voters;

        if (position >= voters.first && position - voters.first < voters.count)
            return ballot->votes[i] ? -1 : position;
    }
    return -1;
}

/* A root that has joined cannot speak, so it is spoken for. */
static rondel_entry *merge_dispute(rondel_tally *tally,
                                   const rondel_ballot *ballot, int root)
{
    rondel_dispute dispute = {0};
    rondel_refusal room;

    for (int i = 0; i < tally->tree->branch_count; i++)
        if (ballot->votes[i])
            rondel__dispute_add(&dispute,
                                rondel__entry_signature(ballot->votes[i]),
                                tally->tree->branches[i].voters);
    if (root >= 0) {
        rondel__set_error("it is the root, but has joined");
        rondel__dispute_add(&dispute,
                            rondel__refusal_write(&room, RONDEL_ERR_STATE),
                            (rondel_range){root, 1});
    }
    return rondel__dispute_intern(
        &dispute, tally->registry,
        (rondel_bytes){ballot->key->text, ballot->key->size});
}

/* A call waits for a join as for a vote, but does not begin with it. Whoever
 * hears the outcome then knows a time that is later than the join's. */
static void count_absence(const rondel_tally *tally, rondel_ballot *ballot,
                          int branch)
{
    const rondel_arrival *join = &tally->joins[branch];

    if (join->stamp > ballot->last.stamp)
        rondel__arrival_merge(
            &ballot->last,
            &(rondel_arrival){.rank = join->rank, .stamp = join->stamp});
    ballot->last.absent += tally->tree->branches[branch].voters.count;
}

/* Disputes of two branches list different ranks, so they never look alike. */
static rondel_entry *outcome_of(rondel_tally *tally, rondel_ballot *ballot)
{
    rondel_entry *call = NULL;
    bool disputed = false;
    int root = -1;

    for (int i = 0; i < tally->tree->branch_count; i++) {
        rondel_entry *vote = ballot->votes[i];

        if (!vote)
            count_absence(tally, ballot, i);
        else if (!call)
            call = vote;
        else
            disputed |= vote != call;
    }
    if (call && !disputed && ballot->last.absent > 0)
        root = absent_root(tally, ballot, call);
    return !call || disputed || root >= 0 ? merge_dispute(tally, ballot, root)
                                          : rondel__entry_ref(call);
}

static void close_ballot(rondel_tally *tally, rondel_ballot *ballot)
{
    TAILQ_REMOVE(&tally->ripe, ballot, link);
    ballot->key->ballot = NULL;
    clear_votes(tally, ballot);
    if (tally->spare_count == MOST_SPARE_BALLOTS) {
        free(ballot);
        return;
    }
    TAILQ_INSERT_HEAD(&tally->spare, ballot, link);
    tally->spare_count++;
}

rondel_entry *rondel__tally_outcome(rondel_tally *tally, rondel_arrival *last)
{
    rondel_ballot *ballot = TAILQ_FIRST(&tally->ripe);
    rondel_entry *outcome = outcome_of(tally, ballot);

    *last = ballot->last;
    close_ballot(tally, ballot);
    return outcome;
}
