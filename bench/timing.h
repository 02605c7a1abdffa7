/* Samples of a workload, with Rondel and MPI taking turns. */
#ifndef BENCH_TIMING_H
#define BENCH_TIMING_H

#include "contender.h"

/* The same on all ranks. Times are medians, for one operation. */
typedef struct bench_timing {
    uint64_t samples;
    double rondel_us;
    double mpi_us;  /* NAN if MPI did not run */
    uint64_t wrong; /* each rank's worst sample, added up */
} bench_timing;

bench_timing timing_measure(bench_workload *workload, bool with_mpi);

/* The same samples of one contender, unchecked. The last one's result stays. */
double timing_alone_us(bench_contender contender, bench_workload *workload);

/* Its parts, for other measurements. */
uint64_t timing_sample_count(const bench_workload *workload);
int64_t timing_now_ns(void);
double timing_median_of_slowest(double *samples, size_t count);
void timing_note_wrong(const bench_workload *workload, uint64_t *worst);

#endif
