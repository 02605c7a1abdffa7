/*
 * For how long a rank that has unmatched calls has been blocked, so that only a
 * peer could get it going again. A job must never be failed for a rank that is
 * merely late, so in any doubt it is not blocked.
 *
 * Its main thread must be in a wait of Rondel's, or else sleep for good while
 * another thread or a callback waits. And the process must hardly compute.
 */
#ifndef RONDEL_COORDINATOR_WATCHDOG_BLOCKING_H
#define RONDEL_COORDINATOR_WATCHDOG_BLOCKING_H

#include <stdbool.h>
#include <stdint.h>

/* Who in this process waits for a peer. */
typedef enum rondel_waiter {
    RONDEL_NOBODY_WAITS,
    RONDEL_OTHERS_WAIT, /* threads or callbacks */
    RONDEL_MAIN_WAITS
} rondel_waiter;

/* All zeros is a rank that is not blocked. Times are on the watchdog's clock.
 */
typedef struct rondel_blocking {
    bool measuring;
    uint64_t since_ns, updated_ns;
    /* Activity is summed over periods, so a brief one counts for little. */
    uint64_t period_began_ns, period_cpu_ns, unblocked_ns;
    /* The system is asked only now and then. */
    uint64_t ask_at_ns, cpu_ns;
    bool threads_await_each_other;
} rondel_blocking;

/* For the watchdog, at each tick and without the lock. Gives the time. */
uint64_t rondel__blocking_update(rondel_blocking *self, rondel_waiter waiter,
                                 uint64_t now_ns, uint64_t stall_ns);

#endif
