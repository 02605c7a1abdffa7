/*
 * Environment variables that steer MPI as it starts. They never switch a fabric
 * off, and are withdrawn afterwards, lest a job that this process launches
 * inherit them.
 */
#ifndef RONDEL_CORE_MPI_MPI_ENV_H
#define RONDEL_CORE_MPI_MPI_ENV_H

#include <stddef.h>

typedef struct rondel_hints {
    struct {
        const char *name;
        char *before; /* NULL if it was unset */
    } given[8];
    size_t count;
} rondel_hints;

void rondel__hints_give(rondel_hints *hints);
void rondel__hints_withdraw(rondel_hints *hints);

#endif
