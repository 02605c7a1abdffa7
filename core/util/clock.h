/* Time, on the monotonic clock of rondel_clock_ns(). */
#ifndef RONDEL_CORE_UTIL_CLOCK_H
#define RONDEL_CORE_UTIL_CLOCK_H

#include "core/rondel.h"
#include "core/util/util.h"

#include <pthread.h>
#include <time.h>

/* Any other clock, in nanoseconds; 0 if it cannot be read. */
uint64_t rondel__read_clock(clockid_t clock);

/* The time `timeout_ns` from now; RONDEL_NEVER if that is out of range. */
uint64_t rondel__deadline_in(uint64_t timeout_ns);

void rondel__sleep(uint64_t ns);

/* Between two polls: yield at first, and later sleep for up to 1 ms. */
void rondel__back_off(uint64_t waited_ns);

/* Wait on a condition variable for at most `timeout_ns`. May wake early. */
void rondel__cond_wait_for(pthread_cond_t *cond, pthread_mutex_t *mutex,
                           uint64_t timeout_ns);

static inline struct timespec rondel__timespec(uint64_t ns)
{
    return (struct timespec){.tv_sec = (time_t)(ns / RONDEL_SECOND),
                             .tv_nsec = (long)(ns % RONDEL_SECOND)};
}

#endif
