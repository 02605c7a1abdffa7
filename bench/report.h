/* Prints the results as a table or as JSON. Only rank 0 prints. */
#ifndef BENCH_REPORT_H
#define BENCH_REPORT_H

#include "timing.h"

/* The header is printed once, and a title before each collective's rows. */
void report_header(const bench_run *run);
void report_title(const bench_run *run, bench_collective collective);

void report_time(const bench_workload *workload, const bench_timing *timing);
void report_memory(const bench_workload *workload, const bench_timing *timing,
                   double engine_bytes);
void report_tracing(const bench_workload *workload,
                    const bench_tracing *tracing);
void report_new_names(const bench_run *run, uint64_t calls, double grown_bytes,
                      uint64_t wrong);
void report_cpu_use(const bench_run *run, const char *state, double percent);

#endif
