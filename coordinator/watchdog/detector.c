#include "coordinator/watchdog/detector.h"

#include "core/containers/hash.h"

#include <string.h>

enum { STALLS_TO_ABORT = 5 };

#define DEADLOCK_CHECK_NS (10 * RONDEL_SECOND)
#define AWAITED_NS RONDEL_SECOND
#define GAVE_UP_ON_STALL "gave up (5 times RONDEL_STALL_SECONDS): "

static bool peer_is_silent(const rondel_detector *self)
{
    return rondel__heartbeat_silence_ns(self) >= self->stall_ns;
}

static bool peer_is_lost(const rondel_detector *self)
{
    return rondel__heartbeat_silence_ns(self) / STALLS_TO_ABORT >=
           self->stall_ns;
}

static uint64_t deadlock_check_ns(const rondel_detector *self)
{
    return rondel__min(DEADLOCK_CHECK_NS, self->stall_ns);
}

static void inspect(rondel_detector *self, rondel_rank_status *ranks)
{
    self->wait = (rondel_longest_wait){.limit_ns = RONDEL_NEVER};
    self->activity = (rondel_activity){0};
    self->ops->inspect(self->context, &self->wait, &self->activity, ranks);
}

/* ---- When to start a query ---- */

/* A query counts a rank as stuck after half the time at which that rank would
 * start one. So the last rank to get stuck was either counted as stuck by the
 * latest query, or starts a query itself. */
static bool suspects_deadlock(const rondel_detector *self)
{
    uint64_t stuck_ns = self->activity.stuck_ns;
    uint64_t check_ns = deadlock_check_ns(self);

    return self->stall_ns != RONDEL_NEVER && stuck_ns >= check_ns &&
           self->query_seen_ns + stuck_ns < self->now_ns + check_ns / 2;
}

static rondel_query_purpose reason_to_query(const rondel_detector *self)
{
    bool timed_out = self->wait.age_ns >= self->wait.limit_ns;
    bool deadlocked =
        self->now_ns >= self->deadlock_at_ns && self->activity.blocked_ns > 0;

    if (self->job_aborted)
        return RONDEL_QUERY_NONE;
    if ((timed_out || deadlocked || peer_is_lost(self)) &&
        self->now_ns >= self->abort_after_ns)
        return RONDEL_QUERY_ABORT;
    if (self->dump_wanted)
        return RONDEL_QUERY_DUMP;
    if ((self->wait.age_ns >= self->stall_ns || peer_is_silent(self)) &&
        self->now_ns >= self->report_after_ns)
        return RONDEL_QUERY_REPORT;
    return suspects_deadlock(self) ? RONDEL_QUERY_CHECK : RONDEL_QUERY_NONE;
}

/* Many ranks find a reason to query at once. Half of them back off longest, a
 * quarter a little less, and so on, so that few start before all have heard. */
static uint64_t backoff_ns(const rondel_detector *self)
{
    int rank = self->placement->rank;
    uint64_t bits = rank ? rondel__hash(0, &rank, sizeof rank) : 0;
    int steps = self->levels;

    for (; steps > 0 && bits % 2 == 0; steps--)
        bits /= 2;
    return (uint64_t)steps * 2 * RONDEL_DETECTOR_TICK_NS;
}

static void query_if_due(rondel_detector *self)
{
    rondel_query_purpose purpose = reason_to_query(self);
    rondel_rank_status *ranks = self->replies.ranks;

    self->inquiring = self->inquiry_wanted && purpose <= RONDEL_QUERY_CHECK;
    if (self->inquiring)
        purpose = RONDEL_QUERY_CHECK;
    if (purpose == RONDEL_QUERY_NONE) {
        self->query_due_ns = RONDEL_NEVER;
        return;
    }
    self->query_due_ns = rondel__min(self->query_due_ns, self->now_ns);
    if (self->now_ns - self->query_due_ns < backoff_ns(self))
        return;
    memset(ranks, 0, (size_t)self->placement->size * sizeof *ranks);
    inspect(self, ranks);
    rondel__query_start(self, purpose);
}

/* ---- What to do with the replies ---- */

/* The wait that the query asked about, or NULL if it has ended since. */
static const rondel_longest_wait *unfinished_wait(const rondel_detector *self)
{
    const rondel_longest_wait *now = &self->wait;
    const rondel_longest_wait *then = &self->queried_wait;
    bool same = now->kind == then->kind &&
                now->calls.group == then->calls.group &&
                now->calls.keys[0] == then->calls.keys[0] &&
                now->age_ns >= then->age_ns;

    return same && now->kind != RONDEL_WAIT_NONE ? then : NULL;
}

static void report(rondel_detector *self, const rondel_longest_wait *wait,
                   const char *heading)
{
    rondel_text text =
        rondel__stall_report(&self->replies, wait, heading, "\n    ");

    self->ops->report(self->context, self->query.purpose, text.bytes);
}

static void give_up(rondel_detector *self, const rondel_longest_wait *wait,
                    const char *heading, uint64_t group, bool peer_lost)
{
    rondel_abort_order order = {.group = group, .peer_lost = peer_lost};
    rondel_text text =
        rondel__stall_report(&self->replies, wait, heading, "; ");

    memcpy(order.text, text.bytes, sizeof order.text - 1);
    report(self, wait, heading);
    rondel__query_abort(self, &order);
}

