/* Starts the library's own threads. */
#ifndef RONDEL_CORE_OS_THREAD_H
#define RONDEL_CORE_OS_THREAD_H

#include "core/rondel.h"

#include <pthread.h>

/* Start a thread that leaves asynchronous signals to the application. The
 * name, of at most 15 bytes, is what debuggers and top show. */
rondel_status rondel__thread_start(pthread_t *thread, const char *name,
                                   void *(*run)(void *), void *arg);

#endif
