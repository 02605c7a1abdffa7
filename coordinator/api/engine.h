/* What is behind an engine's handle. */
#ifndef RONDEL_COORDINATOR_API_ENGINE_H
#define RONDEL_COORDINATOR_API_ENGINE_H

#include "coordinator/group/group_list.h"
#include "coordinator/progress/progress.h"
#include "coordinator/protocol/clock_sync.h"
#include "coordinator/request/counters.h"
#include "coordinator/request/flight_recorder.h"
#include "coordinator/request/pool.h"
#include "coordinator/watchdog/watchdog.h"
#include "core/mpi/runtime.h"
#include "core/util/util.h"
#include "timeline/timeline.h"

struct rondel_engine {
    /* Guards submissions, requests and the choice of driver. It is held for
     * no more than one one-shot call's data, and a moment's wait for a peer. */
    pthread_mutex_t lock;
    rondel_pool pool; /* the engine's memory lasts until it is finished */
    rondel_progress_state progress;
    rondel_stamps stamps;
    rondel_counters counters;
    rondel_lateness *lateness; /* by rank */
    /* Of the failures that the application has not seen: how many are in the
     * log, and whether the end of a group is among them. */
    unsigned logged_failures;
    bool logged_end;
    /* On the watchdog's clock: when a request last completed, and, without the
     * lock, when a driver last took a step. */
    uint64_t completed_ns;
    _Atomic uint64_t driven_ns;

    /* Fixed once it has started. */
    rondel_segment *node; /* the world's, whose bells serve all groups */
    rondel_timeline *timeline;
    bool crowded; /* this node has more ranks than processors */
    rondel_group world;
    rondel_job job;
    rondel_host *hosts; /* by node */
    rondel_desk desk;
    rondel_topology topology;
    uint64_t cache_bytes; /* the least of this node's ranks */
    const rondel_isa *isa;
    rondel_settings settings;
    rondel_log log;
    char description[160];

    rondel_roster roster;
    rondel_watchdog watchdog;
    rondel_dumps dumps;

    pthread_mutex_t tracing_lock; /* held across a timeline's start or stop */
    bool tracing;                 /* under that lock */
    bool strays;                  /* its messages may still be on their way */
    pthread_mutex_t stop_lock;    /* held while the thread is joined */
    rondel_finalizer finalizer;
};

/* The watchdog's clock. It costs nothing to read, moves about ten times a
 * second, and stands still while the job is suspended. */
static inline uint64_t rondel__engine_now(const rondel_engine *engine)
{
    return rondel__timer_now(&engine->watchdog.timer);
}

static inline rondel_status rondel__no_engine(void)
{
    return rondel__fail(RONDEL_ERR_INVALID, "the engine is NULL");
}

static inline void rondel__engine_lock(rondel_engine *engine)
{
    pthread_mutex_lock(&engine->lock);
}

void rondel__engine_unlock_and_wake(rondel_engine *engine);

/* Also wakes whom the holder asked to. */
static inline void rondel__engine_unlock(rondel_engine *engine)
{
    if (engine->progress.to_wake)
        rondel__engine_unlock_and_wake(engine);
    else
        pthread_mutex_unlock(&engine->lock);
}

/* Unlock, and free an engine that has shut down and has no requests left. */
void rondel__engine_let_go(rondel_engine *engine);

/* Collective; all ranks succeed or all fail. Fills in a zeroed engine and
 * starts its thread. Call rondel__engine_tear_down() whatever it returns. */
rondel_status rondel__engine_set_up(rondel_engine *engine, MPI_Comm comm);

/* Once the thread has stopped: the part that needs MPI, which may be repeated,
 * and then the rest. */
void rondel__engine_disconnect(rondel_engine *engine);
void rondel__engine_tear_down(rondel_engine *engine);

#endif
