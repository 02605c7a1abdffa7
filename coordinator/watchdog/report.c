#include "coordinator/watchdog/report.h"

#include "core/util/util.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { IDLE = 0, UNLISTED = RONDEL_ACTIVITIES, MOST_HOSTS = 3 };

rondel_status rondel__findings_init(rondel_findings *findings,
                                    const rondel_placement *placement,
                                    const rondel_host *hosts)
{
    *findings = (rondel_findings){
        .placement = placement,
        .hosts = hosts,
        .ranks = calloc((size_t)placement->size, sizeof *findings->ranks)};
    return findings->ranks ? RONDEL_OK : rondel__no_memory("the watchdog");
}

void rondel__findings_destroy(rondel_findings *findings)
{
    free(findings->ranks);
}

void rondel__findings_clear(rondel_findings *findings)
{
    memset(findings->ranks, 0,
           (size_t)findings->placement->size * sizeof *findings->ranks);
    findings->unanswered = 0;
    findings->busy = false;
    findings->silent_ns = 0;
    findings->stuck_ns = findings->blocked_ns = RONDEL_NEVER;
    findings->activity_count = 1;
}

void rondel__findings_open(rondel_findings *findings, bool asking_all)
{
    for (int rank = 0; rank < findings->placement->size; rank++) {
        rondel_attendance *at = &findings->ranks[rank];

        at->asked =
            asking_all || at->needed || rank == findings->placement->rank;
        findings->unanswered += at->asked;
    }
}

static uint8_t classify(rondel_findings *findings, const char *label)
{
    int index = 0;

    while (index < findings->activity_count &&
           strcmp(findings->activities[index], label) != 0)
        index++;
    if (index == findings->activity_count && index < UNLISTED)
        memcpy(findings->activities[findings->activity_count++], label,
               RONDEL_WAIT_LABEL_BYTES);
    return (uint8_t)index;
}

void rondel__findings_add(rondel_findings *findings,
                          const rondel_answer *answer)
{
    rondel_attendance *at = &findings->ranks[answer->rank];

    if (!at->asked || at->answered)
        return;
    at->answered = true;
    at->held = answer->activity.held;
    at->made = (uint8_t)answer->made;
    at->activity = classify(findings, answer->activity.label);
    findings->unanswered--;
    findings->busy |= at->needed && answer->activity.busy;
    findings->silent_ns = rondel__max(findings->silent_ns, answer->deaf_ns);
    findings->stuck_ns =
        rondel__min(findings->stuck_ns, answer->activity.stuck_ns);
    findings->blocked_ns =
        rondel__min(findings->blocked_ns, answer->activity.blocked_ns);
    /* The caller's own answer comes first. */
    if (answer->rank == findings->placement->rank)
        findings->sole_group = answer->activity.sole_group;
    else if (answer->activity.sole_group != findings->sole_group)
        findings->sole_group = RONDEL_EVERY_GROUP;
}

void rondel__findings_strike(rondel_findings *findings, int rank)
{
    findings->unanswered += findings->ranks[rank].answered;
    findings->ranks[rank].answered = false;
}

/* ---- Sets of ranks ---- */

typedef enum trait { SILENT, HELD, MISSING, OUT_OF_ACTION, DOING } trait;

typedef struct set {
    const rondel_findings *findings;
    trait trait;
    int index; /* of the call that is MISSING, or of what they are DOING */
} set;

static bool has(const set *ranks, int rank)
{
    const rondel_attendance *at = &ranks->findings->ranks[rank];

    switch (ranks->trait) {
    case SILENT:
        return at->asked && !at->answered;
    case HELD:
        return at->answered && at->held;
    case MISSING:
        return at->needed && (!at->answered || !(at->made >> ranks->index & 1));
    case OUT_OF_ACTION:
        return at->needed && (!at->answered || at->held);
    default:
        return at->answered && at->activity == ranks->index;
    }
}

static int next_in(const void *context, int after)
{
    const set *ranks = context;

    for (int rank = after + 1; rank < ranks->findings->placement->size; rank++)
        if (has(ranks, rank))
            return rank;
    return -1;
}

static int size_of(const set *ranks)
{
    int count = 0;

    for (int rank = 0; rank < ranks->findings->placement->size; rank++)
        count += has(ranks, rank);
    return count;
}

static bool same_ranks(const set *a, const set *b)
{
    for (int rank = 0; rank < a->findings->placement->size; rank++)
        if (has(a, rank) != has(b, rank))
            return false;
    return true;
}

static bool is_on(const set *ranks, int node)
{
    const rondel_placement *placement = ranks->findings->placement;

    for (int at = placement->node_start[node];
         at < placement->node_start[node + 1]; at++)
        if (has(ranks, placement->rank_at[at]))
            return true;
    return false;
}

bool rondel__findings_deadlocked(const rondel_findings *findings,
                                 uint64_t stuck_ns)
{
    return findings->unanswered == 0 && findings->stuck_ns >= stuck_ns &&
           size_of(&(set){findings, MISSING, 0}) > 0;
}

