#include "core/os/thread.h"

#include "core/util/status.h"
#include "core/util/util.h"

#include <errno.h>
#include <signal.h>

rondel_status rondel__thread_start(pthread_t *thread, const char *name,
                                   void *(*run)(void *), void *arg)
{
    sigset_t blocked;
    sigset_t before;
    int code;

    /* A fault on this thread must still reach the application's handler. */
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGFPE);
    sigdelset(&blocked, SIGILL);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    code = pthread_create(thread, NULL, run, arg);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (code != 0) {
        errno = code;
        return rondel__fail_errno("cannot start a thread");
    }
#ifdef __linux__
    pthread_setname_np(*thread, name);
#else
    (void)name;
#endif
    return RONDEL_OK;
}

/* ---- Timer threads ---- */

/* To oversleep by more than this is taken for a suspension. */
#define LONGEST_DELAY_NS (100 * RONDEL_MS)

rondel_status rondel__timer_start(rondel_timer *timer, const rondel_os *os,
                                  const char *name, void *(*run)(void *),
                                  void *arg)
{
    rondel_status status = os->doorbell_init(&timer->doorbell);

    timer->os = os;
    timer->woke_ns = rondel_clock_ns();
    if (status == RONDEL_OK)
        status = rondel__thread_start(&timer->thread, name, run, arg);
    timer->started = status == RONDEL_OK;
    return status;
}

void rondel__timer_wake(rondel_timer *timer)
{
    if (timer->started)
        timer->os->doorbell_ring(&timer->doorbell);
}

void rondel__timer_stop(rondel_timer *timer)
{
    if (!timer->started)
        return;
    timer->stopping = true;
    rondel__timer_wake(timer);
    pthread_join(timer->thread, NULL);
    timer->started = false;
}

void rondel__timer_sleep(rondel_timer *timer, uint64_t timeout_ns)
{
    uint64_t before_ns = timer->woke_ns;

    timer->os->doorbell_wait(&timer->doorbell, timer->seen_count, timeout_ns);
    timer->seen_count = timer->doorbell.count;
    timer->woke_ns = rondel_clock_ns();
    timer->now_ns +=
        rondel__min(timer->woke_ns - before_ns, timeout_ns + LONGEST_DELAY_NS);
}
