/*
 * The failure detector: a state machine with no threads, clock or I/O.
 * detector.c decides when to query, report and abort, and status_query.c sends
 * and receives the messages.
 *
 * In a healthy job each rank only sends heartbeats to the next rank, which
 * monitors it. A rank that has waited too long, or whose monitored peer is
 * silent, starts a status query. Every rank replies with what it is doing, and
 * the query's origin prints a report, or aborts a group or the job. A rank that
 * receives a query starts none for a while, and of two concurrent queries one
 * is dropped. So there is one report, although no rank is special.
 *
 * Queries and aborts are flooded between neighbours, whose positions differ by
 * a power of two, and replies go back the way that the query came. This routes
 * around silent ranks. It uses only links that were opened at start-up, because
 * MPI aborts the job if it cannot open one.
 *
 * Once the world has closed, any rank may have exited, so neighbours
 * disconnect. A query then goes straight to the ranks that the origin waits
 * for, and the origin monitors the first that does not reply.
 *
 * A transport may also report that a connection has broken. That needs no
 * query. It aborts the job at once or, after disconnecting, a group that waits
 * for it.
 */
#ifndef RONDEL_COORDINATOR_WATCHDOG_DETECTOR_H
#define RONDEL_COORDINATOR_WATCHDOG_DETECTOR_H

#include "coordinator/watchdog/report.h"
#include "core/util/util.h"

#define RONDEL_DETECTOR_TICK_NS (100 * RONDEL_MS)
#define RONDEL_MAX_NEIGHBOURS 62

/* How the detector observes its rank and acts on it. */
typedef struct rondel_detector_ops {
    /* Messages to one rank must arrive in order. */
    void (*send)(void *context, int rank,
                 const rondel_watchdog_message *message);
    /* Fill in `wait` and `activity`, which are zeroed. Unless `ranks` is NULL,
     * also mark the ranks that the wait needs. */
    void (*inspect)(void *context, rondel_longest_wait *wait,
                    rondel_activity *activity, rondel_rank_status *ranks);
    /* Returns a bit for each of the calls that this rank has submitted. */
    unsigned (*submitted)(void *context, const rondel_call_keys *calls);
    void (*report)(void *context, rondel_query_purpose purpose,
                   const char *text);
    void (*dump)(void *context);
    void (*abort)(void *context, int origin, const rondel_abort_order *order);
} rondel_detector_ops;

typedef struct rondel_detector {
    const rondel_detector_ops *ops;
    void *context;
    const rondel_placement *placement;
    uint64_t stall_ns;   /* RONDEL_NEVER turns reports off. */
    uint64_t silence_ns; /* An elastic job's limit, and otherwise 0. */
    int neighbours[RONDEL_MAX_NEIGHBOURS];
    int neighbour_count, disconnects_received;
    int levels; /* The number of bits in the highest position. */
    bool connected, disconnected;
    bool job_aborted, dump_wanted;
    /* A caller wants to know who has not made a call; the latest query of this
     * rank asks that; and that query has just closed. See inquiry.h. */
    bool inquiry_wanted, inquiring, inquiry_closed;

    /* The time and this rank's state at the last tick. */
    uint64_t now_ns;
    rondel_longest_wait wait;
    rondel_activity activity;
    int monitored; /* A rank, or -1. */
    uint64_t last_heard_ns, next_heartbeat_ns;

    /* The highest query seen, and the highest that has ended in an abort. */
    rondel_query_id query, abort_query;
    int reply_to; /* The neighbour that `query` came from, or -1. */
    uint64_t query_seen_ns;
    uint64_t fast_poll_until_ns; /* Until then, replies may need forwarding. */
    /* This rank starts no query to report or to abort before these times. */
    uint64_t report_after_ns, abort_after_ns;
    /* When a deadlock that this rank found will be due for an abort, and since
     * when it has had a reason to query. Either may be RONDEL_NEVER. */
    uint64_t deadlock_at_ns, query_due_ns;

    /* These are in use while this rank's own query is open. */
    bool querying;
    uint64_t reply_timeout_ns, close_at_ns;
    rondel_longest_wait queried_wait;
    rondel_replies replies;
} rondel_detector;

/* The caller sets the first five fields and zeroes the rest. The hosts are
 * borrowed. Time starts at 0. */
rondel_status rondel__detector_init(rondel_detector *self,
                                    const rondel_host *hosts);
void rondel__detector_destroy(rondel_detector *self);

/* Call this at least every RONDEL_DETECTOR_TICK_NS. */
void rondel__detector_tick(rondel_detector *self, uint64_t now_ns);

void rondel__detector_receive(rondel_detector *self, int from,
                              const rondel_watchdog_message *message);

/* After disconnecting, the ranks that this one has waited for a while are those
 * marked as `asked`. Returns NULL if there are none, or a query is open. */
const rondel_rank_status *rondel__detector_awaited(rondel_detector *self);

/* Whether a broken connection is news. A neighbour that has disconnected shows
 * that the world has closed, and that any rank is free to exit. */
static inline bool rondel__detector_would_miss(const rondel_detector *self)
{
    return !self->job_aborted &&
           (self->disconnected || self->disconnects_received == 0);
}

/* The connection to a rank has broken, and its messages have been received.
 * After disconnecting, it must have just been found among the awaited. */
void rondel__detector_lose(rondel_detector *self, int rank);

/* Call this once the world has closed by agreement, as it will on all ranks. */
void rondel__detector_disconnect(rondel_detector *self);

/* Whether this rank and all its neighbours have disconnected. */
static inline bool rondel__detector_is_done(const rondel_detector *self)
{
    return self->disconnected &&
           self->disconnects_received == self->neighbour_count;
}

/* ---- What status_query.c does for detector.c ---- */

void rondel__heartbeat_send(rondel_detector *self);

/* How long the monitored peer has been silent. Without heartbeats it is 0. */
uint64_t rondel__heartbeat_silence_ns(const rondel_detector *self);

/* Ask about `wait`, whose ranks have just been marked as needed. */
void rondel__query_start(rondel_detector *self, rondel_query_purpose purpose);

/* Abort on this rank, and on all that its last query asked. */
void rondel__query_abort(rondel_detector *self,
                         const rondel_abort_order *order);

#endif
