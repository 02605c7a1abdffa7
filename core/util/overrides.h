/* Environment variables that are set only while a library starts, so that a job
 * which this process launches does not inherit them. */
#ifndef RONDEL_CORE_UTIL_OVERRIDES_H
#define RONDEL_CORE_UTIL_OVERRIDES_H

#include <stddef.h>

/* A zeroed one is empty. The names are borrowed. */
typedef struct rondel_overrides {
    struct {
        const char *name;
        char *before; /* NULL if it was unset */
    } saved[16];
    size_t count;
} rondel_overrides;

/* A NULL value unsets the variable. */
void rondel__override(rondel_overrides *env, const char *name,
                      const char *value);
void rondel__override_if_unset(rondel_overrides *env, const char *name,
                               const char *value);

void rondel__overrides_undo(rondel_overrides *env);

#endif
