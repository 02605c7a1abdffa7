/* Carries the watchdogs' messages between ranks. One thread at a time may use
 * it, and it never waits. A lost message makes the communicator dirty. */
#ifndef RONDEL_COORDINATOR_WATCHDOG_OVERLAY_H
#define RONDEL_COORDINATOR_WATCHDOG_OVERLAY_H

#include "coordinator/watchdog/messages.h"
#include "core/net/send_queue.h"

/* A zeroed overlay is closed. */
typedef struct rondel_overlay {
    rondel_send_queue sends;
} rondel_overlay;

/* Reserves buffers for so many outgoing messages, and allocates more on demand.
 * Call rondel__overlay_close() whatever it returns. */
rondel_status rondel__overlay_open(rondel_overlay *self, rondel_comm *comm,
                                   int buffers);

/* It needs the transport unless it is idle, and it may be repeated. */
void rondel__overlay_close(rondel_overlay *self);

void rondel__overlay_send(rondel_overlay *self, int rank,
                          const rondel_watchdog_message *message);

/* Returns false if no message has come. */
bool rondel__overlay_receive(rondel_overlay *self, int *from,
                             rondel_watchdog_message *message);

/* Whether all sends have completed. */
bool rondel__overlay_is_idle(rondel_overlay *self);

#endif
