#include "coordinator/protocol/tally.h"

#include "core/util/status.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_SPARE_CALLS = 4096 };

struct rondel_open_call {
    TAILQ_ENTRY(rondel_open_call) link;
    rondel_key *key;
    rondel_arrival last;
    bool empty;
    int missing;             /* branches that have not reported or joined */
    rondel_entry *reports[]; /* by branch; counted, or NULL */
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
    TAILQ_INIT(&tally->complete);
    TAILQ_INIT(&tally->spare);
    return tally->next_unnamed && tally->joined && tally->joins
               ? RONDEL_OK
               : rondel__no_memory("the tally");
}

static void clear_reports(rondel_tally *tally, rondel_open_call *open_call)
{
    for (int i = 0; i < tally->tree->branch_count; i++) {
        rondel__entry_unref(tally->registry, open_call->reports[i]);
        open_call->reports[i] = NULL;
    }
}

static void free_calls(rondel_tally *tally, struct rondel_open_calls *list)
{
    for (rondel_open_call *open_call = TAILQ_FIRST(list), *next; open_call;
         open_call = next) {
        next = TAILQ_NEXT(open_call, link);
        clear_reports(tally, open_call);
        free(open_call);
    }
}

void rondel__tally_destroy(rondel_tally *tally)
{
    free_calls(tally, &tally->named);
    free_calls(tally, &tally->unnamed);
    free_calls(tally, &tally->complete);
    free_calls(tally, &tally->spare);
    free(tally->joins);
    free(tally->joined);
    free(tally->next_unnamed);
}

/* ---- Reports ---- */

static struct rondel_open_calls *list_for(rondel_tally *tally,
                                          const rondel_key *key)
{
    return key->size > 0 ? &tally->named : &tally->unnamed;
}

static rondel_open_call *add_open_call(rondel_tally *tally, rondel_key *key)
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
    open_call->empty = true;
    open_call->missing = (int)branches - tally->joined_count;
    TAILQ_INSERT_TAIL(list, open_call, link);
    return open_call;
}

static rondel_open_call *find_unnamed(rondel_tally *tally, rondel_key *key,
                                      int branch)
{
    rondel_open_call *open_call = tally->next_unnamed[branch];

    if (!open_call) {
        open_call = add_open_call(tally, key);
        for (int i = 0; i < tally->tree->branch_count; i++)
            if (!tally->next_unnamed[i] && !tally->joined[i])
                tally->next_unnamed[i] = open_call;
    }
    if (open_call)
        tally->next_unnamed[branch] = TAILQ_NEXT(open_call, link);
    return open_call;
}

static void count_branch(rondel_tally *tally, rondel_open_call *open_call)
{
    struct rondel_open_calls *list = list_for(tally, open_call->key);

    if (--open_call->missing > 0)
        return;
    TAILQ_REMOVE(list, open_call, link);
    TAILQ_INSERT_TAIL(&tally->complete, open_call, link);
}

static void stop_waiting_for(rondel_tally *tally,
                             struct rondel_open_calls *list, int branch)
{
    for (rondel_open_call *open_call = TAILQ_FIRST(list), *next; open_call;
         open_call = next) {
        next = TAILQ_NEXT(open_call, link);
        if (!open_call->reports[branch])
            count_branch(tally, open_call);
    }
}

/* The last branch to join completes every open call. Then no branch counts as
 * joined any more. */
static void mark_joined(rondel_tally *tally, int branch)
{
    int branches = tally->tree->branch_count;

    stop_waiting_for(tally, &tally->named, branch);
    stop_waiting_for(tally, &tally->unnamed, branch);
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
        (key->open_call && key->open_call->reports[branch]))
        return rondel__fail(
            RONDEL_ERR_PROTOCOL, "rank %d reported \"%s\" out of turn",
            tree->placement->world_rank[tree->branches[branch].rank],
            key->text);
    if (key->size > 0 && !key->open_call)
        key->open_call = add_open_call(tally, key);
    open_call =
        key->size > 0 ? key->open_call : find_unnamed(tally, key, branch);
    if (!open_call)
        return rondel__no_memory("the tally");

    open_call->reports[branch] = rondel__entry_ref(entry);
    if (open_call->empty)
        open_call->last = *last;
    else
        rondel__arrival_merge(&open_call->last, last);
    open_call->empty = false;
    if (key->joins) {
        tally->joins[branch] = *last;
        mark_joined(tally, branch);
    }
    count_branch(tally, open_call);
    return RONDEL_OK;
}

/* ---- Outcomes ---- */

/* The position of the call's root if its branch has joined, and otherwise -1.
 */
static int absent_root_of(const rondel_tally *tally,
                          const rondel_open_call *open_call, rondel_bytes call)
{
    rondel_header header = rondel__signature_header(call);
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
            return open_call->reports[i] ? -1 : position;
    }
    return -1;
}

static int absent_root(const rondel_tally *tally,
                       const rondel_open_call *open_call,
                       const rondel_entry *entry)
{
    rondel_bytes rest = rondel__entry_signature(entry);
    int position = -1;

    while (position < 0 && rest.size > 0)
        position = absent_root_of(tally, open_call,
                                  rondel__signature_take_call(&rest));
    return position;
}

/* A root that has joined sends no report, so a refusal is added in its name. */
static rondel_entry *merge_mismatch(rondel_tally *tally,
                                    const rondel_open_call *open_call, int root)
{
    rondel_mismatch mismatch = {0};
    rondel_refusal room;

    for (int i = 0; i < tally->tree->branch_count; i++)
        if (open_call->reports[i])
            rondel__mismatch_add(&mismatch,
                                 rondel__entry_signature(open_call->reports[i]),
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

/* A join may be what a call waited for last, but never counts as its first
 * arrival. So the outcome's stamp is never earlier than the join's. */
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

/* The mismatches of two branches list different ranks, so they never compare
 * equal. */
static rondel_entry *outcome_of(rondel_tally *tally,
                                rondel_open_call *open_call)
{
    rondel_entry *call = NULL;
    bool differ = false;
    int root = -1;

    for (int i = 0; i < tally->tree->branch_count; i++) {
        rondel_entry *report = open_call->reports[i];

        if (!report)
            count_absence(tally, open_call, i);
        else if (!call)
            call = report;
        else
            differ |= report != call;
    }
    if (call && !differ && open_call->last.absent > 0)
        root = absent_root(tally, open_call, call);
    return !call || differ || root >= 0 ? merge_mismatch(tally, open_call, root)
                                        : rondel__entry_ref(call);
}

rondel_entry *rondel__tally_outcome(rondel_tally *tally, rondel_arrival *last)
{
    rondel_open_call *open_call = TAILQ_FIRST(&tally->complete);
    rondel_entry *outcome = outcome_of(tally, open_call);

    *last = open_call->last;
    TAILQ_REMOVE(&tally->complete, open_call, link);
    open_call->key->open_call = NULL;
    clear_reports(tally, open_call);
    if (tally->spare_count == MOST_SPARE_CALLS) {
        free(open_call);
    } else {
        TAILQ_INSERT_HEAD(&tally->spare, open_call, link);
        tally->spare_count++;
    }
    return outcome;
}
