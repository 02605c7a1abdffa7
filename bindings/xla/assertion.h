/* Lets Python check a few numbers from a graph, and fail the step. XLA drops
 * TensorFlow's own assertions, and a saved graph cannot hold tf.py_function. */
#ifndef RONDEL_BINDINGS_XLA_ASSERTION_H
#define RONDEL_BINDINGS_XLA_ASSERTION_H

#include "call.h"

/** To fail the op, write a message of at most `capacity` bytes, with its null.
 */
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
