/* Submits one call from a graph to the engine. XLA's custom call and
 * TensorFlow's kernels both use this, and it needs no symbol of either. */
#ifndef RONDEL_BINDINGS_XLA_CALL_H
#define RONDEL_BINDINGS_XLA_CALL_H

#include "bindings/common/calls.h"
#include "bindings/common/process.h"
#include "status.h"

typedef struct graph_text {
    const char *data;
    size_t bytes;
} graph_text;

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

typedef struct graph_call {
    call_kind collective;
    int set_id;
    int reduction; /* as Python's constants number them */
    int root;      /* a rank of the world */
    rondel_options options;
    const char *name;
    rondel_tensor *tensors;
    size_t count;
    /* The second half of the tensors are the residuals of the first, or empty
     * where there is none. Their outputs take the next residuals. */
    bool feedback;
    /* A newcomer may take a step before it has the job's state, which then
     * replaces what the step has done. No peer makes that step's allreduce,
     * broadcast or allgather, so it gives what ranks with equal inputs get from
     * an average. rondel__graph_acquire() sets `is_alone`. */
    bool may_run_alone, is_alone;
    const int64_t *splits;
    int *last_rank;
} graph_call;

/** Borrow the call's set if it has this rank, or fail and return NULL. */
const rondel_set *rondel__graph_acquire(graph_call *call, graph_status *status);

/**
 * Set a tensor's dtype, or fail if the call cannot take that dtype.
 *
 * @param element_bytes  Used for a dtype that the engine does not know. It is 0
 * if the elements hold pointers, as strings do.
 */
void rondel__graph_set_dtype(const graph_call *call, rondel_tensor *tensor,
                             graph_dtype dtype, size_t element_bytes,
                             graph_status *status);

/** Submit the call, or return NULL if it has ended at once. If the status
 * already holds a failure, the call is submitted as a refusal, so that the
 * peers fail too and do not wait. */
rondel_request *rondel__graph_submit(graph_call *call, const rondel_set *set,
                                     graph_status *status);

/* An assertion lets Python check a few numbers from a graph, and fail the step.
 * XLA drops TensorFlow's own assertions, and a saved graph cannot hold
 * tf.py_function. */

/** To fail the op, write a message. `capacity` counts its null too. */
typedef void graph_assertion_handler(const char *description, size_t bytes,
                                     const double *values, size_t count,
                                     char *message, size_t capacity);

/** Python calls this once, before any op runs. */
RONDEL_API void
rondel_graph_set_assertion_handler(graph_assertion_handler *handler);

/** Run the handler on `values`, which are in host memory. */
void rondel__graph_assert(graph_text description, const double *values,
                          size_t count, graph_status *status);

#endif
