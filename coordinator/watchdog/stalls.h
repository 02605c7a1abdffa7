/*
 * Finds out what this rank is waiting for, from its groups' pending calls.
 * All these functions need the engine's lock.
 */
#ifndef RONDEL_COORDINATOR_WATCHDOG_STALLS_H
#define RONDEL_COORDINATOR_WATCHDOG_STALLS_H

#include "coordinator/request/context.h"
#include "coordinator/watchdog/blocking.h"
#include "coordinator/watchdog/report.h"

/* These two implement `inspect` and `submitted` of rondel_detector_ops. */
void rondel__stalls_inspect(const rondel_context *context,
                            rondel_longest_wait *out, rondel_activity *activity,
                            rondel_rank_status *ranks);
unsigned rondel__stalls_submitted(const rondel_context *context,
                                  const rondel_call_keys *calls);

/* The group's oldest unmatched collective with no name. The count may be 0. */
rondel_call_keys rondel__stalls_oldest_unnamed(const rondel_group *group);

rondel_waiter rondel__stalls_waiter(const rondel_context *context);

#endif
