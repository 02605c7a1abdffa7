/* The watchdog in an elastic job. It reports a loss to the supervisor, which
 * tells all ranks, so no abort is flooded. */
#ifndef RONDEL_COORDINATOR_WATCHDOG_ELASTIC_H
#define RONDEL_COORDINATOR_WATCHDOG_ELASTIC_H

#include "coordinator/watchdog/watchdog.h"

/* In place of rondel__detector_lose(). */
void rondel__elastic_lose(rondel_watchdog *self, int rank);

/* Report a silent peer, and abort all groups if the generation has failed. */
void rondel__elastic_tick(rondel_watchdog *self);

#endif
