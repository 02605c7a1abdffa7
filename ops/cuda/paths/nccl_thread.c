#include "ops/cuda/paths/nccl_thread.h"

#include "core/os/thread.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

struct rondel_nccl_thread {
    rondel_cuda *cuda;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool stopping; /* It runs no more steps. */
    atomic_bool stopped;
    rondel_round_step *step; /* NULL once it has run */
    rondel_round *round;
    rondel_progress progress;
    char message[RONDEL_MESSAGE_BYTES];
};

static void run_step(rondel_nccl_thread *self)
{
    rondel_cuda *cuda = self->cuda;
    rondel_status entered = rondel__gpu_enter(&cuda->gpu);

    if (cuda->status == RONDEL_OK)
        cuda->status = entered;
    self->progress = self->step(cuda, self->round);
    if (entered == RONDEL_OK)
        rondel__gpu_leave(&cuda->gpu);
    if (cuda->status != RONDEL_OK)
        snprintf(self->message, sizeof self->message, "%s",
                 rondel_last_error());
}

static void *thread_main(void *arg)
{
    rondel_nccl_thread *self = arg;
    rondel_cuda *cuda = self->cuda;
    bool entered;

    pthread_mutex_lock(&self->lock);
    while (!self->stopping) {
        if (self->step) {
            run_step(self);
            self->step = NULL;
            pthread_cond_signal(&self->changed);
        }
        pthread_cond_wait(&self->changed, &self->lock);
    }
    pthread_mutex_unlock(&self->lock);
    entered = rondel__gpu_try_enter(&cuda->gpu);
    /* An abort needs no peer, unlike an orderly end. After the last batch it
     * interrupts nothing, so it also serves as the normal end. */
    if (cuda->comm)
        cuda->nccl.ncclCommAbort(cuda->comm);
    cuda->comm = NULL;
    if (entered)
        rondel__gpu_leave(&cuda->gpu);
    self->stopped = true;
    return NULL;
}

rondel_progress rondel__nccl_thread_run(rondel_nccl_thread *self,
                                        rondel_round_step *step,
                                        rondel_round *round)
{
    bool was_ok = self->cuda->status == RONDEL_OK;

    pthread_mutex_lock(&self->lock);
    self->step = step;
    self->round = round;
    pthread_cond_signal(&self->changed);
    while (self->step)
        pthread_cond_wait(&self->changed, &self->lock);
    pthread_mutex_unlock(&self->lock);
    if (was_ok && self->cuda->status != RONDEL_OK)
        rondel__set_error("%s", self->message);
    return self->progress;
}

rondel_status rondel__nccl_thread_open(rondel_cuda *cuda)
{
    rondel_nccl_thread *self = malloc(sizeof *self);
    rondel_status status;

    if (!self)
        return rondel__no_memory("NCCL's thread");
    *self = (rondel_nccl_thread){cuda, .lock = PTHREAD_MUTEX_INITIALIZER,
                                 .changed = PTHREAD_COND_INITIALIZER};
    status =
        rondel__thread_start(&self->thread, "rondel-nccl", thread_main, self);
    if (status == RONDEL_OK)
        cuda->nccl_thread = self;
    else
        free(self);
    return status;
}

bool rondel__nccl_thread_stop(rondel_cuda *cuda)
{
    rondel_nccl_thread *self = cuda->nccl_thread;

    if (!self)
        return true;
    pthread_mutex_lock(&self->lock);
    self->stopping = true;
    pthread_cond_signal(&self->changed);
    pthread_mutex_unlock(&self->lock);
    return self->stopped;
}

void rondel__nccl_thread_close(rondel_cuda *cuda)
{
    rondel_nccl_thread *self = cuda->nccl_thread;

    if (!self)
        return;
    rondel__nccl_thread_stop(cuda);
    pthread_join(self->thread, NULL);
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->lock);
    free(self);
    cuda->nccl_thread = NULL;
}
