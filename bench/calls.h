/* Makes the calls of one sample, either with Rondel or with MPI. */
#ifndef BENCH_CALLS_H
#define BENCH_CALLS_H

#include "workload.h"

typedef void (*bench_calls_fn)(bench_workload *workload);

void calls_rondel(bench_workload *workload);

#endif
