/*
 * An op that fails if Python finds fault with a few numbers. XLA drops
 * TensorFlow's own assertions, and a saved graph cannot hold tf.py_function.
 */
#ifndef RONDEL_BINDINGS_XLA_ASSERTION_H
#define RONDEL_BINDINGS_XLA_ASSERTION_H

#include "call.h"

/** Leave a message of at most `room` bytes, with its null, to fail the op. */
typedef void graph_assertion_handler(const char *description, size_t bytes,
                                     const double *values, size_t count,
                                     char *message, size_t room);

/** For Python, which calls this once, before any op runs. */
RONDEL_API void
rondel_graph_set_assertion_handler(graph_assertion_handler *handler);

/** `values` are in host memory. */
void rondel__graph_assert(graph_text description, const double *values,
                          size_t count, graph_status *status);

#endif
