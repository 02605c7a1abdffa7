/* One sample's calls, as Rondel makes them and as MPI does. */
#ifndef BENCH_CONTENDER_H
#define BENCH_CONTENDER_H

#include "workload.h"

typedef void (*bench_contender)(bench_workload *workload);

void contender_rondel(bench_workload *workload);
void contender_mpi(bench_workload *workload);

/* The same on all ranks. */
bool contender_mpi_can_run(const bench_workload *workload);

#endif
