/* The detector's protocol: heartbeats, status queries, replies and aborts. */
#include "coordinator/watchdog/detector.h"

#include <stdlib.h>

enum { HEARTBEATS_PER_LIMIT = 8 };

#define MAX_REPLY_TIMEOUT_NS (5 * RONDEL_SECOND)

/* ---- Neighbours ---- */

static int rank_after(const rondel_placement *placement, int64_t steps)
{
    int64_t position = placement->position_of[placement->rank] + steps;

    return placement->rank_at[(position + placement->size) % placement->size];
}

static void add_neighbour(rondel_detector *self, int rank)
{
    for (int i = 0; i < self->neighbour_count; i++)
        if (self->neighbours[i] == rank)
            return;
    self->neighbours[self->neighbour_count++] = rank;
}

rondel_status rondel__detector_init(rondel_detector *self,
                                    const rondel_host *hosts)
{
    const rondel_placement *placement = self->placement;
    rondel_rank_status *ranks = calloc((size_t)placement->size, sizeof *ranks);

    for (int64_t step = 1; step < placement->size; step *= 2) {
        add_neighbour(self, rank_after(placement, step));
        add_neighbour(self, rank_after(placement, -step));
        self->levels++;
    }
    self->monitored = placement->size > 1 ? rank_after(placement, -1) : -1;
    self->query_due_ns = self->deadlock_at_ns = RONDEL_NEVER;
    self->replies = (rondel_replies){placement, hosts, .ranks = ranks};
    return ranks ? RONDEL_OK : rondel__no_memory("the watchdog");
}

void rondel__detector_destroy(rondel_detector *self)
{
    free(self->replies.ranks);
}

static void flood(rondel_detector *self, const rondel_watchdog_message *message,
                  int except)
{
    for (int i = 0; !self->disconnected && i < self->neighbour_count; i++)
        if (self->neighbours[i] != except)
            self->ops->send(self->context, self->neighbours[i], message);
}

static void send_to_asked(rondel_detector *self,
                          const rondel_watchdog_message *message)
{
    const rondel_placement *placement = self->placement;

    flood(self, message, -1);
    for (int rank = 0; self->disconnected && rank < placement->size; rank++)
        if (self->replies.ranks[rank].asked && rank != placement->rank)
            self->ops->send(self->context, rank, message);
}

void rondel__detector_disconnect(rondel_detector *self)
{
    flood(self, &(rondel_watchdog_message){.type = RONDEL_WATCHDOG_DISCONNECT},
          -1);
    self->disconnected = true;
    self->querying = false;
    self->monitored = -1;
}

/* ---- Heartbeats ---- */

/* The shortest silence that has consequences. */
static uint64_t silence_limit_ns(const rondel_detector *self)
{
    return self->silence_ns ? rondel__min(self->silence_ns, self->stall_ns)
                            : self->stall_ns;
}

/* The first heartbeat goes to all neighbours, to open the links. */
void rondel__heartbeat_send(rondel_detector *self)
{
    rondel_watchdog_message beat = {.type = RONDEL_WATCHDOG_HEARTBEAT};

    if (self->disconnected || self->levels == 0 ||
        self->now_ns < self->next_heartbeat_ns)
        return;
    if (self->connected)
        self->ops->send(self->context, rank_after(self->placement, 1), &beat);
    else
        flood(self, &beat, -1);
    self->connected = true;
    self->next_heartbeat_ns =
        self->now_ns + silence_limit_ns(self) / HEARTBEATS_PER_LIMIT;
}

uint64_t rondel__heartbeat_silence_ns(const rondel_detector *self)
{
    return self->monitored >= 0 && silence_limit_ns(self) != RONDEL_NEVER
               ? self->now_ns - self->last_heard_ns
               : 0;
}

/* ---- Queries ---- */

static bool supersedes(rondel_query_id a, rondel_query_id b)
{
    if (a.serial != b.serial)
        return a.serial > b.serial;
    return a.purpose != b.purpose ? a.purpose > b.purpose : a.origin < b.origin;
}

static rondel_watchdog_message make_reply(const rondel_detector *self,
                                          const rondel_watchdog_message *query)
{
    return (rondel_watchdog_message){
        .type = RONDEL_WATCHDOG_REPLY,
        .query = query->query,
        .reply = {self->placement->rank,
                  self->ops->submitted(self->context, &query->calls),
                  rondel__heartbeat_silence_ns(self), self->activity}};
}

