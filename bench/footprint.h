/* Measures the engine's use of memory and CPU. All ranks call these functions
 * together. */
#ifndef BENCH_FOOTPRINT_H
#define BENCH_FOOTPRINT_H

#include "common/job.h"

/* Return this rank's current resident memory. */
double footprint_resident_bytes(void);

/* Return the largest rise of any rank's peak resident memory over its baseline.
 */
double footprint_growth_bytes(bench_job *job, double baseline_bytes);

/* Return the share of one core that the busiest rank uses over all its threads,
 * while it is idle or while it waits for a late rank. In a job of one rank, the
 * second function returns NAN. */
double footprint_idle_percent(const bench_job *job, uint64_t period_ms);
double footprint_blocked_percent(const bench_job *job, uint64_t period_ms);

/* Make the calls numbered from `first` up to `end`, each under a name that is
 * never used again. Return how many sums were wrong on this rank. */
uint64_t footprint_call_new_names(const bench_job *job, uint64_t first,
                                  uint64_t end);

#endif
