/* Finds the launcher of this process from its environment. */
#ifndef RONDEL_CORE_LAUNCH_LAUNCHER_H
#define RONDEL_CORE_LAUNCH_LAUNCHER_H

#include "core/rondel.h"

#include <stdbool.h>

typedef enum rondel_launch_kind {
    RONDEL_LAUNCH_ALONE,
    RONDEL_LAUNCH_MPI,  /* by a launcher that speaks PMI or PMIx */
    RONDEL_LAUNCH_OTHER /* as one of several processes, which MPI cannot join */
} rondel_launch_kind;

typedef struct rondel_launch {
    rondel_launch_kind kind;
    const char *name;           /* "" if it is unknown */
    const char *size_variable;  /* where the size comes from, for messages */
    int rank, size;             /* 0 and 1 if they are unknown */
    int local_rank, local_size; /* 0 and 0 if they are unknown */
} rondel_launch;

rondel_launch rondel__launch_find(void);

/* A rank's child inherits the launcher's variables, and so looks like that rank
 * to MPI, which aborts it. So the process that starts MPI claims the rank. This
 * fails if another process has, or had, this one's place in the job. */
rondel_status rondel__launch_claim_rank(void);

#endif