/* Make this the current query, and put off any that this rank would start. */
static void accept_query(rondel_detector *self,
                         const rondel_watchdog_message *query, int reply_to)
{
    rondel_query_purpose purpose = query->query.purpose;
    uint64_t timeout_ns = query->reply_timeout_ns;

    self->query = query->query;
    self->reply_to = reply_to;
    self->query_seen_ns = self->now_ns;
    self->fast_poll_until_ns = self->now_ns + 2 * timeout_ns;
    self->querying = false;
    self->query_due_ns = RONDEL_NEVER;
    /* After disconnecting, a query about another group does not reach the ranks
     * that this one waits for, so it cannot stand in for this rank's own. */
    if (!self->disconnected || query->calls.group == self->wait.calls.group) {
        self->deadlock_at_ns = RONDEL_NEVER;
        if (purpose >= RONDEL_QUERY_REPORT && self->stall_ns != RONDEL_NEVER)
            self->report_after_ns =
                self->now_ns + rondel__max(self->stall_ns, 3 * timeout_ns / 2);
    }
    /* The origin may freeze before it aborts, so other ranks retry soon. */
    if (purpose == RONDEL_QUERY_ABORT)
        self->abort_after_ns = self->now_ns + 3 * timeout_ns;
    if (purpose == RONDEL_QUERY_DUMP) {
        self->dump_wanted = false;
        self->ops->dump(self->context);
    }
}

static uint64_t reply_timeout_ns(const rondel_detector *self)
{
    uint64_t shortest_ns = rondel__min(self->stall_ns, self->wait.limit_ns);

    return rondel__max((uint64_t)(self->levels + 3) * RONDEL_DETECTOR_TICK_NS,
                       rondel__min(shortest_ns / 2, MAX_REPLY_TIMEOUT_NS));
}

void rondel__query_start(rondel_detector *self, rondel_query_purpose purpose)
{
    rondel_watchdog_message own_reply;
    rondel_watchdog_message query = {
        .type = RONDEL_WATCHDOG_QUERY,
        .query = {self->query.serial + 1, purpose, self->placement->rank},
        .reply_timeout_ns = reply_timeout_ns(self),
        .calls = self->wait.calls};

    rondel__replies_begin(&self->replies, !self->disconnected);
    if (self->monitored >= 0 && !self->replies.ranks[self->monitored].asked)
        self->monitored = -1;
    send_to_asked(self, &query);
    accept_query(self, &query, -1);
    own_reply = make_reply(self, &query);
    rondel__replies_add(&self->replies, &own_reply.reply);
    self->querying = true;
    self->queried_wait = self->wait;
    self->reply_timeout_ns = query.reply_timeout_ns;
    self->close_at_ns = self->now_ns + self->reply_timeout_ns;
}

/* After disconnecting, ranks see different queries and their serials drift
 * apart. So a query straight from its origin then always gets a reply. */
static void on_query(rondel_detector *self, int from,
                     const rondel_watchdog_message *query)
{
    rondel_watchdog_message reply;

    if (supersedes(query->query, self->query)) {
        flood(self, query, from);
        accept_query(self, query, from);
    } else if (!self->disconnected || from != query->query.origin) {
        return;
    }
    reply = make_reply(self, query);
    self->ops->send(self->context, from, &reply);
}

static void on_reply(rondel_detector *self,
                     const rondel_watchdog_message *message)
{
    if (supersedes(message->query, self->query) ||
        supersedes(self->query, message->query))
        return;
    if (self->querying) {
        rondel__replies_add(&self->replies, &message->reply);
        self->close_at_ns = self->now_ns + self->reply_timeout_ns;
    } else if (self->reply_to >= 0 && !self->disconnected) {
        self->ops->send(self->context, self->reply_to, message);
    }
}

/* ---- Aborts ---- */

static void abort_here(rondel_detector *self,
                       const rondel_watchdog_message *message)
{
    const rondel_abort_order *order = &message->order;

    self->job_aborted |= order->group == RONDEL_EVERY_GROUP && order->peer_lost;
    self->ops->abort(self->context, message->query.origin, order);
}

void rondel__query_abort(rondel_detector *self, const rondel_abort_order *order)
{
    rondel_watchdog_message message = {
        .type = RONDEL_WATCHDOG_ABORT, .query = self->query, .order = *order};

    self->abort_query = self->query;
    send_to_asked(self, &message);
    abort_here(self, &message);
}

static void on_abort(rondel_detector *self, int from,
                     const rondel_watchdog_message *message)
{
    if (supersedes(message->query, self->abort_query)) {
        self->abort_query = message->query;
        flood(self, message, from);
    } else if (!self->disconnected) {
        return;
    }
    abort_here(self, message);
}

void rondel__detector_receive(rondel_detector *self, int from,
                              const rondel_watchdog_message *message)
{
    if (from == self->monitored)
        self->last_heard_ns = self->now_ns;
    if (message->type == RONDEL_WATCHDOG_QUERY) {
        on_query(self, from, message);
    } else if (message->type == RONDEL_WATCHDOG_REPLY) {
        on_reply(self, message);
    } else if (message->type == RONDEL_WATCHDOG_ABORT) {
        on_abort(self, from, message);
    } else if (message->type == RONDEL_WATCHDOG_DISCONNECT) {
        self->disconnects_received++;
        if (from == self->monitored)
            self->monitored = -1;
    }
}
