/* A collective, as Rondel does it and as MPI does. */
#ifndef BENCH_COLLECTIVE_H
#define BENCH_COLLECTIVE_H

#include "workload.h"

/* Does one sample's calls. */
typedef void (*bench_contender)(bench_workload *workload);

typedef struct bench_collective {
    const char *name;
    bench_contender rondel;
    bench_contender mpi;
    /* Bus bandwidth over algorithm bandwidth, as nccl-tests defines it. */
    double (*bus_factor)(int ranks);
} bench_collective;

extern const bench_collective bench_allreduce;

#endif
