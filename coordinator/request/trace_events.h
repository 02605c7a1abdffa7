/* Starts and stops the timeline in step with the other ranks. */
#ifndef RONDEL_COORDINATOR_REQUEST_TRACE_EVENTS_H
#define RONDEL_COORDINATOR_REQUEST_TRACE_EVENTS_H

#include "coordinator/api/engine.h"

/* Collective, at start-up: record if rank 0's RONDEL_TIMELINE is `path`. */
rondel_status rondel__tracing_open(rondel_engine *engine, const char *path);

/* On the engine's thread, once the group is over: merge any recording. */
void rondel__tracing_close(rondel_engine *engine);

/* The time, if the timeline is recording; otherwise 0. */
static inline uint64_t rondel__tracing_clock(const rondel_engine *engine)
{
    return rondel__timeline_active(engine->timeline) ? rondel_clock_ns() : 0;
}

/* Record an event that ends now, filling in its group and its members. */
void rondel__tracing_batch(const rondel_group *group,
                           const rondel_batch_event *event,
                           rondel_item *const *items, size_t count);

#endif
