/* Loads UCX, once for the process, and takes its log over. */
#ifndef RONDEL_CORE_UCX_LIBRARY_H
#define RONDEL_CORE_UCX_LIBRARY_H

#include "core/rondel.h"
#include "core/ucx/api.h"

typedef struct rondel_ucx {
/* NOLINTNEXTLINE(bugprone-macro-parentheses): a declaration */
#define RONDEL_UCX_FIELD(call, result, parameters) result(*call) parameters;
    RONDEL_UCX_CALLS(RONDEL_UCX_FIELD)
#undef RONDEL_UCX_FIELD
} rondel_ucx;

/* Take the UCX that the process has, or else the system's, or else the one that
 * came with Rondel. It has threads, so it is never unloaded. */
rondel_status rondel__ucx_load(const rondel_ucx **ucx);

/* UCX prints to the standard output what its statuses cannot say, and much that
 * is normal when a peer has gone. Between these calls, it prints nothing on
 * this thread unless UCX_LOG_LEVEL is set, and its first error is kept. */
void rondel__ucx_capture_log(void);
void rondel__ucx_release_log(void);

/* Turn a status into Rondel's. The message has the error that was kept. */
rondel_status rondel__ucx_check(ucx_status status, const char *call);

#endif
