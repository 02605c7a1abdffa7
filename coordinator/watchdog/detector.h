/*
 * The watchdog's logic, as a pure state machine: no threads, clock or I/O.
 *
 * In a healthy job each rank only sends heartbeats to the next, whose *ward* it
 * is. A rank that has waited too long, or whose ward is silent, holds a *roll
 * call*: all say what they are doing, and the caller reports, or gives a
 * verdict that fails a group or the job. Whoever hears a roll call does not
 * hold one for a while, and of two at once the lesser is dropped. So there is
 * one report, and no rank is special.
 *
 * Calls and verdicts are flooded between *neighbours*, whose positions differ
 * by a power of two, and answers go back the way that the call came. That goes
 * round silent ranks, and needs only links that were opened at start-up: MPI
 * aborts the job if it cannot open one.
 *
 * Once the world has ended, any rank may be gone, so neighbours *part*. A roll
 * call then goes straight to the ranks that its subject needs, and the first
 * that is silent becomes the caller's ward.
 */
#ifndef RONDEL_COORDINATOR_WATCHDOG_DETECTOR_H
#define RONDEL_COORDINATOR_WATCHDOG_DETECTOR_H

#include "coordinator/watchdog/report.h"
#include "core/util/log.h"
#include "core/util/util.h"

#define RONDEL_WATCH_TICK_NS (100 * RONDEL_MS)
#define RONDEL_MOST_NEIGHBOURS 62

/* How the watch sees and acts on its rank. */
typedef struct rondel_watch_ops {
    /* In order for each receiver. */
    void (*send)(void *context, int rank, const rondel_signal *signal);
    /* Fill in the zeroed subject and activity. If `ranks` is not NULL, also
     * mark there which the subject needs. */
    void (*look)(void *context, rondel_subject *subject,
                 rondel_activity *activity, rondel_attendance *ranks);
    /* A bit for each of the calls that this rank has made. */
    unsigned (*has_made)(void *context, const rondel_question *question);
    void (*report)(void *context, rondel_purpose purpose, const char *text);
    void (*dump)(void *context);
    void (*condemn)(void *context, int caller, const rondel_verdict *verdict);
} rondel_watch_ops;

typedef struct rondel_watch {
    const rondel_watch_ops *ops;
    void *context;
    const rondel_placement *placement;
    uint64_t stall_ns; /* RONDEL_NEVER: no reports */
    int neighbours[RONDEL_MOST_NEIGHBOURS];
    int neighbour_count, goodbyes;
    int levels; /* bits in the highest position */
    bool greeted, parted;
    bool condemned; /* with the whole job, so there is nothing left to find */
    bool dump_wanted;

    uint64_t now_ns;
    rondel_subject subject; /* both as of the last tick */
    rondel_activity activity;
    int ward; /* or -1 */
    uint64_t heard_ns, beat_at_ns;

    /* The foremost roll call so far, and the foremost with a verdict. */
    rondel_roll roll, judged;
    int route;                /* for its answers */
    uint64_t roll_ns;         /* when it was heard */
    uint64_t brisk_until_ns;  /* so long, answers may need passing on */
    uint64_t report_after_ns; /* when this rank may next call for each */
    uint64_t fail_after_ns;
    uint64_t deadlock_at_ns; /* when one that it found would fail; or NEVER */
    uint64_t due_ns; /* since when it has had cause to; or RONDEL_NEVER */

    /* While the foremost is its own, and is open. */
    bool calling;
    uint64_t grace_ns, close_at_ns;
    rondel_subject asked;
    rondel_findings findings;
} rondel_watch;

/* On a watch that is zeroed but for its first four fields. The hosts are
 * borrowed. Time starts at 0. */
rondel_status rondel__watch_init(rondel_watch *self, const rondel_host *hosts);
void rondel__watch_destroy(rondel_watch *self);

/* At least every RONDEL_WATCH_TICK_NS. */
void rondel__watch_tick(rondel_watch *self, uint64_t now_ns);

void rondel__watch_receive(rondel_watch *self, int from,
                           const rondel_signal *signal);

/* The world has ended in good order, as it will on all ranks. */
void rondel__watch_part(rondel_watch *self);

/* Whether it has parted, and no neighbour has more to send. */
static inline bool rondel__watch_is_released(const rondel_watch *self)
{
    return self->parted && self->goodbyes == self->neighbour_count;
}

#endif
