/*
 * An op that fails if Python finds fault with a few numbers. XLA drops
 * TensorFlow's own assertions, and a saved graph cannot hold tf.py_function.
 */
#ifndef RONDEL_TENSORFLOW_ASSERTION_H
#define RONDEL_TENSORFLOW_ASSERTION_H

#include "call.h"

/** Leave a message of at most `room` bytes, with its null, to fail the op. */
typedef void tf_assertion_handler(const char *description, size_t bytes,
                                  const double *values, size_t count,
                                  char *message, size_t room);

/** For Python, which calls this once, before any op runs. */
RONDEL_API void
rondel_tensorflow_set_assertion_handler(tf_assertion_handler *handler);

/** `values` are in host memory. */
void rondel__tf_assert(tf_text description, const double *values, size_t count,
                       tf_status *status);

tf_compute_function rondel__tf_assertion_run;

#endif
