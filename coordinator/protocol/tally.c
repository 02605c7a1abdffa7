#include "coordinator/protocol/tally.h"

#include "core/util/status.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_SPARE_BALLOTS = 4096 };

struct rondel_open_call {
    TAILQ_ENTRY(rondel_open_call) link;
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
            calloc((size_t)tree->branch_count, sizeof(rondel_open_call *)),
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

static void clear_votes(rondel_tally *tally, rondel_open_call *open_call)
{
    for (int i = 0; i < tally->tree->branch_count; i++) {
        rondel__entry_unref(tally->registry, open_call->votes[i]);
        open_call->votes[i] = NULL;
    }
}

static void free_ballots(rondel_tally *tally, struct rondel_open_calls *list)
{
    for (rondel_open_call *open_call = TAILQ_FIRST(list), *next; open_call;
         open_call = next) {
        next = TAILQ_NEXT(open_call, link);
        clear_votes(tally, open_call);
        free(open_call);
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

static struct rondel_open_calls *list_for(rondel_tally *tally,
                                          const rondel_key *key)
{
    return key->size > 0 ? &tally->named : &tally->unnamed;
}

static rondel_open_call *open_ballot(rondel_tally *tally, rondel_key *key)
{
    size_t branches = (size_t)tally->tree->branch_count;
    struct rondel_open_calls *list = list_for(tally, key);
    rondel_open_call *open_call = TAILQ_FIRST(&tally->spare);

    if (open_call) {
        TAILQ_REMOVE(&tally->spare, open_call, link);
        tally->spare_count--;
    } else {
        open_call =
            calloc(1, sizeof *open_call + branches * sizeof(rondel_entry *));
        if (!open_call)
            return NULL;
    }
    open_call->key = key;
    open_call->blank = true;
    open_call->missing = (int)branches - tally->joined_count;
    TAILQ_INSERT_TAIL(list, open_call, link);
    return open_call;
}

static rondel_open_call *named_ballot(rondel_tally *tally, rondel_key *key)
{
    if (!key->open_call)
        key->open_call = open_ballot(tally, key);
    return key->open_call;
}

static rondel_open_call *unnamed_ballot(rondel_tally *tally, rondel_key *key,
                                        int branch)
{
    rondel_open_call *open_call = tally->next_unnamed[branch];

    if (!open_call) {
        open_call = open_ballot(tally, key);
        for (int i = 0; i < tally->tree->branch_count; i++)
            if (!tally->next_unnamed[i] && !tally->joined[i])
                tally->next_unnamed[i] = open_call;
    }
    if (open_call)
        tally->next_unnamed[branch] = TAILQ_NEXT(open_call, link);
    return open_call;
}

static void count_one(rondel_tally *tally, rondel_open_call *open_call)
{
    struct rondel_open_calls *list = list_for(tally, open_call->key);

    if (--open_call->missing > 0)
        return;
    TAILQ_REMOVE(list, open_call, link);
    TAILQ_INSERT_TAIL(&tally->ripe, open_call, link);
}

static void excuse_from(rondel_tally *tally, struct rondel_open_calls *list,
                        int branch)
{
    for (rondel_open_call *open_call = TAILQ_FIRST(list), *next; open_call;
         open_call = next) {
        next = TAILQ_NEXT(open_call, link);
        if (!open_call->votes[branch])
            count_one(tally, open_call);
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

rondel_status rondel__tally_add(rondel_tally *tally, int branch,
                                rondel_entry *entry, const rondel_arrival *last)
{
    const rondel_tree *tree = tally->tree;
    rondel_key *key = entry->key;
    rondel_open_call *open_call;

    if (tally->joined[branch] ||
        (key->open_call && key->open_call->votes[branch]))
        return rondel__fail(
            RONDEL_ERR_PROTOCOL, "rank %d reported \"%s\" out of turn",
            tree->placement->world_rank[tree->branches[branch].rank],
            key->text);
    open_call = key->size > 0 ? named_ballot(tally, key)
                              : unnamed_ballot(tally, key, branch);
    if (!open_call)
        return rondel__no_memory("the tally");

    open_call->votes[branch] = rondel__entry_ref(entry);
    if (open_call->blank)
        open_call->last = *last;
    else
        rondel__arrival_merge(&open_call->last, last);
    open_call->blank = false;
    if (key->joins) {
        tally->joins[branch] = *last;
        excuse(tally, branch);
    }
    count_one(tally, open_call);
    return RONDEL_OK;
}

/* ---- Outcomes ---- */

/* The position of the call's root, if its branch has no vote; otherwise -1. */
static int absent_root(const rondel_tally *tally,
                       const rondel_open_call *open_call,
                       const rondel_entry *call)
{
    rondel_header header =
        rondel__signature_header(rondel__entry_signature(call));
    const rondel_tree *tree = tally->tree;
    int position;

    if (!rondel__is_rooted(rondel__traits(header.kind)) || header.root < 0 ||
        header.root >= tree->placement->size)
        return -1;
    position = tree->placement->position_of[header.root];
    for (int i = 0; i < tree->branch_count; i++) {
        rondel_range positions = tree->branches[i].positions;

        if (position >= positions.first &&
            position - positions.first < positions.count)
            return open_call->votes[i] ? -1 : position;
    }
    return -1;
}

/* A root that has joined cannot speak, so it is spoken for. */
static rondel_entry *merge_dispute(rondel_tally *tally,
                                   const rondel_open_call *open_call, int root)
{
    rondel_mismatch mismatch = {0};
    rondel_refusal room;

    for (int i = 0; i < tally->tree->branch_count; i++)
        if (open_call->votes[i])
            rondel__mismatch_add(&mismatch,
                                 rondel__entry_signature(open_call->votes[i]),
                                 tally->tree->branches[i].positions);
    if (root >= 0) {
        rondel__set_error("it is the root, but has joined");
        rondel__mismatch_add(&mismatch,
                             rondel__refusal_write(&room, RONDEL_ERR_STATE),
                             (rondel_range){root, 1});
    }
    return rondel__mismatch_intern(
        &mismatch, tally->registry,
        (rondel_bytes){open_call->key->text, open_call->key->size});
}

/* A call waits for a join as for a vote, but does not begin with it. Whoever
 * hears the outcome then knows a time that is later than the join's. */
static void count_absence(const rondel_tally *tally,
                          rondel_open_call *open_call, int branch)
{
    const rondel_arrival *join = &tally->joins[branch];

    if (join->stamp > open_call->last.stamp)
        rondel__arrival_merge(
            &open_call->last,
            &(rondel_arrival){.rank = join->rank, .stamp = join->stamp});
    open_call->last.absent += tally->tree->branches[branch].positions.count;
}

/* Disputes of two branches list different ranks, so they never look alike. */
static rondel_entry *outcome_of(rondel_tally *tally,
                                rondel_open_call *open_call)
{
    rondel_entry *call = NULL;
    bool disputed = false;
    int root = -1;

    for (int i = 0; i < tally->tree->branch_count; i++) {
        rondel_entry *vote = open_call->votes[i];

        if (!vote)
            count_absence(tally, open_call, i);
        else if (!call)
            call = vote;
        else
            disputed |= vote != call;
    }
    if (call && !disputed && open_call->last.absent > 0)
        root = absent_root(tally, open_call, call);
    return !call || disputed || root >= 0
               ? merge_dispute(tally, open_call, root)
               : rondel__entry_ref(call);
}

static void close_ballot(rondel_tally *tally, rondel_open_call *open_call)
{
    TAILQ_REMOVE(&tally->ripe, open_call, link);
    open_call->key->open_call = NULL;
    clear_votes(tally, open_call);
    if (tally->spare_count == MOST_SPARE_BALLOTS) {
        free(open_call);
        return;
    }
    TAILQ_INSERT_HEAD(&tally->spare, open_call, link);
    tally->spare_count++;
}

rondel_entry *rondel__tally_outcome(rondel_tally *tally, rondel_arrival *last)
{
    rondel_open_call *open_call = TAILQ_FIRST(&tally->ripe);
    rondel_entry *outcome = outcome_of(tally, open_call);

    *last = open_call->last;
    close_ballot(tally, open_call);
    return outcome;
}
