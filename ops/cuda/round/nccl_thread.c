#include "ops/cuda/round/nccl_thread.h"

#include "core/os/thread.h"
#include "ops/cuda/driver/state.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

struct rondel_porter {
    rondel_cuda *cuda;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    void (*undo)(rondel_cuda *cuda); /* set to dismiss it */
    atomic_bool has_undone;
    rondel_round_step *step; /* NULL once it has been taken */
    rondel_round *round;
    rondel_progress progress;
    char message[RONDEL_MESSAGE_BYTES];
};

static void take(rondel_porter *porter)
{
    rondel_cuda *cuda = porter->cuda;
    rondel_status entered = rondel__gpu_enter(&cuda->gpu);

    if (cuda->status == RONDEL_OK)
        cuda->status = entered;
    porter->progress = porter->step(cuda, porter->round);
    if (entered == RONDEL_OK)
        rondel__gpu_leave(&cuda->gpu);
    if (cuda->status != RONDEL_OK)
        snprintf(porter->message, sizeof porter->message, "%s",
                 rondel_last_error());
}

static void *serve(void *arg)
{
    rondel_porter *porter = arg;

    pthread_mutex_lock(&porter->lock);
    while (!porter->undo) {
        if (porter->step) {
            take(porter);
            porter->step = NULL;
            pthread_cond_signal(&porter->changed);
        }
        pthread_cond_wait(&porter->changed, &porter->lock);
    }
    pthread_mutex_unlock(&porter->lock);
    rondel__cuda_undo(porter->cuda, porter->undo);
    porter->has_undone = true;
    return NULL;
}

rondel_progress rondel__porter_take(rondel_porter *porter,
                                    rondel_round_step *step,
                                    rondel_round *round)
{
    bool was_well = porter->cuda->status == RONDEL_OK;

    pthread_mutex_lock(&porter->lock);
    porter->step = step;
    porter->round = round;
    pthread_cond_signal(&porter->changed);
    while (porter->step)
        pthread_cond_wait(&porter->changed, &porter->lock);
    pthread_mutex_unlock(&porter->lock);
    if (was_well && porter->cuda->status != RONDEL_OK)
        rondel__set_error("%s", porter->message);
    return porter->progress;
}

rondel_status rondel__porter_open(rondel_cuda *cuda, rondel_porter **out)
{
    rondel_porter *porter = malloc(sizeof *porter);
    rondel_status status;

    if (!porter)
        return rondel__no_memory("NCCL's thread");
    *porter = (rondel_porter){cuda, .lock = PTHREAD_MUTEX_INITIALIZER,
                              .changed = PTHREAD_COND_INITIALIZER};
    status =
        rondel__thread_start(&porter->thread, "rondel-nccl", serve, porter);
    if (status == RONDEL_OK)
        *out = porter;
    else
        free(porter);
    return status;
}

bool rondel__porter_dismiss(rondel_porter *porter,
                            void (*undo)(rondel_cuda *cuda))
{
    pthread_mutex_lock(&porter->lock);
    if (!porter->undo)
        porter->undo = undo;
    pthread_cond_signal(&porter->changed);
    pthread_mutex_unlock(&porter->lock);
    return porter->has_undone;
}

void rondel__porter_close(rondel_porter *porter)
{
    pthread_join(porter->thread, NULL);
    pthread_cond_destroy(&porter->changed);
    pthread_mutex_destroy(&porter->lock);
    free(porter);
}
