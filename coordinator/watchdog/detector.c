#include "coordinator/watchdog/detector.h"

#include "core/containers/hash.h"

#include <string.h>

enum { BEATS_PER_STALL = 8, STALLS_TO_FAIL = 5 };

#define DEADLOCK_NS (10 * RONDEL_SECOND)
#define LONGEST_GRACE_NS (5 * RONDEL_SECOND)

/* ---- Neighbours ---- */

static int rank_after(const rondel_watch *self, int64_t steps)
{
    const rondel_placement *placement = self->placement;
    int64_t position = placement->position_of[placement->rank];

    return placement
        ->rank_at[(position + placement->size + steps) % placement->size];
}

static void add_neighbour(rondel_watch *self, int rank)
{
    for (int i = 0; i < self->neighbour_count; i++)
        if (self->neighbours[i] == rank)
            return;
    self->neighbours[self->neighbour_count++] = rank;
}

rondel_status rondel__watch_init(rondel_watch *self, const rondel_host *hosts)
{
    for (int64_t step = 1; step < self->placement->size; step *= 2) {
        add_neighbour(self, rank_after(self, step));
        add_neighbour(self, rank_after(self, -step));
        self->levels++;
    }
    self->ward = self->placement->size > 1 ? rank_after(self, -1) : -1;
    self->due_ns = self->deadlock_at_ns = RONDEL_NEVER;
    return rondel__findings_init(&self->findings, self->placement, hosts);
}

void rondel__watch_destroy(rondel_watch *self)
{
    rondel__findings_destroy(&self->findings);
}

static void flood(rondel_watch *self, const rondel_signal *signal, int except)
{
    for (int i = 0; !self->parted && i < self->neighbour_count; i++)
        if (self->neighbours[i] != except)
            self->ops->send(self->context, self->neighbours[i], signal);
}

/* To all that this rank's own roll call asks. */
static void proclaim(rondel_watch *self, const rondel_signal *signal)
{
    flood(self, signal, -1);
    for (int rank = 0; self->parted && rank < self->placement->size; rank++)
        if (self->findings.ranks[rank].asked && rank != self->placement->rank)
            self->ops->send(self->context, rank, signal);
}

void rondel__watch_part(rondel_watch *self)
{
    flood(self, &(rondel_signal){.type = RONDEL_SIGNAL_BYE}, -1);
    self->parted = true;
    self->calling = false;
    self->ward = -1;
}

/* ---- Heartbeats ---- */

static bool reports(const rondel_watch *self)
{
    return self->stall_ns != RONDEL_NEVER;
}

/* The first goes to all neighbours, to open the links. */
static void beat(rondel_watch *self)
{
    rondel_signal signal = {.type = RONDEL_SIGNAL_BEAT};

    if (self->parted || self->levels == 0 || self->now_ns < self->beat_at_ns)
        return;
    if (self->greeted)
        self->ops->send(self->context, rank_after(self, 1), &signal);
    else
        flood(self, &signal, -1);
    self->greeted = true;
    self->beat_at_ns = self->now_ns + self->stall_ns / BEATS_PER_STALL;
}

static uint64_t deaf_ns(const rondel_watch *self)
{
    return self->ward >= 0 && reports(self) ? self->now_ns - self->heard_ns : 0;
}

static bool ward_is_silent(const rondel_watch *self)
{
    return deaf_ns(self) >= self->stall_ns;
}

static bool ward_is_lost(const rondel_watch *self)
{
    return deaf_ns(self) / STALLS_TO_FAIL >= self->stall_ns;
}

/* ---- Being called ---- */

static bool outranks(rondel_roll a, rondel_roll b)
{
    if (a.serial != b.serial)
        return a.serial > b.serial;
    return a.purpose != b.purpose ? a.purpose > b.purpose : a.caller < b.caller;
}

static rondel_signal answer_to(const rondel_watch *self,
                               const rondel_signal *call)
{
    return (rondel_signal){
        .type = RONDEL_SIGNAL_ANSWER,
        .roll = call->roll,
        .answer = {.rank = self->placement->rank,
                   .made = self->ops->has_made(self->context, &call->question),
                   .deaf_ns = deaf_ns(self),
                   .activity = self->activity}};
}

/* After parting, a roll call about another group misses whom this rank needs.
 */
static bool speaks_for(const rondel_watch *self, const rondel_signal *call)
{
    return !self->parted ||
           call->question.group == self->subject.question.group;
}

