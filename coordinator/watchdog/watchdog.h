/*
 * The thread that runs an engine's watch. It is not the engine's own thread, so
 * that a rank counts as silent only if its whole process is.
 */
#ifndef RONDEL_COORDINATOR_WATCHDOG_WATCHDOG_H
#define RONDEL_COORDINATOR_WATCHDOG_WATCHDOG_H

#include "coordinator/group/group_list.h"
#include "coordinator/watchdog/blocking.h"
#include "coordinator/watchdog/detector.h"
#include "coordinator/watchdog/overlay.h"

/* Only the watchdog's thread uses it while that runs. */
typedef struct rondel_watchdog {
    rondel_context *context;
    rondel_group_list *groups;
    rondel_detector watch;
    rondel_blocking blocking;
    rondel_overlay overlay;
} rondel_watchdog;

/* Call rondel__watchdog_close() whatever these two return. */
rondel_status rondel__watchdog_open(rondel_watchdog *self);
rondel_status rondel__watchdog_start(rondel_watchdog *self);

/* Once all groups are over. It needs MPI the first time. */
void rondel__watchdog_stop(rondel_watchdog *self);
void rondel__watchdog_close(rondel_watchdog *self);

#endif
