/* How an op or a custom call has failed. */
#ifndef RONDEL_BINDINGS_XLA_STATUS_H
#define RONDEL_BINDINGS_XLA_STATUS_H

#include <rondel.h>

/* These are the status codes of both XLA and TensorFlow. */
typedef enum graph_code {
    GRAPH_OK = 0,
    GRAPH_UNKNOWN = 2,
    GRAPH_INVALID_ARGUMENT = 3,
    GRAPH_RESOURCE_EXHAUSTED = 8,
    GRAPH_FAILED_PRECONDITION = 9
} graph_code;

/* A zeroed status means success. Any message of the engine fits. */
typedef struct graph_status {
    graph_code code;
    char message[4096];
} graph_status;

/* Functions that take a status leave the first failure in it. */

void rondel__graph_fail(graph_status *status, graph_code code,
                        const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/** Record an engine's error, under the code that Horovod would use. */
void rondel__graph_fail_as(graph_status *status, rondel_status error,
                           const char *message);

#endif
