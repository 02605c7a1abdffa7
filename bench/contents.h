/* The data in a workload's tensors: what goes in, and what must come out. */
#ifndef BENCH_CONTENTS_H
#define BENCH_CONTENTS_H

#include "workload.h"

/* Write fresh inputs, and spoil the outputs. */
void contents_fill(bench_workload *workload);

/* Count this rank's wrong elements since the last fill. */
uint64_t contents_count_wrong(const bench_workload *workload);

#endif
