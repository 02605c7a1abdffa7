/* Makes the calls of one sample, either with Rondel or with MPI. */
#ifndef BENCH_CALLS_H
#define BENCH_CALLS_H

#include "workload.h"

typedef void (*bench_calls_fn)(bench_workload *workload);

void calls_rondel(bench_workload *workload);
void calls_mpi(bench_workload *workload);

/* All ranks get the same answer. */
bool calls_mpi_can_run(const bench_workload *workload);

#endif
