/* What this rank waits for, as its watch sees it. Under the engine's lock. */
#ifndef RONDEL_COORDINATOR_WATCHDOG_STALLS_H
#define RONDEL_COORDINATOR_WATCHDOG_STALLS_H

#include "coordinator/request/context.h"
#include "coordinator/watchdog/blocking.h"
#include "coordinator/watchdog/report.h"

/* These are the `look` and the `has_made` of rondel_detector_ops. */
void rondel__waits_survey(const rondel_context *context,
                          rondel_longest_wait *subject,
                          rondel_activity *activity, rondel_rank_status *ranks);
unsigned rondel__waits_made(const rondel_context *context,
                            const rondel_call_keys *question);

rondel_waiter rondel__waits_waiter(const rondel_context *context);

#endif
