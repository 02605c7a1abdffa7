#include "coordinator/watchdog/report.h"

#include "core/util/util.h"

#include <inttypes.h>
#include <string.h>

enum { NO_WAIT = 0, UNLISTED = RONDEL_REPORT_MAX_LABELS, MAX_HOSTS = 3 };

void rondel__replies_begin(rondel_replies *replies, bool ask_all)
{
    *replies = (rondel_replies){.placement = replies->placement,
                                .hosts = replies->hosts,
                                .ranks = replies->ranks,
                                .stuck_ns = RONDEL_NEVER,
                                .blocked_ns = RONDEL_NEVER,
                                .label_count = 1};
    for (int rank = 0; rank < replies->placement->size; rank++) {
        rondel_rank_status *status = &replies->ranks[rank];

        status->asked =
            ask_all || status->needed || rank == replies->placement->rank;
        replies->outstanding += status->asked;
    }
}

/* Returns UNLISTED if the label is new and the table is full. */
static uint8_t intern_label(rondel_replies *replies, const char *label)
{
    int index = 0;

    while (index < replies->label_count &&
           strcmp(replies->labels[index], label) != 0)
        index++;
    if (index == replies->label_count && index < UNLISTED)
        memcpy(replies->labels[replies->label_count++], label,
               RONDEL_WAIT_LABEL_BYTES);
    return (uint8_t)index;
}

void rondel__replies_add(rondel_replies *replies,
                         const rondel_query_reply *reply)
{
    rondel_rank_status *status = &replies->ranks[reply->rank];
    const rondel_activity *activity = &reply->activity;

    if (!status->asked || status->replied)
        return;
    status->replied = true;
    status->no_progress = activity->no_progress;
    status->submitted = (uint8_t)reply->submitted;
    status->label_index = intern_label(replies, activity->label);
    replies->outstanding--;
    replies->draining |= status->needed && activity->draining;
    replies->silence_ns = rondel__max(replies->silence_ns, reply->silence_ns);
    replies->stuck_ns = rondel__min(replies->stuck_ns, activity->stuck_ns);
    replies->blocked_ns =
        rondel__min(replies->blocked_ns, activity->blocked_ns);
    if (reply->rank == replies->placement->rank)
        replies->sole_group = activity->sole_group;
    else if (activity->sole_group != replies->sole_group)
        replies->sole_group = RONDEL_EVERY_GROUP;
}

/* ---- Sets of ranks ---- */

typedef struct rank_set {
    const rondel_replies *replies;
    enum { SILENT, NO_PROGRESS, LACKS_CALL, UNRESPONSIVE, WAITS_IN } filter;
    int index; /* It names the call for LACKS_CALL, and the label for WAITS_IN.
                */
} rank_set;

static bool contains(const rank_set *set, int rank)
{
    const rondel_rank_status *status = &set->replies->ranks[rank];

    switch (set->filter) {
    case SILENT:
        return status->asked && !status->replied;
    case NO_PROGRESS:
        return status->replied && status->no_progress;
    case LACKS_CALL:
        return status->needed &&
               (!status->replied || !(status->submitted >> set->index & 1));
    case UNRESPONSIVE:
        return status->needed && (!status->replied || status->no_progress);
    default:
        return status->replied && status->label_index == set->index;
    }
}

static int next_rank(const void *context, int after)
{
    const rank_set *set = context;

    for (int rank = after + 1; rank < set->replies->placement->size; rank++)
        if (contains(set, rank))
            return rank;
    return -1;
}

static int count_ranks(const rank_set *set)
{
    int count = 0;

    for (int rank = 0; rank < set->replies->placement->size; rank++)
        count += contains(set, rank);
    return count;
}

static bool same_ranks(const rank_set *a, const rank_set *b)
{
    for (int rank = 0; rank < a->replies->placement->size; rank++)
        if (contains(a, rank) != contains(b, rank))
            return false;
    return true;
}

static bool has_rank_on(const rank_set *set, int node)
{
    const rondel_placement *placement = set->replies->placement;

    for (int at = placement->node_start[node];
         at < placement->node_start[node + 1]; at++)
        if (contains(set, placement->rank_at[at]))
            return true;
    return false;
}

bool rondel__replies_show_deadlock(const rondel_replies *replies,
                                   uint64_t stuck_ns)
{
    return replies->outstanding == 0 && replies->stuck_ns >= stuck_ns &&
           count_ranks(&(rank_set){replies, LACKS_CALL, 0}) > 0;
}

/* ---- The report's text ---- */

typedef struct report {
    const rondel_replies *replies;
    const char *separator;
    int clauses;
    rondel_text text;
} report;

static void begin_clause(report *self)
{
    if (self->clauses++ > 0)
        rondel__append(&self->text, "%s", self->separator);
}

