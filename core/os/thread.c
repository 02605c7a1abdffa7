#include "core/os/thread.h"

#include "core/util/status.h"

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
