#include "core/exit/exit.h"

#include "core/exit/exit_order.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards both */
static LIST_HEAD(, rondel_finalizer) finalizers;
static pid_t owner; /* of those engines, which a forked child does not have */

static void (*_Atomic exit_handler)(int exit_status);

/* ---- Finalizers ---- */

void rondel__finalizer_arm(rondel_finalizer *finalizer, rondel_finalize_fn *run)
{
    pthread_mutex_lock(&lock);
    if (owner != getpid())
        LIST_INIT(&finalizers);
    owner = getpid();
    finalizer->run = run;
    LIST_INSERT_HEAD(&finalizers, finalizer, link);
    pthread_mutex_unlock(&lock);
}

void rondel__finalizer_disarm(rondel_finalizer *finalizer)
{
    pthread_mutex_lock(&lock);
    if (finalizer->run)
        LIST_REMOVE(finalizer, link);
    finalizer->run = NULL;
    pthread_mutex_unlock(&lock);
}

void rondel__finalizers_run(bool before_mpi)
{
    rondel_finalizer *first;

    pthread_mutex_lock(&lock);
    while (owner == getpid() && (first = LIST_FIRST(&finalizers))) {
        rondel_finalize_fn *run = first->run;

        LIST_REMOVE(first, link);
        first->run = NULL;
        pthread_mutex_unlock(&lock);
        run(first, before_mpi);
        pthread_mutex_lock(&lock);
    }
    pthread_mutex_unlock(&lock);
}

/* ---- Exit handlers ---- */

static void at_exit(int exit_status, void *unused)
{
    (void)unused;
    rondel__exit_order_begin(exit_status);
    exit_handler(exit_status);
}

/* This runs after all exit handlers, and before the destructors of libraries
 * that were loaded later. So it is the better place to wait, but only if the
 * transport has loaded its components after this library. */
__attribute__((destructor)) static void after_exit_handlers(void)
{
    rondel__exit_order_wait();
}

void rondel_announce_exit(int status)
{
    rondel__exit_order_begin(status);
}

void rondel_prepare_exit(int status)
{
    if (exit_handler)
        at_exit(status, NULL);
    rondel__exit_order_wait();
}

#ifdef __GLIBC__
extern void *__dso_handle;
int __cxa_thread_atexit_impl(void (*run)(void *), void *arg, void *library);

static void before_exit_handlers(int exit_status, void *unused)
{
    (void)unused;
    rondel__exit_order_begin(exit_status);
}

/* exit() runs its thread's destructors first, and then the exit handlers from
 * the newest on. So one that is added here learns the status before all others.
 */
static void at_thread_exit(void *unused)
{
    on_exit(before_exit_handlers, unused);
}

static void add_handlers(void)
{
    on_exit(at_exit, NULL);
    __cxa_thread_atexit_impl(at_thread_exit, NULL, &__dso_handle);
}
#else
static void at_exit_whatever_the_status(void)
{
    at_exit(0, NULL);
}

static void add_handlers(void)
{
    atexit(at_exit_whatever_the_status);
}
#endif

void rondel__exit_watch(void (*handler)(int exit_status))
{
    if (!atomic_exchange(&exit_handler, handler))
        add_handlers();
}

static void exit_without_mpi(int exit_status)
{
    if (exit_status != 0)
        return;
    rondel__finalizers_run(false);
    rondel__exit_order_close();
}

/* The exit order keeps its connections after the last engine has shut down. A
 * child could start none of its own beside those, so they are given up. */
static void before_fork(void)
{
    bool is_idle;

    if (owner != getpid() || exit_handler != exit_without_mpi ||
        rondel__exit_order_has_begun())
        return;
    pthread_mutex_lock(&lock);
    is_idle = LIST_EMPTY(&finalizers);
    pthread_mutex_unlock(&lock);
    if (is_idle)
        rondel__exit_order_close();
}

void rondel__exit_watch_without_mpi(void)
{
    if (exit_handler)
        return;
    rondel__exit_watch(exit_without_mpi);
    pthread_atfork(before_fork, NULL, NULL);
}
