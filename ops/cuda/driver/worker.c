#include "ops/cuda/driver/worker.h"

#include "core/os/thread.h"

#include <stdio.h>

static void *thread_main(void *arg)
{
    rondel_worker *self = arg;

    self->status = self->work(self->arg);
    snprintf(self->message, sizeof self->message, "%s", rondel_last_error());
    self->done = true;
    return NULL;
}

bool rondel__worker_stop(rondel_worker *self, bool wait)
{
    if (!self->work)
        return true;
    if (!wait && !self->done)
        return false;
    pthread_join(self->thread, NULL);
    self->work = NULL;
    return true;
}

/* Teardown cannot be left out, so without a thread the caller does the work. */
bool rondel__worker_run(rondel_worker *self, rondel_work *work, void *arg,
                        rondel_status *status)
{
    if (!self->work) {
        self->work = work;
        self->arg = arg;
        self->done = false;
        if (rondel__thread_start(&self->thread, "rondel-gpu", thread_main,
                                 self) == RONDEL_OK)
            return false;
        self->work = NULL;
        *status = work(arg);
        return true;
    }
    if (!rondel__worker_stop(self, false))
        return false;
    *status = self->status;
    if (*status < RONDEL_OK)
        rondel__set_error("%s", self->message);
    return true;
}
