/* Submits one call from a graph to the engine. XLA's custom call and
 * TensorFlow's kernels both use this, and it needs no symbol of either. */
#ifndef RONDEL_BINDINGS_XLA_CALL_H
#define RONDEL_BINDINGS_XLA_CALL_H

#include "bindings/common/process.h"

typedef struct graph_text {
    const char *data;
    size_t bytes;
} graph_text;

/* These are the status codes of both XLA and TensorFlow. */
typedef enum graph_code {
    GRAPH_OK = 0,
    GRAPH_UNKNOWN = 2,
    GRAPH_INVALID_ARGUMENT = 3,
    GRAPH_RESOURCE_EXHAUSTED = 8,
    GRAPH_FAILED_PRECONDITION = 9
} graph_code;

/* A zeroed status means success. The message has room for any of the engine's.
 */
typedef struct graph_status {
    graph_code code;
    char message[4096];
} graph_status;

/* These are TensorFlow's numbers, which compiled programs hold too. */
typedef enum graph_dtype {
    GRAPH_FLOAT = 1,
    GRAPH_DOUBLE = 2,
    GRAPH_INT32 = 3,
    GRAPH_UINT8 = 4,
    GRAPH_INT16 = 5,
    GRAPH_INT8 = 6,
    GRAPH_COMPLEX64 = 8,
    GRAPH_INT64 = 9,
    GRAPH_BOOL = 10,
    GRAPH_BFLOAT16 = 14,
    GRAPH_UINT16 = 17,
    GRAPH_COMPLEX128 = 18,
    GRAPH_HALF = 19,
    GRAPH_UINT32 = 22,
    GRAPH_UINT64 = 23
} graph_dtype;

/* Each row has a name, TensorFlow's op and traits. Compiled programs hold the
 * row's number, so add rows only at the end. */
#define GRAPH_COLLECTIVES(X)                                                   \
    X(ALLREDUCE, "RondelAllreduce", MOVES | REDUCES)                           \
    X(BROADCAST, "RondelBroadcast", MOVES | ROOTED)                            \
    X(ALLGATHER, "RondelAllgather", MOVES | COLLECTS)                          \
    X(ALLTOALL, "RondelAlltoall", MOVES | COLLECTS | SPLITS)                   \
    X(REDUCESCATTER, "RondelReducescatter", MOVES | REDUCES | SHARES)          \
    X(BARRIER, "RondelBarrier", 0)                                             \
    X(JOIN, "RondelJoin", 0)                                                   \
    X(REDUCE, "RondelReduce", MOVES | REDUCES | ROOTED | TO_ROOT | ON_HOST)    \
    X(GATHER, "RondelGather", MOVES | COLLECTS | ROOTED | TO_ROOT)             \
    X(SCATTER, "RondelScatter", MOVES | SHARES | ROOTED)

typedef enum graph_collective {
#define GRAPH_COLLECTIVE_ENUM(name, op, traits) GRAPH_##name,
    GRAPH_COLLECTIVES(GRAPH_COLLECTIVE_ENUM)
#undef GRAPH_COLLECTIVE_ENUM
        GRAPH_COLLECTIVE_COUNT
} graph_collective;

enum {
    MOVES = 1 << 0,    /* takes a list of tensors, and gives one */
    REDUCES = 1 << 1,  /* takes a reduction, compression and scales */
    ROOTED = 1 << 2,   /* takes a root */
    SPLITS = 1 << 3,   /* takes the rows for each rank */
    COLLECTS = 1 << 4, /* the rows that it gives depend on the peers */
    SHARES = 1 << 5,   /* it gives this rank's share of the rows */
    TO_ROOT = 1 << 6,  /* the others get zeros, or no rows if it collects */
    ON_HOST = 1 << 7   /* runs on the host, which writes those zeros */
};

typedef struct graph_call {
    graph_collective collective;
    int set_id;
    int reduction; /* as Python's constants number them */
    int root;      /* a rank of the world */
    rondel_options options;
    const char *name;
    rondel_tensor *tensors;
    size_t count;
    const int64_t *splits;
    int *last_rank;
} graph_call;

unsigned rondel__graph_traits(graph_collective collective);

/* Functions that take a status leave the first failure in it. */

void rondel__graph_fail(graph_status *status, graph_code code,
                        const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/** Record an engine's error, with the code of the exception that Horovod
 * raises. */
void rondel__graph_fail_as(graph_status *status, rondel_status error,
                           const char *message);

/** Borrow a set that has this rank, or fail and return NULL. */
const rondel_set *rondel__graph_acquire(int set_id, graph_status *status);

/**
 * Set a tensor's dtype, or fail if the call cannot take that dtype.
 *
 * @param element_bytes  Used for a dtype that the engine does not know. It is 0
 * if the elements hold pointers, as strings do.
 */
void rondel__graph_set_dtype(const graph_call *call, rondel_tensor *tensor,
                             graph_dtype dtype, size_t element_bytes,
                             graph_status *status);

/** Submit the call, or return NULL if it fails at once. If the status already
 * holds a failure, the call is submitted as a refusal, so that the peers fail
 * too and do not wait. */
rondel_request *rondel__graph_submit(graph_call *call, const rondel_set *set,
                                     graph_status *status);

#endif
