/* The few calls to CUDA's driver that a graph needs, found at run time. */
#ifndef RONDEL_BINDINGS_XLA_GPU_H
#define RONDEL_BINDINGS_XLA_GPU_H

#include "call.h"

/**
 * Return a stream that follows all work now queued in a CUDA context. It stands
 * in for TensorFlow's own stream, which the C interface hides. The handle is
 * always the same, and means each thread's own.
 *
 * @param context  If it holds NULL, it is set to this thread's.
 */
void *rondel__graph_stream_after(void **context, graph_status *status);

/** Copy device memory after the work on a stream, and wait for the copy. */
void rondel__graph_copy_to_host(void *host, const void *device, size_t bytes,
                                void *stream, graph_status *status);

#endif
