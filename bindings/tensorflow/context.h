/* Reads a running kernel's inputs and allocates its outputs. Their data lasts
 * until the kernel is done. */
#ifndef RONDEL_BINDINGS_TENSORFLOW_CONTEXT_H
#define RONDEL_BINDINGS_TENSORFLOW_CONTEXT_H

#include "api.h"

/** Fail the op if the status holds a failure. */
void rondel__tf_report(tf_context *context, const graph_status *status);

/* Each leaves the first failure in `status`. Data is NULL after a failure, and
 * may be if it is empty. */

/** @param[out] shape  For free(). NULL after a failure. */
const void *rondel__tf_input(tf_context *context, int index, int64_t **shape,
                             int *ndim, graph_status *status);

/** Read an input whose shape does not matter. */
const void *rondel__tf_vector(tf_context *context, int index, int64_t *elements,
                              graph_status *status);

size_t rondel__tf_output_bytes(tf_context *context, int index,
                               const int64_t *shape, int ndim);

void *rondel__tf_allocate(tf_context *context, int index, const int64_t *shape,
                          int ndim, graph_status *status);

/** Allocate an output, reusing the input of that index if nothing else holds
 * it. */
void *rondel__tf_reuse(tf_context *context, int index, const int64_t *shape,
                       int ndim, graph_status *status);

#endif
