/*
 * One call, from its arguments to its result, on the tensors of any framework.
 * The framework's part is an adapter: see rondel/_adapter.py.
 */
#ifndef RONDEL_PYTHON_CALL_H
#define RONDEL_PYTHON_CALL_H

#include "bindings/common/calls.h"
#include "extension.h"

/* A view is dense memory, as an adapter has described it. */
typedef struct tensor_view {
    PyObject *owner; /* keeps the memory alive; NULL if there is no view */
    void *address;
    int64_t *shape;
    int ndim;
    rondel_dtype dtype;
    size_t element_bytes;
    size_t bytes;
    rondel_memory memory;
    void *stream;
} tensor_view;

typedef struct call_operand {
    PyObject *tensor; /* as the user passed it */
    PyObject *out;    /* the user's output, or NULL to make one */
    tensor_view input;
    tensor_view output;
    tensor_view residual; /* of 8-bit compression, if the user passed one */
    /* A device output whose size is not known yet goes here if it fits. */
    tensor_view spare;
    /* Until the request is queued, the allocator owns these, with no GIL. */
    void *block;
    size_t block_bytes;
    int64_t rows;
    bool wrong_size;        /* `out` has another size than block_bytes */
    PyObject *block_object; /* owns `block`, once it is set */
} call_operand;

typedef struct python_call {
    struct python_call *next_orphan;
    /* The start of a plan has no operands, and borrows the plan's calls. */
    PyObject *plan;
    struct python_call *const *parts;
    size_t part_count;
    bool has_results; /* Some of those calls have a result to copy back. */
    rondel_request *request;
    rondel_status status; /* as last seen */
    PyObject *adapter;
    PyObject *ranks;   /* of the set, if the result is one of them */
    PyObject *norm;    /* ARG_NORM, which keeps that memory alive */
    PyObject *streams; /* the adapter's, if the call is on device memory */
    void *waiter;      /* the stream that was last ordered after the call */
    int gpu;
    call_kind kind;
    unsigned traits;  /* without WRITES where this rank has no output */
    bool grouped;     /* it takes and gives lists */
    bool has_out;     /* the user has passed the outputs */
    bool has_copied;  /* making the result has taken a copy */
    bool is_released; /* a wait has given up the operands of a device call */
    int set_size;
    int rank;        /* the engine's answer, if it GIVES_RANK */
    int64_t *splits; /* set_size to send, and after them those received */
    size_t count;
    call_operand operands[];
} python_call;

/* The positions in _core.run() and _core.submit(). Those from ARG_ROOT on may
 * be left out. */
enum {
    ARG_ADAPTER,
    ARG_KIND,
    ARG_TENSOR,
    ARG_OUT,
    ARG_NAME, /* the tag of a send or receive */
    ARG_PROCESS_SET,
    ARG_ROOT, /* or peer, or the splits of an all-to-all */
    ARG_OP,
    ARG_AVERAGE,
    ARG_PRESCALE,
    ARG_POSTSCALE,
    ARG_COMPRESSION,
    ARG_NORM,     /* the owner of a rondel_norm, and its address */
    ARG_RESIDUAL, /* a tensor or None, or in a grouped call a list of those */
    ARG_COUNT
};

/* What a call of a plan passes to the engine. It has at most one tensor. */
typedef struct planned_call {
    rondel_tensor tensor;
    rondel_options options;
    rondel_op op;
    int root;
} planned_call;

typedef struct call_arguments {
    PyObject *given[ARG_COUNT]; /* None where left out */
    const rondel_set *set;
    const char *name;
    int64_t tag;
    int root;
    rondel_op op;
    rondel_options options;
    planned_call *planned; /* If set, the call is put here and not started. */
} call_arguments;

/* On failure these functions set an exception, and return -1 or NULL. */

/* ---- arguments.c ---- */

/* Read what identifies the call to the peers: the set, which this acquires, and
 * the name, or the tag and the peer. An error in those fails on this rank
 * alone. */
int rondel__read_identity(call_arguments *arguments, call_kind kind);

/* Read the other arguments. An error in those fails on all ranks. */
int rondel__read_options(call_arguments *arguments, python_call *call);

/* ---- tensors.c ---- */

/* Describe the operand's tensor, and describe or make its output. */
int rondel__operand_fill(const python_call *call, call_operand *operand,
                         const rondel_set *set);

/* Describe the residuals, once the operands are filled, and put them in their
 * list of tensors. */
int rondel__operands_add_residuals(python_call *call, PyObject *given,
                                   rondel_tensor *list);

/* Give up the operand's tensors. This may be repeated. */
void rondel__operand_clear(const python_call *call, call_operand *operand);

/* Raise for an `out` of the wrong size. */
int rondel__operand_wrong_size(const call_operand *operand);

/* Return the user's result for an operand, once the request has succeeded. */
PyObject *rondel__operand_result(python_call *call, call_operand *operand);

/* ---- block.c ---- */

rondel_status rondel__allocate(const rondel_output *output, void **memory,
                               void *arg);

/* Return the buffer object that owns the operand's block. */
PyObject *rondel__block_of(call_operand *operand);

/* Free the block. On a device, that follows the work of call->waiter. */
void rondel__block_free(const python_call *call, call_operand *operand);

/* ---- streams.c, for calls on device memory ---- */

/* Set call->streams and the options' flags, once the operands are filled. */
int rondel__streams_open(python_call *call, rondel_options *options);

/* Order the current stream after a call that is queued. */
int rondel__streams_order(python_call *call);

/* Give up the operands, once the current stream has made the result. */
int rondel__streams_release(python_call *call);

/* Let the current stream read a result that another wait has made. */
int rondel__streams_share(const python_call *call, PyObject *result);

/* Return 1 if the copies that made the result have run. */
int rondel__streams_are_done(const python_call *call);

/* ---- completion.c ---- */

/* Wait for up to timeout_ns, handling signals. Return 1 once the call has
 * completed or, on device memory, once it is queued. */
int rondel__call_wait(python_call *call, uint64_t timeout_ns);

/* Return 1 if the call has completed. */
int rondel__call_test(python_call *call);

/* Return the result of a call whose wait is over, or raise its error. Only one
 * use of this may succeed. */
PyObject *rondel__call_result(python_call *call);

/* Free a call: now, or if its request is pending, once that completes. NULL is
 * ignored. */
void rondel__call_drop(python_call *call);

/* ---- call.c ---- */

/* As _core.submit(), but fill in `planned` and start nothing. After an
 * exception, the peers have had a refusal in place of the plan. */
python_call *rondel__call_describe(PyObject *args, planned_call *planned);

/* Wait for a call, drop it, and return its result. */
PyObject *rondel__call_finish(python_call *call);

/* ---- handle.c ---- */

/* Make a handle, which owns the call. On failure, the call is dropped. */
PyObject *rondel__handle_of(python_call *call);

#endif
