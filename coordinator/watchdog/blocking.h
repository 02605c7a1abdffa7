/*
 * Measures how long a rank with unmatched calls has been blocked, which means
 * that only a peer could get it going again. A job must never be aborted for a
 * rank that is merely late, so in any doubt a rank is not blocked.
 *
 * Its main thread must be in a wait of Rondel's, or else sleep with no time
 * limit while another thread or a callback waits. The process must also use
 * almost no processor time.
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

/* Zeroed, it is not blocked. Times are on the coarse clock. */
typedef struct rondel_blocking {
    bool measuring;
    uint64_t since_ns, updated_ns;
    /* Activity is summed over periods, so a brief one counts for little. */
    uint64_t period_began_ns, period_cpu_ns, unblocked_ns;
    /* The operating system is asked for these only once a second. */
    uint64_t next_sample_ns, cpu_ns;
    bool threads_await_each_other;
} rondel_blocking;

/* Call it at each tick, without the lock. Returns the time blocked. */
uint64_t rondel__blocking_update(rondel_blocking *self, rondel_waiter waiter,
                                 uint64_t now_ns, uint64_t stall_ns);

#endif
