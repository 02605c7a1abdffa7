/* What rondel_counters_read() gives. Under the engine's lock. */
#ifndef RONDEL_COORDINATOR_REQUEST_COUNTERS_H
#define RONDEL_COORDINATOR_REQUEST_COUNTERS_H

#include "core/rondel.h"
#include "core/util/util.h"

/* Less than this is within the error of the stamps. */
#define RONDEL_LEAST_LATENESS_NS (250 * RONDEL_US)

static inline void rondel__count_batch(rondel_counters *counters,
                                       uint64_t bytes)
{
    counters->batches++;
    counters->bytes += bytes;
}

static inline void rondel__count_lateness(rondel_lateness *lateness,
                                          uint64_t late_ns)
{
    lateness->calls++;
    lateness->total_ns += late_ns;
    lateness->worst_ns = rondel__max(lateness->worst_ns, late_ns);
}

#endif
