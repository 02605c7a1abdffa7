/* The few calls to CUDA's driver that a graph needs, found at run time. The
 * stream's context must be current. */
#ifndef RONDEL_BINDINGS_XLA_GPU_H
#define RONDEL_BINDINGS_XLA_GPU_H

#include "status.h"

/** Fill device memory with zeros, after the work on a stream. */
void rondel__graph_zero(void *device, size_t bytes, void *stream,
                        graph_status *status);

/** Copy within the GPU, after the work on a stream. */
void rondel__graph_copy(void *to, const void *from, size_t bytes, void *stream,
                        graph_status *status);

/** Copy device memory after the work on a stream, and wait for the copy. */
void rondel__graph_copy_to_host(void *host, const void *device, size_t bytes,
                                void *stream, graph_status *status);

#endif
