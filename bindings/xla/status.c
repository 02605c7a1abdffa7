#include "status.h"

#include <stdarg.h>
#include <stdio.h>

void rondel__graph_fail(graph_status *status, graph_code code,
                        const char *format, ...)
{
    va_list arguments;

    if (status->code != GRAPH_OK)
        return;
    status->code = code;
    va_start(arguments, format);
    vsnprintf(status->message, sizeof status->message, format, arguments);
    va_end(arguments);
}

static graph_code code_of(rondel_status error)
{
    switch (error) {
    case RONDEL_ERR_MISMATCH:
    case RONDEL_ERR_STATE:
        return GRAPH_FAILED_PRECONDITION;
    case RONDEL_ERR_INVALID:
    case RONDEL_ERR_BUSY:
    case RONDEL_ERR_UNSUPPORTED:
        return GRAPH_INVALID_ARGUMENT;
    case RONDEL_ERR_NOMEM:
        return GRAPH_RESOURCE_EXHAUSTED;
    default:
        return GRAPH_UNKNOWN;
    }
}

void rondel__graph_fail_as(graph_status *status, rondel_status error,
                           const char *message)
{
    if (error < RONDEL_OK)
        rondel__graph_fail(status, code_of(error), "%s", message);
}
