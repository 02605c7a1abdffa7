#include "bindings/common/steps.h"

#include "bindings/common/process.h"

#include <pthread.h>

enum { MOST_OTHERS = 32 };

static struct {
    pthread_mutex_t lock;
    bool by_user;
    uint64_t count;
    uint64_t source;              /* Only this source's reports count. */
    uint64_t others[MOST_OTHERS]; /* These have reported since it last did. */
    uint64_t ignored;
} steps = {.lock = PTHREAD_MUTEX_INITIALIZER};

static bool has_reported(uint64_t source)
{
    for (uint64_t i = 0; i < steps.ignored && i < MOST_OTHERS; i++)
        if (steps.others[i] == source)
            return true;
    return false;
}

static bool counts(uint64_t source)
{
    if (steps.count == 0 || source == steps.source || has_reported(source)) {
        steps.source = source;
        steps.ignored = 0;
        return true;
    }
    steps.others[steps.ignored++ % MOST_OTHERS] = source;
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
