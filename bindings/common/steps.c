#include "bindings/common/steps.h"

#include "bindings/common/process.h"

#include <pthread.h>

enum { MOST_RIVALS = 32 };

static struct {
    pthread_mutex_t lock;
    bool by_user;
    uint64_t count;
    uint64_t source; /* whose reports count, once there is a step */
    uint64_t rivals[MOST_RIVALS]; /* the latest to report since it did */
    uint64_t ignored;
} steps = {.lock = PTHREAD_MUTEX_INITIALIZER};

static bool is_rival(uint64_t source)
{
    for (uint64_t i = 0; i < steps.ignored && i < MOST_RIVALS; i++)
        if (steps.rivals[i] == source)
            return true;
    return false;
}

static bool counts(uint64_t source)
{
    if (steps.count == 0 || source == steps.source || is_rival(source)) {
        steps.source = source;
        steps.ignored = 0;
        return true;
    }
    steps.rivals[steps.ignored++ % MOST_RIVALS] = source;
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
