/*
 * Decides which thread does the engine's work.
 *
 * One thread at a time is the *progress owner*. While the application computes,
 * that is the engine's progress thread. Otherwise it is one of the blocked
 * callers, since a hand-off between threads costs many times a small allreduce.
 * Other blocked callers sleep, and one takes over when the owner leaves.
 */
#ifndef RONDEL_COORDINATOR_PROGRESS_PROGRESS_H
#define RONDEL_COORDINATOR_PROGRESS_PROGRESS_H

#include "coordinator/group/group_list.h"
#include "coordinator/progress/wait_policy.h"

/* Under the engine's lock. */
typedef struct rondel_progress_state {
    rondel_context *context;
    rondel_group_list *groups;

    /* The progress owner's. The thread may run on other cores than callers. */
    rondel_wait_policy caller_policy, thread_policy;

    /* Blocked callers have kept the progress thread from polling the idle
     * groups, so the owner must do it. */
    atomic_bool idle_poll_due;
    /* Once the world is over, the thread closes the timeline. */
    enum { RONDEL_WORLD_OPEN, RONDEL_FINALIZING, RONDEL_FINALIZED } state;
    bool stopping, stopped;
    bool started; /* and not yet joined; under the engine's stop_lock */
} rondel_progress_state;

/* What a caller waits for. */
typedef struct rondel_wait_spec {
    rondel_request *request;
    bool or_fence;
    uint64_t timeout_ns;
} rondel_wait_spec;

/* ---- Without the lock ---- */

rondel_status rondel__progress_start(rondel_progress_state *progress);

/* Wait until all groups are over, all callbacks have run and the thread is
 * gone. May be repeated. */
void rondel__progress_stop(rondel_progress_state *progress);

/* The same, from a callback that will never return to the thread's loop. */
void rondel__progress_take_over(rondel_progress_state *progress);

bool rondel__progress_in_callback(const rondel_progress_state *progress);

/* ---- Under the lock ---- */

/* It releases the lock while it waits. */
void rondel__progress_wait(rondel_progress_state *progress,
                           const rondel_wait_spec *spec);

#endif
