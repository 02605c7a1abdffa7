/* Writes a workload's inputs and checks its outputs. */
#ifndef BENCH_CHECK_H
#define BENCH_CHECK_H

#include "workload.h"

/* Write fresh inputs, and overwrite the outputs with wrong values. */
void check_init_data(bench_workload *workload);

/* Count the elements of this rank's outputs that are wrong for those inputs. */
uint64_t check_count_wrong(const bench_workload *workload);

#endif
