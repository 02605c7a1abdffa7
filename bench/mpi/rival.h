/* Everything that rondel-bench asks of MPI. rival.c provides it. The Python
 * package builds that file as a plug-in for each MPI, and links loader.c. */
#ifndef BENCH_MPI_RIVAL_H
#define BENCH_MPI_RIVAL_H

#include <stddef.h>
#include <stdint.h>

struct bench_workload;

typedef struct bench_rival {
    const char *(*version)(void);
    /* Make the calls of one sample. */
    void (*calls)(struct bench_workload *workload);
    void (*barrier)(void);
    void (*max)(double *values, size_t count);
    void (*sum)(uint64_t *value);
} bench_rival;

/* Start MPI ahead of the engine, if it is linked. Otherwise only the engine can
 * load it, and this does nothing. */
void rival_start(void);

/* Return NULL unless MPI is running in this process. */
__attribute__((visibility("default"))) const bench_rival *rival_find(void);

#endif
