/* Starts and stops the timeline in step with the other ranks. */
#ifndef RONDEL_COORDINATOR_TRACING_H
#define RONDEL_COORDINATOR_TRACING_H

#include "core/rondel.h"

/* Collective, at start-up: record if rank 0's RONDEL_TIMELINE is `path`. */
rondel_status rondel__tracing_open(rondel_engine *engine, const char *path);

/* On the engine's thread, once the group is over: merge any recording. */
void rondel__tracing_close(rondel_engine *engine);

#endif
