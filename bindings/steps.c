#include "bindings/steps.h"

#include "bindings/process.h"

#include <pthread.h>

/* A rival that has not come back after this many reports is gone too. */
enum { RIVAL_PATIENCE = 64 };

static struct {
    pthread_mutex_t lock;
    bool by_user;
    uint64_t count;
    uint64_t source;  /* whose reports count, once there is a step */
    uint64_t rival;   /* the first other reporter since the source's last */
    uint64_t ignored; /* reports since the source's last */
} steps = {.lock = PTHREAD_MUTEX_INITIALIZER};

static bool counts(uint64_t source)
{
    if (steps.count == 0 || source == steps.source ||
        (steps.ignored > 0 && source == steps.rival)) {
        steps.source = source;
        steps.ignored = 0;
        return true;
    }
    if (steps.ignored++ % RIVAL_PATIENCE == 0)
        steps.rival = source;
    return false;
}

void rondel_steps_report(uint64_t source)
{
    const char *why;
    const rondel_set *world = rondel_set_acquire(RONDEL_GLOBAL_SET, &why);

    if (!world)
        return;
    pthread_mutex_lock(&steps.lock);
    if (!steps.by_user && counts(source))
        rondel_timeline_step(world->engine, ++steps.count);
    pthread_mutex_unlock(&steps.lock);
    rondel_set_release(world);
}

void rondel_steps_mark(uint64_t step)
{
    const char *why;
    const rondel_set *world = rondel_set_acquire(RONDEL_GLOBAL_SET, &why);

    if (!world)
        return;
    pthread_mutex_lock(&steps.lock);
    steps.by_user = true;
    pthread_mutex_unlock(&steps.lock);
    rondel_timeline_step(world->engine, step);
    rondel_set_release(world);
}
