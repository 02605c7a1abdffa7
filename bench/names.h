/* Calls whose names never come back, to see whether the engine forgets them. */
#ifndef BENCH_NAMES_H
#define BENCH_NAMES_H

#include "job.h"

/* Make the calls with these numbers, and give how many sums were wrong here. */
uint64_t names_call(const bench_job *job, uint64_t first, uint64_t end);

#endif
