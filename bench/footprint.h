/* What the engine costs besides time. All ranks make each of these calls. */
#ifndef BENCH_FOOTPRINT_H
#define BENCH_FOOTPRINT_H

#include "job.h"

/* This rank's resident memory now. */
double footprint_resident_bytes(bench_job *job);

/* The most that any rank's peak resident memory lies above its baseline. */
double footprint_growth_bytes(bench_job *job, double baseline_bytes);

/* The share of one core that the busiest rank uses, over all its threads. The
 * second needs a peer, and gives NAN without one. */
double footprint_idle_percent(const bench_job *job, uint64_t period_ms);
double footprint_blocked_percent(const bench_job *job, uint64_t period_ms);

#endif
