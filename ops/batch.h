/* A batch: tensors that all ranks agreed to treat as one stream of elements. */
#ifndef RONDEL_OPS_BATCH_H
#define RONDEL_OPS_BATCH_H

#include "core/rondel.h"

/* These numbers travel between ranks. */
typedef enum rondel_collective {
    RONDEL_ALLREDUCE = 1,
    RONDEL_BROADCAST = 2,
    RONDEL_BARRIER = 3
} rondel_collective;

/* The arithmetic of an allreduce, which docs/numerics.md defines. */
typedef struct rondel_reduction {
    rondel_dtype dtype;
    rondel_op op;
    rondel_compression compression; /* none unless the dtype is float32 */
    double prescale, postscale;
} rondel_reduction;

/* One tensor of a batch. Never empty. */
typedef struct rondel_span {
    const void *input; /* not read on a broadcast's receivers */
    void *output;
    uint64_t count; /* elements */
    void *ready;    /* device tensors: what rondel__cuda_admit() gave */
} rondel_span;

/* The same on every rank, but for the addresses. Never empty. */
typedef struct rondel_batch {
    rondel_collective collective;
    rondel_memory memory;
    /* A broadcast moves bytes: its dtype is uint8, and its scales are 1. */
    rondel_reduction reduction;
    int root; /* of a broadcast */
    const rondel_span *spans;
    size_t span_count;
    uint64_t count; /* elements in all spans */
} rondel_batch;

#endif
