#include "core/util/clock.h"

#include <sched.h>

uint64_t rondel__read_clock(clockid_t clock)
{
    struct timespec now = {0};

    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * RONDEL_SECOND + (uint64_t)now.tv_nsec;
}

uint64_t rondel_clock_ns(void)
{
    return rondel__read_clock(CLOCK_MONOTONIC);
}

uint64_t rondel__deadline_in(uint64_t timeout_ns)
{
    uint64_t now = rondel_clock_ns();

    return timeout_ns < RONDEL_NEVER - now ? now + timeout_ns : RONDEL_NEVER;
}

void rondel__sleep(uint64_t ns)
{
    struct timespec span = rondel__timespec(ns);

    nanosleep(&span, NULL);
}

void rondel__back_off(uint64_t waited_ns)
{
    if (waited_ns < RONDEL_MS)
        sched_yield();
    else
        rondel__sleep(rondel__min(waited_ns / 16, RONDEL_MS));
}

/* Only the wall clock is portable here. Callers loop on the monotonic one. */
void rondel__cond_wait_for(pthread_cond_t *cond, pthread_mutex_t *mutex,
                           uint64_t timeout_ns)
{
    struct timespec until =
        rondel__timespec(rondel__read_clock(CLOCK_REALTIME) +
                         rondel__min(timeout_ns, RONDEL_SECOND));

    pthread_cond_timedwait(cond, mutex, &until);
}
