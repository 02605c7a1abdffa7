/* Turns one run of a collective's kernel into a call to the engine. */
#ifndef RONDEL_BINDINGS_TENSORFLOW_INVOCATION_H
#define RONDEL_BINDINGS_TENSORFLOW_INVOCATION_H

#include "api.h"
#include "done.h"

#include <stdatomic.h>
#include <sys/queue.h>

/* One run of a backward pass. Python numbers the passes of a graph. */
typedef struct tf_backward {
    int number; /* 0 for an op that is part of none */
    int64_t step, iteration;
} tf_backward;

/* Once the call is submitted, only the engine's callbacks may touch this. */
typedef struct tf_invocation {
    tf_context *context;
    graph_status status;
    tf_done done;
    int64_t *rows; /* the output: for each tensor, the rows from each rank */
    int ranks;
    void *stream; /* the op's own, if the tensors are in device memory */
    tf_backward backward;
    rondel_request *request;

    /* These belong to completion.c. Its lock guards the last two. */
    atomic_int references;
    bool finished;
    bool is_deferred;
    LIST_ENTRY(tf_invocation) link;
} tf_invocation;

/*
 * A collective's inputs are its tensors, its label, and then its scales or its
 * splits if it has any. Its outputs are its tensors, and then the rows that
 * came from each rank if it ALLOCATES.
 */
static inline int rondel__tf_extra_inputs(call_kind collective)
{
    return call_traits(collective) & (REDUCES | SPLITS) ? 2 : 1;
}

/* Whether the op has the attribute for graph_call.may_run_alone. */
static inline bool rondel__tf_may_run_alone(call_kind collective)
{
    return collective == CALL_ALLREDUCE || collective == CALL_BROADCAST ||
           collective == CALL_ALLGATHER;
}

/** Complete the call that the attributes began, and submit it. Return NULL if
 * it has ended at once. With `scoped`, the node's name scope goes in front of
 * the label. */
rondel_request *rondel__tf_submit(tf_invocation *run, graph_call call,
                                  bool scoped);

#endif
