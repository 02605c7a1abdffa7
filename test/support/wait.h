/*
 * Waits for events. None has a time limit of its own: suite_run() or the script
 * that launched the job ends a test that hangs. Where there is no /proc, the
 * waits for the state of a thread return at once.
 */
#ifndef RONDEL_TEST_SUPPORT_WAIT_H
#define RONDEL_TEST_SUPPORT_WAIT_H

#include "core/rondel.h"

#include <pthread.h>
#include <unistd.h>

#define WAIT_UNTIL(condition)                                                  \
    while (!(condition))                                                       \
    usleep(500)

/* Until SIGSTOP has taken effect on all its threads, or the process is gone. */
void await_stopped(int pid);

/* Until that thread, or the main thread of that process, sleeps or is gone. */
void await_asleep(int id);

/* Start a thread, and wait until it has blocked or finished. */
pthread_t start_blocked_thread(void *(*run)(void *), void *arg);

/* The engine's flight record. The next call overwrites the text. */
const char *flight_record(rondel_engine *engine);

/* Until the world's oldest pending call is that old on the watchdog's clock,
 * which is the clock of the engine's time limits. This makes no progress. */
void await_call_age(rondel_engine *engine, long milliseconds);

#endif
