/* What recording a timeline costs, from runs with and without it in turn. */
#ifndef BENCH_TRACING_H
#define BENCH_TRACING_H

#include "timing.h"

/* Times are for one operation, as medians over the rounds. */
typedef struct bench_tracing {
    bench_timing untraced;
    double added_us;
    uint64_t dropped; /* events, by all ranks in all rounds; on rank 0 only */
} bench_tracing;

bench_tracing tracing_measure(bench_workload *workload);

#endif
