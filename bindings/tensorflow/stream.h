/* Finds the CUDA stream on which TensorFlow runs a GPU kernel. */
#ifndef RONDEL_BINDINGS_TENSORFLOW_STREAM_H
#define RONDEL_BINDINGS_TENSORFLOW_STREAM_H

#include "api.h"

/** Call this once, before any op is registered. */
void rondel__tf_stream_open(void);

/** Return the stream of a kernel that is running on a GPU, or fail. */
void *rondel__tf_stream(tf_context *context, graph_status *status);

#endif
