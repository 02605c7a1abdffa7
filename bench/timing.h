/* Times a workload. All ranks call these functions together. */
#ifndef BENCH_TIMING_H
#define BENCH_TIMING_H

#include "calls.h"

/* All ranks get the same figures. A time is the median for one operation. */
typedef struct bench_timing {
    uint64_t samples;
    double rondel_us;
    double mpi_us;  /* NAN if MPI did not run */
    uint64_t wrong; /* the sum over the ranks of their worst samples */
} bench_timing;

/* This is what recording a timeline adds to one operation. */
typedef struct bench_tracing {
    bench_timing untraced;
    double added_us;
    uint64_t dropped; /* all ranks' dropped events, known only on rank 0 */
} bench_tracing;

/* Time Rondel and check its results. With MPI, the two take turns. */
bench_timing timing_measure(bench_workload *workload, bool with_mpi);

/* Time one function without a check. The last result stays in the tensors. */
double timing_measure_calls(bench_calls_fn calls, bench_workload *workload);

/* Time Rondel with and without a timeline, in turns. */
bench_tracing timing_measure_tracing(bench_workload *workload);

#endif
