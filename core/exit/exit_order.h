/*
 * The order in which failing ranks exit.
 *
 * A launcher kills the job as soon as one rank has exited with a status other
 * than 0, and takes that status for the job's. So the ranks that exit in this
 * way have a *leader*: the rank that left the engine first, or while none has,
 * rank 0. The leader waits until the others have run their exit handlers, and
 * they wait for it to exit first. A rank that is not exiting is not waited for.
 */
#ifndef RONDEL_CORE_EXIT_EXIT_ORDER_H
#define RONDEL_CORE_EXIT_EXIT_ORDER_H

#include "core/transport/comm.h"
#include "core/util/settings.h"

/* Call this when an engine has started. It takes the communicator over, in
 * place of any earlier one. `engine` serves only to tell engines apart. */
void rondel__exit_order_open(const void *engine, const rondel_comm *comm,
                             const rondel_settings *settings);

/* Forget the last engine, and make no more calls to its transport. */
void rondel__exit_order_close(void);

/* The engine's world group has ended. Only the first rank that is set counts.
 */
void rondel__exit_order_set_leader(const void *engine, int rank);

/* The process has begun to exit with a status other than 0. May be repeated. */
void rondel__exit_order_begin(int exit_status);
bool rondel__exit_order_has_begun(void);

/* Its exit handlers have run: wait for its turn. May be repeated. */
void rondel__exit_order_wait(void);

/* A process that exits with status 0 calls this repeatedly, to release any
 * failing rank that waits for it. */
void rondel__exit_order_release(void);

#endif
