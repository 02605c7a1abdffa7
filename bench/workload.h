/* Lays out the tensors for one row of the report. */
#ifndef BENCH_WORKLOAD_H
#define BENCH_WORKLOAD_H

#include "common/collective.h"
#include "common/gpu.h"
#include "common/job.h"
#include "common/models.h"
#include "common/options.h"
#include "common/pattern.h"

/* This state lasts for the whole run. */
typedef struct bench_run {
    bench_job job;
    bench_options options;
    double start_bytes;  /* what the engine took to start, for --memory */
    unsigned char *host; /* room for the largest workload */
    bench_gpu *gpu;      /* as much device memory, or NULL */
} bench_run;

/* A case is one point of the sweep. */
typedef struct bench_case {
    bench_collective collective;
    rondel_dtype dtype;
    rondel_op op;
    const bench_model *model; /* NULL for a single size */
    uint64_t bytes;           /* the size, if there is no model */
    bool spaced;              /* no tensor ends where the next begins */
    bool single; /* a sample of a size is one call, however small */
} bench_case;

/* These list a ragged array's parts by rank. They are NULL for other arrays. */
typedef struct bench_parts {
    int64_t *splits; /* for Rondel */
    int *counts;     /* for MPI, which is not run if they overflow */
    int *offsets;
} bench_parts;

typedef struct bench_tensor {
    char name[40];
    bench_partition partition;
    size_t bytes;         /* of the whole array */
    int64_t rows;         /* of the input */
    int64_t part;         /* the elements that this rank sends to itself */
    unsigned char *input; /* on the host, even if the view is on a GPU */
    unsigned char *output;
    void *allocated; /* what the allocator returns for the output */
    bench_parts sent;
    bench_parts received;
    rondel_tensor view;
    rondel_request *request;
    rondel_plan *plan; /* A model has one, which its first tensor holds. */
} bench_tensor;

/* A model's tensors are submitted together, and timed as one operation. Those
 * of a single size are all alike, and are one blocking operation each, or
 * two in a ping-pong. */
typedef struct bench_workload {
    const bench_run *run;
    bench_case test;
    rondel_options call;
    bench_tensor *tensors;
    size_t tensor_count;
    size_t operations;      /* in one sample */
    uint64_t count;         /* elements in one operation */
    uint64_t bytes;         /* bytes in one operation */
    size_t output_offset;   /* from the inputs to the outputs */
    size_t span_bytes;      /* all inputs and outputs, with padding */
    size_t residual_offset; /* from the inputs; 0 if there are none */
    size_t phase; /* advances with each sample, so a stale result is wrong */
    bool in_place;
    bench_pattern pattern;
} bench_workload;

/* Allocate and touch the memory. All ranks exit if any cannot. */
void workload_reserve(bench_run *run);
void workload_unreserve(bench_run *run);

bench_workload *workload_create(const bench_run *run, bench_case test);
void workload_destroy(bench_workload *workload);

#endif
