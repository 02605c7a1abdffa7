/* Samples of a workload, with Rondel and MPI taking turns. */
#ifndef BENCH_TIMING_H
#define BENCH_TIMING_H

#include "workload.h"

/* The same on all ranks. Times are medians, for one operation. */
typedef struct bench_timing {
    uint64_t samples;
    double rondel_us;
    double mpi_us;  /* NAN if MPI did not run */
    uint64_t wrong; /* each rank's worst sample, added up */
} bench_timing;

bench_timing timing_measure(bench_workload *workload, bool with_mpi);

#endif
