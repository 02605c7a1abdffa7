/*
 * Decides when a collective's op is done. On host memory, that is when its
 * request completes. On a GPU, it is when the call is queued and the op's
 * stream has been ordered after it. TensorFlow reuses device memory only in the
 * order of that stream, so the op need not hold its tensors any longer.
 */
#ifndef RONDEL_BINDINGS_TENSORFLOW_COMPLETION_H
#define RONDEL_BINDINGS_TENSORFLOW_COMPLETION_H

#include "invocation.h"

/** Tell TensorFlow that the op is done, and how it went. */
void rondel__tf_finish(tf_invocation *run);

/** Finish the op, at once or from the engine's thread, and free the invocation
 * and its request. An urgent op first waits for a moment. */
void rondel__tf_await(tf_invocation *run, bool urgent);

/** Identify this run of the backward pass that has that number. */
tf_backward rondel__tf_backward(tf_context *context, int number);

/** All kernels of the backward pass are queued, so its ops may order the
 * stream. Doing that earlier would hold those kernels up. */
void rondel__tf_end_backward(tf_backward backward);

#endif
