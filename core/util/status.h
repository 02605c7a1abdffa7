/* Error messages. Each thread has one, which rondel_last_error() returns. */
#ifndef RONDEL_CORE_UTIL_STATUS_H
#define RONDEL_CORE_UTIL_STATUS_H

#include "core/rondel.h"

#define RONDEL_MESSAGE_BYTES 4096 /* terminator included */

#define RONDEL_PRINTF(text, first) __attribute__((format(printf, text, first)))

/* Set this thread's message. An argument may be the previous message. */
void rondel__set_error(const char *format, ...) RONDEL_PRINTF(1, 2);

/* Set the message and yield the status: `return rondel__fail(...)`. A macro,
 * so that compilers and analysers see which status it is. */
#define rondel__fail(status, ...) (rondel__set_error(__VA_ARGS__), (status))

#define rondel__no_memory(what)                                                \
    rondel__fail(RONDEL_ERR_NOMEM, "out of memory for %s", what)

/* Fail with "<what>: <errno's text>". */
rondel_status rondel__fail_errno(const char *what);

#endif