/* ---- Words ---- */

typedef struct report {
    const rondel_findings *findings;
    rondel_text *out;
    const char *joint;
    bool begun;
} report;

static void begin_clause(report *self)
{
    if (self->begun)
        rondel__say(self->out, "%s", self->joint);
    self->begun = true;
}

/* The way to a host matters only if it cannot be heard. */
static void say_hosts(const report *self, const set *ranks)
{
    int count = 0;

    for (int node = 0; node < self->findings->placement->node_count; node++) {
        const rondel_host *host = &self->findings->hosts[node];

        if (!is_on(ranks, node) || ++count > MOST_HOSTS)
            continue;
        rondel__say(self->out, "%s%s", count > 1 ? ", " : " on ", host->name);
        if (ranks->trait == SILENT && *host->interfaces)
            rondel__say(self->out, " (%s)", host->interfaces);
    }
    if (count > MOST_HOSTS)
        rondel__say(self->out, " and %d more", count - MOST_HOSTS);
}

/* Gives how many there are, and says nothing if none. */
static int begin_with_ranks(report *self, const set *ranks)
{
    int count = size_of(ranks);

    if (count > 0) {
        begin_clause(self);
        rondel__say_ranks(self->out, next_in, ranks, count);
    }
    return count;
}

static uint64_t in_seconds(uint64_t ns)
{
    return (ns + RONDEL_SECOND / 2) / RONDEL_SECOND;
}

static void say_silent(report *self)
{
    set silent = {self->findings, SILENT, 0};
    int count = begin_with_ranks(self, &silent);

    if (count == 0)
        return;
    say_hosts(self, &silent);
    rondel__say(
        self->out, " %s been silent for %" PRIu64 " s: frozen or cut off",
        count == 1 ? "has" : "have", in_seconds(self->findings->silent_ns));
}

static void say_held(report *self)
{
    if (begin_with_ranks(self, &(set){self->findings, HELD, 0}) > 0)
        rondel__say(self->out, ": a callback, an allocator or a driver call "
                               "holds the engine up");
}

static set culprits(const report *self, const rondel_subject *subject, int call)
{
    set missing = {self->findings, MISSING, call};

    return subject->kind == RONDEL_WAIT_MATCH && size_of(&missing) > 0
               ? missing
               : (set){self->findings, OUT_OF_ACTION, 0};
}

/* One call, and the later ones that wait for the same ranks. Gives their bits.
 */
static unsigned say_calls(report *self, const rondel_subject *subject,
                          int first)
{
    set awaited = culprits(self, subject, first);
    unsigned calls = 0;

    begin_clause(self);
    for (int i = first; i < subject->question.count; i++) {
        set theirs = culprits(self, subject, i);

        if (!same_ranks(&awaited, &theirs))
            continue;
        rondel__say(self->out, "%s%s", calls ? ", " : "", subject->labels[i]);
        calls |= 1U << i;
    }
    rondel__say(self->out, " %s waited %s%" PRIu64 " s",
                calls == 1U << first ? "has" : "have",
                calls == 1 ? "" : "up to ", in_seconds(subject->age_ns));
    if (size_of(&awaited) == 0) {
        rondel__say(self->out, ", though every rank is there");
        return calls;
    }
    rondel__say(self->out, " for ");
    rondel__say_ranks(self->out, next_in, &awaited, size_of(&awaited));
    say_hosts(self, &awaited);
    return calls;
}

static void say_subject(report *self, const rondel_subject *subject)
{
    unsigned said = 0;

    for (int i = 0; i < subject->question.count; i++)
        if (!(said >> i & 1))
            said |= say_calls(self, subject, i);
    if (subject->others > 0)
        rondel__say(self->out, " (%zu more pending)", subject->others);
}

static void say_activity(report *self, int index)
{
    int count = begin_with_ranks(self, &(set){self->findings, DOING, index});

    if (count > 0 && index == IDLE)
        rondel__say(self->out, " %s waiting for nothing",
                    count == 1 ? "is" : "are");
    else if (count > 0)
        rondel__say(self->out, " %s waiting in %s", count == 1 ? "is" : "are",
                    index == UNLISTED ? "another call"
                                      : self->findings->activities[index]);
}

/* In the order of their lowest ranks, whatever the order of the answers. */
static void say_activities(report *self)
{
    const rondel_findings *findings = self->findings;
    unsigned said = 1U << UNLISTED;

    for (int rank = 0; rank < findings->placement->size; rank++) {
        const rondel_attendance *at = &findings->ranks[rank];

        if (at->answered && !(said >> at->activity & 1)) {
            say_activity(self, at->activity);
            said |= 1U << at->activity;
        }
    }
    say_activity(self, UNLISTED);
}

void rondel__findings_say(const rondel_findings *findings,
                          const rondel_subject *subject, const char *joint,
                          rondel_text *out)
{
    report self = {.findings = findings, .out = out, .joint = joint};

    say_silent(&self);
    if (subject)
        say_subject(&self, subject);
    say_held(&self);
    say_activities(&self);
}
