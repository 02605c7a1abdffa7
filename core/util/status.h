/* Error messages. Each thread has one, which rondel_last_error() returns. */
#ifndef RONDEL_CORE_UTIL_STATUS_H
#define RONDEL_CORE_UTIL_STATUS_H

#include "core/rondel.h"

#include <stdbool.h>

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

/* A failure that is reported later, perhaps by another thread. A zeroed one is
 * no failure. */
typedef struct rondel_error {
    rondel_status status;
    char text[RONDEL_MESSAGE_BYTES];
} rondel_error;

/* If `status` is the first error, keep it with this thread's message. Returns
 * whether `status` is RONDEL_OK and there has been no error. */
bool rondel__error_keep(rondel_error *error, rondel_status status);

/* Return the status that was kept, and set this thread's message to its own. */
static inline rondel_status rondel__error_raise(const rondel_error *error)
{
    return error->status == RONDEL_OK
               ? RONDEL_OK
               : rondel__fail(error->status, "%s", error->text);
}

#endif
