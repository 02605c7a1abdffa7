/* A turn at the engine's work: step, spin briefly, and say when to sleep. */
#ifndef RONDEL_COORDINATOR_PROGRESS_POLL_H
#define RONDEL_COORDINATOR_PROGRESS_POLL_H

#include "coordinator/progress/progress.h"
#include "core/util/util.h"

typedef struct rondel_poller {
    rondel_progress_state *progress;
    const rondel_wait_spec *spec; /* NULL for the engine's thread */
    uint64_t deadline_ns;
    uint64_t blocked_ns; /* since when; 0 until a caller has to stay */
    uint64_t leave_ns;   /* set once it stays on after its wish is granted */

    unsigned spins;         /* since anything last moved */
    uint64_t idle_since_ns; /* likewise; 0 until the clock has been read */
    uint32_t ticket;        /* to sleep on */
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

/* Drive, without the lock, until the driver has something else to do or should
 * sleep. Gives the time to sleep on its ticket, or 0. */
uint64_t rondel__poll(rondel_poller *poller);

#endif
