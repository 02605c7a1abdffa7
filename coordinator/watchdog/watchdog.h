/*
 * The thread that runs the failure detector, and connects it to the engine and
 * to the message layer. It is separate from the progress thread, so that a rank
 * counts as silent only if its whole process is.
 */
#ifndef RONDEL_COORDINATOR_WATCHDOG_WATCHDOG_H
#define RONDEL_COORDINATOR_WATCHDOG_WATCHDOG_H

#include "coordinator/group/group_list.h"
#include "coordinator/watchdog/blocking.h"
#include "coordinator/watchdog/detector.h"
#include "coordinator/watchdog/inquiry.h"
#include "core/net/send_queue.h"

/* While the watchdog's thread runs, other threads use only `inquiry`. */
typedef struct rondel_watchdog {
    rondel_context *context;
    rondel_group_list *groups;
    rondel_detector detector;
    rondel_blocking blocking;
    rondel_send_queue sends;
    rondel_inquiry inquiry;
    uint64_t first_loss_ns; /* when a connection was first found broken, or 0 */
} rondel_watchdog;

/* Call rondel__watchdog_close() whatever these two return. */
rondel_status rondel__watchdog_open(rondel_watchdog *self);
rondel_status rondel__watchdog_start(rondel_watchdog *self);

/* Between those two, connect to the higher or to the lower neighbours. They
 * must be waiting in a bootstrap meanwhile. */
rondel_status rondel__watchdog_link(rondel_watchdog *self, bool upwards);

/* Call this once all groups are over. The first call needs the transport. */
void rondel__watchdog_stop(rondel_watchdog *self);
void rondel__watchdog_close(rondel_watchdog *self);

#endif