/* A caller that wants to fail may itself be lost, so others soon try again. */
static void heed(rondel_watch *self, const rondel_signal *call, int route)
{
    rondel_purpose purpose = call->roll.purpose;

    self->roll = call->roll;
    self->route = route;
    self->roll_ns = self->now_ns;
    self->brisk_until_ns = self->now_ns + 2 * call->grace_ns;
    self->calling = false;
    self->due_ns = RONDEL_NEVER;
    if (speaks_for(self, call))
        self->deadlock_at_ns = RONDEL_NEVER;
    if (purpose >= RONDEL_TO_REPORT && reports(self) && speaks_for(self, call))
        self->report_after_ns =
            self->now_ns + rondel__max(self->stall_ns, 3 * call->grace_ns / 2);
    if (purpose == RONDEL_TO_FAIL)
        self->fail_after_ns = self->now_ns + 3 * call->grace_ns;
    if (purpose == RONDEL_TO_DUMP) {
        self->dump_wanted = false;
        self->ops->dump(self->context);
    }
}

/* After parting, ranks hear different calls, and their serials drift apart. */
static void on_call(rondel_watch *self, int from, const rondel_signal *call)
{
    rondel_signal answer;

    if (outranks(call->roll, self->roll)) {
        flood(self, call, from);
        heed(self, call, from);
    } else if (!self->parted || from != call->roll.caller) {
        return;
    }
    answer = answer_to(self, call);
    self->ops->send(self->context, from, &answer);
}

static void on_answer(rondel_watch *self, const rondel_signal *signal)
{
    if (outranks(signal->roll, self->roll) ||
        outranks(self->roll, signal->roll))
        return;
    if (self->calling) {
        rondel__findings_add(&self->findings, &signal->answer);
        self->close_at_ns = self->now_ns + self->grace_ns;
    } else if (self->route >= 0 && !self->parted) {
        self->ops->send(self->context, self->route, signal);
    }
}

static bool deserts_all(const rondel_verdict *verdict)
{
    return verdict->group == RONDEL_EVERY_GROUP && verdict->deserted;
}

static void on_verdict(rondel_watch *self, int from,
                       const rondel_signal *signal)
{
    if (outranks(signal->roll, self->judged)) {
        self->judged = signal->roll;
        flood(self, signal, from);
    } else if (!self->parted) {
        return;
    }
    self->condemned |= deserts_all(&signal->verdict);
    self->ops->condemn(self->context, signal->roll.caller, &signal->verdict);
}

static void on_bye(rondel_watch *self, int from)
{
    self->goodbyes++;
    if (from == self->ward)
        self->ward = -1;
}

void rondel__watch_receive(rondel_watch *self, int from,
                           const rondel_signal *signal)
{
    if (from == self->ward)
        self->heard_ns = self->now_ns;
    if (signal->type == RONDEL_SIGNAL_BYE)
        on_bye(self, from);
    else if (signal->type == RONDEL_SIGNAL_CALL)
        on_call(self, from, signal);
    else if (signal->type == RONDEL_SIGNAL_ANSWER)
        on_answer(self, signal);
    else if (signal->type == RONDEL_SIGNAL_VERDICT)
        on_verdict(self, from, signal);
}

/* ---- Calling ---- */

static void look(rondel_watch *self, rondel_attendance *ranks)
{
    self->subject = (rondel_subject){.limit_ns = RONDEL_NEVER};
    self->activity = (rondel_activity){0};
    self->ops->look(self->context, &self->subject, &self->activity, ranks);
}

static uint64_t deadlock_ns(const rondel_watch *self)
{
    return rondel__min(DEADLOCK_NS, self->stall_ns);
}

/* A rank counts as stuck at half the time at which it would call. So the last
 * rank to get stuck either was counted in a roll call, or holds one itself. */
static bool suspects_deadlock(const rondel_watch *self)
{
    uint64_t stuck_ns = self->activity.stuck_ns;

    return reports(self) && stuck_ns >= deadlock_ns(self) &&
           self->roll_ns + stuck_ns < self->now_ns + deadlock_ns(self) / 2;
}

static bool is_overdue(const rondel_subject *subject)
{
    return subject->age_ns >= subject->limit_ns;
}

