/*
 * A thread that naps, and a clock that runs only while it does. So the time for
 * which a job is suspended counts against no deadline.
 */
#ifndef RONDEL_CORE_OS_TIMER_THREAD_H
#define RONDEL_CORE_OS_TIMER_THREAD_H

#include "core/os/os.h"

typedef struct rondel_timer {
    const rondel_os *os;
    pthread_t thread;
    bool started;
    atomic_bool stopping;
    rondel_doorbell bell;
    uint32_t rings;   /* the thread's: as of its last nap */
    uint64_t woke_ns; /* likewise */
    _Atomic uint64_t now_ns;
} rondel_timer;

/* On a zeroed timer. */
rondel_status rondel__timer_start(rondel_timer *timer, const rondel_os *os,
                                  const char *name, void *(*run)(void *),
                                  void *arg);

/* Set `stopping`, and wait for the thread to return. May be repeated. */
void rondel__timer_stop(rondel_timer *timer);

/* Cut the present nap short, or else the next. */
void rondel__timer_wake(rondel_timer *timer);

/* For the thread: sleep for at most so long, and move the clock on. */
void rondel__timer_sleep(rondel_timer *timer, uint64_t nap_ns);

/* From 0 at the start. Any thread may ask. */
static inline uint64_t rondel__timer_now(const rondel_timer *timer)
{
    return atomic_load_explicit(&timer->now_ns, memory_order_relaxed);
}

#endif