/* Returns the size of the set. An empty set begins no clause. */
static int begin_clause_with(report *self, const rank_set *set)
{
    int count = count_ranks(set);

    if (count > 0) {
        begin_clause(self);
        rondel__append_ranks(&self->text, next_rank, set, count);
    }
    return count;
}

/* Network interfaces are listed only for hosts that are silent. */
static void append_hosts(report *self, const rank_set *set)
{
    int count = 0;

    for (int node = 0; node < self->replies->placement->node_count; node++) {
        const rondel_host *host = &self->replies->hosts[node];

        if (!has_rank_on(set, node) || ++count > MAX_HOSTS)
            continue;
        rondel__append(&self->text, "%s%s", count > 1 ? ", " : " on ",
                       host->name);
        if (set->filter == SILENT && *host->interfaces)
            rondel__append(&self->text, " (%s)", host->interfaces);
    }
    if (count > MAX_HOSTS)
        rondel__append(&self->text, " and %d more", count - MAX_HOSTS);
}

static uint64_t in_seconds(uint64_t ns)
{
    return (ns + RONDEL_SECOND / 2) / RONDEL_SECOND;
}

static void append_silent_ranks(report *self)
{
    rank_set silent = {self->replies, SILENT, 0};
    int count = begin_clause_with(self, &silent);

    if (count == 0)
        return;
    append_hosts(self, &silent);
    rondel__append(
        &self->text, " %s been silent for %" PRIu64 " s: frozen or cut off",
        count == 1 ? "has" : "have", in_seconds(self->replies->silence_ns));
}

static rank_set awaited_ranks(const report *self,
                              const rondel_longest_wait *wait, int call)
{
    rank_set missing = {self->replies, LACKS_CALL, call};

    return wait->kind == RONDEL_WAIT_MATCH && count_ranks(&missing) > 0
               ? missing
               : (rank_set){self->replies, UNRESPONSIVE, 0};
}

/* Describe one call, together with the later ones that wait for the same ranks.
 * Returns a bit for each of them. */
static unsigned append_calls(report *self, const rondel_longest_wait *wait,
                             int first)
{
    rank_set awaited = awaited_ranks(self, wait, first);
    unsigned calls = 0;

    begin_clause(self);
    for (int i = first; i < wait->calls.count; i++) {
        rank_set theirs = awaited_ranks(self, wait, i);

        if (!same_ranks(&awaited, &theirs))
            continue;
        rondel__append(&self->text, "%s%s", calls ? ", " : "", wait->labels[i]);
        calls |= 1U << i;
    }
    rondel__append(&self->text, " %s waited %s%" PRIu64 " s",
                   calls == 1U << first ? "has" : "have",
                   calls == 1 ? "" : "up to ", in_seconds(wait->age_ns));
    if (count_ranks(&awaited) == 0) {
        rondel__append(&self->text, ", though every rank is there");
        return calls;
    }
    rondel__append(&self->text, " for ");
    rondel__append_ranks(&self->text, next_rank, &awaited,
                         count_ranks(&awaited));
    append_hosts(self, &awaited);
    return calls;
}

static void append_longest_wait(report *self, const rondel_longest_wait *wait)
{
    unsigned listed = 0;

    for (int i = 0; i < wait->calls.count; i++)
        if (!(listed >> i & 1))
            listed |= append_calls(self, wait, i);
    if (wait->unlisted > 0)
        rondel__append(&self->text, " (%zu more pending)", wait->unlisted);
}

static void append_ranks_waiting_in(report *self, int label)
{
    int count =
        begin_clause_with(self, &(rank_set){self->replies, WAITS_IN, label});

    if (count > 0)
        rondel__append(
            &self->text, " %s waiting %s%s", count == 1 ? "is" : "are",
            label == NO_WAIT ? "for nothing" : "in ",
            label == UNLISTED ? "another call" : self->replies->labels[label]);
}

rondel_text rondel__stall_report(const rondel_replies *replies,
                                 const rondel_longest_wait *wait,
                                 const char *heading, const char *separator)
{
    report self = {.replies = replies, .separator = separator};
    unsigned listed = 1U << UNLISTED;

    rondel__append(&self.text, "%s", heading);
    append_silent_ranks(&self);
    if (wait)
        append_longest_wait(&self, wait);
    if (begin_clause_with(&self, &(rank_set){replies, NO_PROGRESS, 0}) > 0)
        rondel__append(&self.text,
                       ": a callback, an allocator or a driver call "
                       "holds the engine up");
    /* Go by rank, so that the order of the replies does not show. */
    for (int rank = 0; rank < replies->placement->size; rank++) {
        const rondel_rank_status *status = &replies->ranks[rank];

        if (status->replied && !(listed >> status->label_index & 1)) {
            append_ranks_waiting_in(&self, status->label_index);
            listed |= 1U << status->label_index;
        }
    }
    append_ranks_waiting_in(&self, UNLISTED);
    return self.text;
}