static rondel_purpose cause_to_call(const rondel_watch *self)
{
    if (self->condemned)
        return RONDEL_TO_DO_NOTHING;
    if ((is_overdue(&self->subject) || ward_is_lost(self) ||
         (self->now_ns >= self->deadlock_at_ns &&
          self->activity.blocked_ns > 0)) &&
        self->now_ns >= self->fail_after_ns)
        return RONDEL_TO_FAIL;
    if (self->dump_wanted)
        return RONDEL_TO_DUMP;
    if ((self->subject.age_ns >= self->stall_ns || ward_is_silent(self)) &&
        self->now_ns >= self->report_after_ns)
        return RONDEL_TO_REPORT;
    return suspects_deadlock(self) ? RONDEL_TO_CHECK : RONDEL_TO_DO_NOTHING;
}

/* Many ranks find cause at once. Half of them hold back longest, a quarter a
 * little less, and so on, so that few have called before all have heard. */
static uint64_t hesitation_ns(const rondel_watch *self)
{
    int rank = self->placement->rank;
    uint64_t luck = rank ? rondel__hash(0, &rank, sizeof rank) : 0;
    int turns = self->levels;

    for (; turns > 0 && luck % 2 == 0; turns--)
        luck /= 2;
    return (uint64_t)turns * 2 * RONDEL_WATCH_TICK_NS;
}

static uint64_t grace_ns(const rondel_watch *self)
{
    uint64_t shortest_ns = rondel__min(self->stall_ns, self->subject.limit_ns);

    return rondel__max((uint64_t)(self->levels + 3) * RONDEL_WATCH_TICK_NS,
                       rondel__min(shortest_ns / 2, LONGEST_GRACE_NS));
}

static void call_roll(rondel_watch *self, rondel_purpose purpose)
{
    rondel_findings *findings = &self->findings;
    rondel_signal call = {
        .type = RONDEL_SIGNAL_CALL,
        .roll = {self->roll.serial + 1, purpose, self->placement->rank}};
    rondel_signal own;

    rondel__findings_clear(findings);
    look(self, findings->ranks);
    rondel__findings_open(findings, !self->parted);
    if (self->ward >= 0 && !findings->ranks[self->ward].asked)
        self->ward = -1;
    self->asked = self->subject;
    call.question = self->asked.question;
    call.grace_ns = self->grace_ns = grace_ns(self);
    proclaim(self, &call);
    heed(self, &call, -1);

    own = answer_to(self, &call);
    rondel__findings_add(findings, &own.answer);
    self->calling = true;
    self->close_at_ns = self->now_ns + self->grace_ns;
}

static void consider_calling(rondel_watch *self)
{
    rondel_purpose purpose = cause_to_call(self);

    if (purpose == RONDEL_TO_DO_NOTHING) {
        self->due_ns = RONDEL_NEVER;
        return;
    }
    self->due_ns = rondel__min(self->due_ns, self->now_ns);
    if (self->now_ns - self->due_ns >= hesitation_ns(self))
        call_roll(self, purpose);
}

/* ---- Concluding ---- */

/* NULL if that wait has ended during the roll call. */
static const rondel_subject *lasting_subject(const rondel_watch *self)
{
    const rondel_subject *now = &self->subject;
    const rondel_subject *then = &self->asked;

    return now->kind != RONDEL_WAIT_NONE && now->kind == then->kind &&
                   now->question.group == then->question.group &&
                   now->question.calls[0] == then->question.calls[0] &&
                   now->age_ns >= then->age_ns
               ? then
               : NULL;
}

static void report(rondel_watch *self, const rondel_subject *subject,
                   const char *heading)
{
    rondel_text text = {0};

    rondel__say(&text, "%s", heading);
    rondel__findings_say(&self->findings, subject, "\n    ", &text);
    self->ops->report(self->context, self->roll.purpose, text.bytes);
}

static const char *limit_passed(const rondel_subject *overdue)
{
    if (!overdue)
        return "gave up (5 times RONDEL_STALL_SECONDS): ";
    return overdue->kind == RONDEL_WAIT_END
               ? "gave up (RONDEL_SHUTDOWN_SECONDS): "
               : "gave up (RONDEL_TIMEOUT_SECONDS): ";
}