/* If a rank is silent, the world cannot close either, so every group fails. */
static void time_out(rondel_detector *self, const rondel_longest_wait *wait)
{
    bool silence = self->replies.outstanding > 0;
    bool closing = wait->kind == RONDEL_WAIT_END;

    give_up(self, wait,
            closing ? "gave up (RONDEL_SHUTDOWN_SECONDS): "
                    : "gave up (RONDEL_TIMEOUT_SECONDS): ",
            silence ? RONDEL_EVERY_GROUP : wait->calls.group,
            silence || closing);
}

/* How much longer all ranks may stay blocked, or RONDEL_NEVER if they are not.
 * After disconnecting, only one group is asked. That shows a deadlock only if
 * its members wait for nothing outside it. */
static uint64_t time_to_deadlock(const rondel_detector *self)
{
    const rondel_replies *replies = &self->replies;
    uint64_t limit_ns = STALLS_TO_ABORT * self->stall_ns;

    if (self->stall_ns == RONDEL_NEVER || replies->blocked_ns == 0 ||
        !rondel__replies_show_deadlock(replies, 0) ||
        (self->disconnected && replies->sole_group == RONDEL_EVERY_GROUP))
        return RONDEL_NEVER;
    return limit_ns - rondel__min(replies->blocked_ns, limit_ns);
}

static void abort_if_overdue(rondel_detector *self,
                             const rondel_longest_wait *wait, bool deadlocked)
{
    if (wait && wait->age_ns >= wait->limit_ns &&
        !(wait->kind == RONDEL_WAIT_END && self->replies.draining))
        time_out(self, wait);
    else if (peer_is_lost(self))
        give_up(self, wait, GAVE_UP_ON_STALL, RONDEL_EVERY_GROUP, true);
    else if (wait && deadlocked)
        give_up(self, wait,
                GAVE_UP_ON_STALL "every rank is blocked, and nothing matches: ",
                self->disconnected ? wait->calls.group : RONDEL_EVERY_GROUP,
                false);
}

/* The monitored peer counts as silent even if its reply came by another route.
 * A rank that monitors no peer takes the first that has not replied. */
static void record_silence(rondel_detector *self)
{
    rondel_replies *replies = &self->replies;

    if (peer_is_silent(self) && replies->ranks[self->monitored].replied) {
        replies->ranks[self->monitored].replied = false;
        replies->outstanding++;
    }
    replies->silence_ns =
        rondel__max(replies->silence_ns, self->now_ns - self->query_seen_ns);
    for (int rank = 0; self->monitored < 0 && rank < self->placement->size;
         rank++) {
        if (replies->ranks[rank].asked && !replies->ranks[rank].replied) {
            self->monitored = rank;
            self->last_heard_ns = self->query_seen_ns;
        }
    }
}

static void close_query(rondel_detector *self)
{
    const rondel_longest_wait *wait = unfinished_wait(self);
    rondel_query_purpose purpose = self->query.purpose;
    uint64_t left_ns;

    self->querying = false;
    self->inquiry_closed = self->inquiring;
    if (self->inquiring)
        return;
    record_silence(self);
    left_ns = wait ? time_to_deadlock(self) : RONDEL_NEVER;
    if (left_ns != RONDEL_NEVER)
        self->deadlock_at_ns = self->now_ns + left_ns;
    if (purpose == RONDEL_QUERY_ABORT)
        abort_if_overdue(self, wait, left_ns == 0);
    else if (purpose == RONDEL_QUERY_DUMP)
        report(self, NULL, "on request: ");
    else if (wait && rondel__replies_show_deadlock(&self->replies,
                                                   deadlock_check_ns(self) / 2))
        report(self, wait, "every rank is waiting, and nothing matches: ");
    else if (purpose == RONDEL_QUERY_REPORT &&
             ((wait && wait->age_ns >= self->stall_ns) || peer_is_silent(self)))
        report(self, wait, "");
}

/* ---- Broken connections ---- */

const rondel_rank_status *rondel__detector_awaited(rondel_detector *self)
{
    rondel_rank_status *ranks = self->replies.ranks;

    if (self->querying || self->wait.age_ns < AWAITED_NS)
        return NULL;
    memset(ranks, 0, (size_t)self->placement->size * sizeof *ranks);
    inspect(self, ranks);
    rondel__replies_begin(&self->replies, false);
    return self->wait.age_ns >= AWAITED_NS ? ranks : NULL;
}

void rondel__detector_lose(rondel_detector *self, int rank)
{
    const rondel_placement *placement = self->placement;
    int node = rondel__placement_node_of(placement, rank);
    rondel_abort_order order = {.group = self->disconnected
                                             ? self->wait.calls.group
                                             : RONDEL_EVERY_GROUP,
                                .peer_lost = true};

    if (!rondel__detector_would_miss(self))
        return;
    snprintf(order.text, sizeof order.text,
             "rank %d on %s is gone: it was killed, has crashed or exited%s, "
             "or its connection has broken",
             rank, self->replies.hosts[node].name,
             self->disconnected ? "" : " without shutting down");
    self->query = (rondel_query_id){self->query.serial + 1, RONDEL_QUERY_ABORT,
                                    placement->rank};
    self->querying = false;
    self->monitored = -1;
    self->ops->report(self->context, RONDEL_QUERY_ABORT, order.text);
    rondel__query_abort(self, &order);
}

/* ---- Ticks ---- */

void rondel__detector_tick(rondel_detector *self, uint64_t now_ns)
{
    self->now_ns = now_ns;
    inspect(self, NULL);
    rondel__heartbeat_send(self);
    if (self->disconnected && self->wait.kind == RONDEL_WAIT_NONE)
        self->monitored = -1;
    if (!self->querying)
        query_if_due(self);
    if (self->querying &&
        (self->replies.outstanding == 0 || now_ns >= self->close_at_ns))
        close_query(self);
}
