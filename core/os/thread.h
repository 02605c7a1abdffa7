/* Starts the library's own threads. */
#ifndef RONDEL_CORE_OS_THREAD_H
#define RONDEL_CORE_OS_THREAD_H

#include "core/os/os.h"

#include <pthread.h>

/* Start a thread that leaves asynchronous signals to the application. The
 * name, of at most 15 bytes, is what debuggers and top show. */
rondel_status rondel__thread_start(pthread_t *thread, const char *name,
                                   void *(*run)(void *), void *arg);

/* A thread that wakes periodically, with a clock that stops while the process
 * is suspended. So a suspension of the job counts against no deadline. */
typedef struct rondel_timer {
    const rondel_os *os;
    pthread_t thread;
    bool started;
    atomic_bool stopping;
    rondel_doorbell doorbell;
    uint32_t seen_count; /* the doorbell's, when the thread last woke */
    uint64_t woke_ns;    /* when that was */
    _Atomic uint64_t now_ns;
} rondel_timer;

/* The timer must be zeroed. */
rondel_status rondel__timer_start(rondel_timer *timer, const rondel_os *os,
                                  const char *name, void *(*run)(void *),
                                  void *arg);

/* Set `stopping`, and wait for the thread to return. May be repeated. */
void rondel__timer_stop(rondel_timer *timer);

/* End the thread's present sleep early, or else its next one. */
void rondel__timer_wake(rondel_timer *timer);

/* Only the thread calls this. It sleeps, and then advances the clock. */
void rondel__timer_sleep(rondel_timer *timer, uint64_t timeout_ns);

/* The time since the start. Any thread may ask. */
static inline uint64_t rondel__timer_now(const rondel_timer *timer)
{
    return atomic_load_explicit(&timer->now_ns, memory_order_relaxed);
}

#endif
