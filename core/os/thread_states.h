/* What the application's threads are doing, as far as the system tells. */
#ifndef RONDEL_CORE_OS_THREAD_STATES_H
#define RONDEL_CORE_OS_THREAD_STATES_H

#include <stdbool.h>
#include <stdint.h>

bool rondel__is_main_thread(void);

/* The processor time of this process, and of its children that are running. */
uint64_t rondel__threads_cpu_ns(void);

/*
 * Whether only another thread can wake the main thread, and no other is waiting
 * for the clock, a file or a child. False where that cannot be told.
 *
 * Ask from a thread that was started after MPI's own.
 */
bool rondel__threads_await_each_other(void);

#endif