static void give_verdict(rondel_watch *self, const rondel_subject *subject,
                         const char *heading, uint64_t group, bool deserted)
{
    rondel_signal signal = {.type = RONDEL_SIGNAL_VERDICT,
                            .roll = self->roll,
                            .verdict = {group, deserted}};
    rondel_verdict *verdict = &signal.verdict;
    rondel_text text = {0};

    rondel__say(&text, "%s", heading);
    rondel__findings_say(&self->findings, subject, "; ", &text);
    memcpy(verdict->text, text.bytes, sizeof verdict->text - 1);

    report(self, subject, heading);
    self->judged = signal.roll;
    proclaim(self, &signal);
    self->condemned |= deserts_all(verdict);
    self->ops->condemn(self->context, signal.roll.caller, verdict);
}

/* With a rank silent, the world could not end either, so everything fails. */
static void time_out(rondel_watch *self, const rondel_subject *subject,
                     const rondel_subject *overdue)
{
    bool silence = self->findings.unanswered > 0;

    give_verdict(self, subject, limit_passed(overdue),
                 overdue && !silence ? overdue->question.group
                                     : RONDEL_EVERY_GROUP,
                 !overdue || silence || overdue->kind == RONDEL_WAIT_END);
}

/* How much longer all ranks may stay blocked; RONDEL_NEVER if they are not.
 * After parting only one group is asked, whose members might wait for others.
 */
static uint64_t time_to_deadlock(const rondel_watch *self,
                                 const rondel_subject *subject)
{
    const rondel_findings *findings = &self->findings;
    uint64_t limit_ns = STALLS_TO_FAIL * self->stall_ns;

    if (!subject || !reports(self) || findings->blocked_ns == 0 ||
        !rondel__findings_deadlocked(findings, 0) ||
        (self->parted && findings->sole_group == RONDEL_EVERY_GROUP))
        return RONDEL_NEVER;
    return limit_ns - rondel__min(findings->blocked_ns, limit_ns);
}

static void end_deadlock(rondel_watch *self, const rondel_subject *subject)
{
    give_verdict(self, subject,
                 "gave up (5 times RONDEL_STALL_SECONDS): every rank is "
                 "blocked, and nothing matches: ",
                 self->parted ? subject->question.group : RONDEL_EVERY_GROUP,
                 false);
}

static void adopt_ward(rondel_watch *self)
{
    for (int rank = 0; self->ward < 0 && rank < self->placement->size; rank++) {
        const rondel_attendance *at = &self->findings.ranks[rank];

        if (at->asked && !at->answered) {
            self->ward = rank;
            self->heard_ns = self->roll_ns;
        }
    }
}

static void note_silence(rondel_watch *self)
{
    rondel_findings *findings = &self->findings;

    if (ward_is_silent(self))
        rondel__findings_strike(findings, self->ward);
    findings->silent_ns =
        rondel__max(findings->silent_ns, self->now_ns - self->roll_ns);
    adopt_ward(self);
}

static void conclude(rondel_watch *self)
{
    const rondel_subject *subject = lasting_subject(self);
    bool excused =
        subject && subject->kind == RONDEL_WAIT_END && self->findings.busy;
    const rondel_subject *overdue =
        subject && is_overdue(subject) && !excused ? subject : NULL;
    rondel_purpose purpose = self->roll.purpose;
    uint64_t left_ns;

    self->calling = false;
    note_silence(self);
    left_ns = time_to_deadlock(self, subject);
    if (left_ns != RONDEL_NEVER)
        self->deadlock_at_ns = self->now_ns + left_ns;
    if (purpose == RONDEL_TO_FAIL) {
        if (overdue || ward_is_lost(self))
            time_out(self, subject, overdue);
        else if (left_ns == 0)
            end_deadlock(self, subject);
    } else if (purpose == RONDEL_TO_DUMP) {
        report(self, NULL, "on request: ");
    } else if (subject && rondel__findings_deadlocked(&self->findings,
                                                      deadlock_ns(self) / 2)) {
        report(self, subject, "every rank is waiting, and nothing matches: ");
    } else if (purpose == RONDEL_TO_REPORT &&
               ((subject && subject->age_ns >= self->stall_ns) ||
                ward_is_silent(self))) {
        report(self, subject, "");
    }
}

void rondel__watch_tick(rondel_watch *self, uint64_t now_ns)
{
    self->now_ns = now_ns;
    look(self, NULL);
    beat(self);
    if (self->parted && self->subject.kind == RONDEL_WAIT_NONE)
        self->ward = -1;
    if (!self->calling)
        consider_calling(self);
    if (self->calling &&
        (self->findings.unanswered == 0 || now_ns >= self->close_at_ns))
        conclude(self);
}
