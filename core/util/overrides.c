#include "core/util/overrides.h"

#include "core/util/settings.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

static void put_variable(const char *name, const char *value)
{
    if (value)
        setenv(name, value, 1);
    else
        unsetenv(name);
}

void rondel__override(rondel_overrides *env, const char *name,
                      const char *value)
{
    const char *present = rondel__getenv(name);
    char *before = present ? strdup(present) : NULL;

    if (present && !before)
        return;
    assert(env->count < RONDEL_COUNT_OF(env->saved));
    env->saved[env->count].name = name;
    env->saved[env->count++].before = before;
    put_variable(name, value);
}

void rondel__override_if_unset(rondel_overrides *env, const char *name,
                               const char *value)
{
    if (!rondel__getenv(name))
        rondel__override(env, name, value);
}

void rondel__overrides_undo(rondel_overrides *env)
{
    while (env->count > 0) {
        env->count--;
        put_variable(env->saved[env->count].name,
                     env->saved[env->count].before);
        free(env->saved[env->count].before);
    }
}
