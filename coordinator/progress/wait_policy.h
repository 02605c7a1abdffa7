/*
 * Decides how the progress owner waits: by spinning, yielding or sleeping. It
 * has no threads, clock or I/O.
 *
 * A yield is the fastest way to hand a core to a peer. But a busy process or
 * the application's own thread keeps that core for a whole time slice. So
 * yields are timed, and after slow ones the core counts as *contended* for a
 * while. The owner then sleeps in place of yielding, which the scheduler
 * rewards with an early turn.
 */
#ifndef RONDEL_COORDINATOR_PROGRESS_WAIT_POLICY_H
#define RONDEL_COORDINATOR_PROGRESS_WAIT_POLICY_H

#include <stdbool.h>
#include <stdint.h>

/* What one kind of thread has learnt of its core. It starts zeroed. */
typedef struct rondel_wait_policy {
    uint64_t contended_until_ns;
    uint64_t period_ns; /* for how long it was last contended */
    uint64_t lost_ns;   /* in slow yields, beyond what peers account for */
    uint64_t slow_yield_ended_ns;
} rondel_wait_policy;

/* A time in which nothing moves. */
typedef struct rondel_idle_wait {
    uint64_t since_ns, now_ns;
    unsigned ranks_per_core; /* if over 1, a peer may need this very core */
    bool by_caller;          /* and not by the progress thread */
    bool moves_data;         /* so the peers are at work too */
    bool notified;           /* a doorbell will end a sleep */
    bool throttled;          /* the job has lately used up its CPU quota */
} rondel_idle_wait;

typedef enum rondel_pause {
    RONDEL_PAUSE_SPIN,
    RONDEL_PAUSE_YIELD,
    RONDEL_PAUSE_SLEEP
} rondel_pause;

/* What to do before the next poll. */
rondel_pause rondel__policy_pause(const rondel_wait_policy *policy,
                                  const rondel_idle_wait *wait);

/* The thread has yielded from `wait->now_ns` until `end_ns`. */
void rondel__policy_note_yield(rondel_wait_policy *policy,
                               const rondel_idle_wait *wait, uint64_t end_ns);

/* How long to sleep in a wait that no doorbell will end. */
uint64_t rondel__policy_sleep_ns(uint64_t waited_ns);

#endif
