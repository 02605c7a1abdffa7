#include "assertion.h"

enum { MESSAGE_BYTES = 2048 };

static graph_assertion_handler *python;

void rondel_graph_set_assertion_handler(graph_assertion_handler *handler)
{
    python = handler;
}

void rondel__graph_assert(graph_text description, const double *values,
                          size_t count, graph_status *status)
{
    char message[MESSAGE_BYTES] = "import rondel.tensorflow to run this graph";

    if (python)
        python(description.data, description.bytes, values, count, message,
               sizeof message);
    if (*message)
        rondel__graph_fail(status, GRAPH_FAILED_PRECONDITION, "%s", message);
}
