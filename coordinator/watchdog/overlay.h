/* Carries the watches' signals over MPI. For one thread; it never waits. */
#ifndef RONDEL_COORDINATOR_WATCHDOG_OVERLAY_H
#define RONDEL_COORDINATOR_WATCHDOG_OVERLAY_H

#include "coordinator/watchdog/messages.h"
#include "core/mpi/comms.h"

#include <sys/queue.h>

SLIST_HEAD(rondel_telegrams, rondel_telegram);

/* All zeros is closed. */
typedef struct rondel_telegraph {
    const rondel_job *job;
    struct rondel_telegrams sending, spare;
    bool faulty; /* a signal was lost */
} rondel_telegraph;

/* With room for so many signals on their way; more are allocated. Call
 * rondel__telegraph_close() whatever it returns. */
rondel_status rondel__telegraph_open(rondel_telegraph *self,
                                     const rondel_job *job, int room);

/* Needs MPI unless it is idle. May be repeated. */
void rondel__telegraph_close(rondel_telegraph *self);

void rondel__telegraph_send(rondel_telegraph *self, int rank,
                            const rondel_watchdog_message *signal);

/* False if none has come. */
bool rondel__telegraph_receive(rondel_telegraph *self, int *from,
                               rondel_watchdog_message *signal);

/* Whether MPI has done with all that was sent. */
bool rondel__telegraph_is_idle(rondel_telegraph *self);

#endif
