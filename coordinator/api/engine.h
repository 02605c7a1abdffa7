/* The struct behind an engine's handle, which ties its parts together. */
#ifndef RONDEL_COORDINATOR_API_ENGINE_H
#define RONDEL_COORDINATOR_API_ENGINE_H

#include "coordinator/call/arguments.h"
#include "coordinator/progress/progress.h"
#include "coordinator/request/flight_recorder.h"
#include "coordinator/watchdog/watchdog.h"
#include "core/exit/exit.h"
#include "core/launch/deadline.h"

struct rondel_engine {
    rondel_context context;
    rondel_progress_state progress;
    rondel_group_list groups;
    rondel_watchdog watchdog;
    char description[384];
    pthread_mutex_t stop_lock; /* held while the progress thread is joined */
    rondel_finalizer finalizer;
};

static inline rondel_engine *rondel__engine_of(rondel_context *context)
{
    return RONDEL_CONTAINER_OF(context, rondel_engine, context);
}

static inline rondel_status rondel__no_engine(void)
{
    return rondel__fail(RONDEL_ERR_INVALID, "the engine is NULL");
}

/* Make a call and wait for it, or only start it. */
rondel_status rondel__call_run(rondel_group *group,
                               const rondel_arguments *arguments);
rondel_status rondel__call_start(rondel_group *group,
                                 const rondel_arguments *arguments,
                                 rondel_request **request);

/* Unlock, and free the engine if it has shut down and has no requests left. */
void rondel__engine_unlock_and_release(rondel_engine *engine);

/* Fill in a new engine and start its threads. It is collective, and all ranks
 * succeed or all fail. Call rondel__engine_tear_down() whatever it returns. */
rondel_status rondel__engine_set_up(rondel_engine *engine,
                                    const rondel_comm *comm,
                                    const char *const *given_settings,
                                    rondel_deadline *deadline);

/* The stage that starts the timeline, if rank 0's setting names a file or the
 * last generation was recording. It is collective. */
rondel_status rondel__engine_open_timeline(rondel_context *context,
                                           const char *setting);

/* Under the lock. Tell the supervisor of a fault that only the engine knows. */
void rondel__generation_report(rondel_engine *engine);

/* Call these once the progress thread has stopped. The first closes what needs
 * the transport, and may be repeated. The second closes everything. */
void rondel__engine_disconnect(rondel_engine *engine);
void rondel__engine_tear_down(rondel_engine *engine);

#endif
