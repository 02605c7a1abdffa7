/*
 * Runs one function at a time on a thread of its own, for the progress owner.
 *
 * Calls that allocate, map or free may wait for all kernels on the GPU. The
 * owner must not make them: an NCCL kernel may be waiting for a peer, which in
 * turn waits for this rank's part in a negotiation.
 */
#ifndef RONDEL_OPS_CUDA_DRIVER_WORKER_H
#define RONDEL_OPS_CUDA_DRIVER_WORKER_H

#include "core/util/status.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

typedef rondel_status rondel_work(void *arg);

/* All zeros is an idle worker. */
typedef struct rondel_worker {
    rondel_work *work; /* NULL if it is idle */
    void *arg;
    pthread_t thread;
    atomic_bool done;
    rondel_status status;
    char message[RONDEL_MESSAGE_BYTES];
} rondel_worker;

/* The first call starts the work. Repeat it until it returns true, which sets
 * *status and, after a failure, this thread's message. */
bool rondel__worker_run(rondel_worker *self, rondel_work *work, void *arg,
                        rondel_status *status);

/* Drops the result of any work. Unless `wait` is set, this returns false while
 * that is still running. */
bool rondel__worker_stop(rondel_worker *self, bool wait);

#endif
