/*
 * Who does the engine's work.
 *
 * One thread at a time is the *driver*. That is the engine's own thread while
 * the application computes, and otherwise one of the blocked callers, since a
 * hand-off between threads costs many times a small allreduce. Other blocked
 * callers sleep, and one takes over when the driver leaves.
 */
#ifndef RONDEL_COORDINATOR_PROGRESS_PROGRESS_H
#define RONDEL_COORDINATOR_PROGRESS_PROGRESS_H

#include "coordinator/request/request.h"
#include "core/node/segment.h"

/* Under the engine's lock. */
typedef struct rondel_progress_state {
    pthread_t thread;
    pthread_cond_t changed; /* for callers that do not drive */
    unsigned followers;     /* of those, the ones asleep on it */
    atomic_uint callers;    /* all that are blocked; the thread watches it */
    bool main_waits;        /* the process's main thread is one of those */

    rondel_sleeper driver;
    unsigned asleep;   /* bits, by rondel_sleeper */
    unsigned to_wake;  /* likewise; rung once the lock is let go */
    atomic_uint rings; /* threads that are doing that */

    uint64_t watch_until_ns; /* so long, the thread takes only short naps */
    bool on_watch;           /* its present nap is one of those */

    struct rondel_requests callbacks; /* that are due */
    atomic_bool has_callbacks;
    /* Callers have kept the thread from its look at the groups that are idle.
     */
    atomic_bool overdue;
    /* Once the world is over, the thread closes the timeline. */
    enum { RONDEL_IN_BUSINESS, RONDEL_WINDING_UP, RONDEL_WOUND_UP } affairs;
    bool stopping, stopped;
    bool started; /* and not yet joined; under the engine's stop_lock */
} rondel_progress_state;

/* What a caller waits for. */
typedef struct rondel_wish {
    rondel_request *request;
    bool or_fence;
    uint64_t timeout_ns;
} rondel_wish;

/* ---- Without the lock ---- */

rondel_status rondel__progress_start(rondel_engine *engine);

/* Wait until all groups are over, all callbacks have run and the thread is
 * gone. May be repeated. */
void rondel__progress_stop(rondel_engine *engine);

/* The same, from a callback that will never return to the thread's own loop. */
void rondel__progress_take_over(rondel_engine *engine);

bool rondel__progress_in_callback(const rondel_engine *engine);

/* ---- Under the lock ---- */

/* Lets go of the lock meanwhile. */
void rondel__progress_wait(rondel_engine *engine, const rondel_wish *wish);

/* There is new work: wake the driver, or the thread if there is none. */
void rondel__progress_nudge(rondel_engine *engine);

/* There is new work, which its caller will probably come and do. Waking the
 * thread costs as much as a hundred small calls, so while that goes on, it
 * looks for itself at short intervals instead. */
void rondel__progress_watch(rondel_engine *engine, uint64_t now_ns);

/* A blocked caller may have what it wished for. */
void rondel__progress_changed(rondel_engine *engine);

/* The same, and the request's callback is due if it has one. */
void rondel__progress_completed(rondel_engine *engine, rondel_request *request);

#endif
