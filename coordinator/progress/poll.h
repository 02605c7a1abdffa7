/*
 * The progress owner's polling loop. It steps the groups, spins briefly when
 * nothing moves, and then says how long to sleep.
 */
#ifndef RONDEL_COORDINATOR_PROGRESS_POLL_H
#define RONDEL_COORDINATOR_PROGRESS_POLL_H

#include "coordinator/progress/progress.h"

typedef struct rondel_poller {
    rondel_progress_state *progress;
    const rondel_wait_spec *spec; /* NULL for the progress thread */
    uint64_t deadline_ns;
    uint64_t blocked_ns; /* when a caller began to block, or 0 */
    uint64_t leave_ns;   /* set if it stays on after its wait is over */

    unsigned spins;          /* since anything last moved */
    uint64_t idle_since_ns;  /* likewise; 0 until the clock has been read */
    uint32_t doorbell_count; /* read before the last check for work */
} rondel_poller;

static inline rondel_sleeper rondel__poller_kind(const rondel_poller *poller)
{
    return poller->spec ? RONDEL_SLEEPER_CALLER : RONDEL_SLEEPER_THREAD;
}

static inline bool rondel__wait_satisfied(const rondel_wait_spec *spec)
{
    return !rondel__request_pending(spec->request) ||
           (spec->or_fence && spec->request->fence);
}

/* Poll, without the lock, until the owner has something else to do or should
 * sleep. Returns how long to sleep on its doorbell, or 0. */
uint64_t rondel__poll(rondel_poller *poller);

#endif
