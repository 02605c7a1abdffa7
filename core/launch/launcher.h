/* Finds the launcher of this process from its environment. */
#ifndef RONDEL_CORE_LAUNCH_LAUNCHER_H
#define RONDEL_CORE_LAUNCH_LAUNCHER_H

#include "core/rondel.h"

#include <stdbool.h>

/* "WORKER:PATH", where the path is the socket of this host's agent. */
#define RONDEL_SUPERVISOR_VARIABLE "_RONDEL_SUPERVISOR"

typedef enum rondel_launch_kind {
    RONDEL_LAUNCH_ALONE,
    RONDEL_LAUNCH_ELASTIC, /* as a worker, which gets its ranks later */
    RONDEL_LAUNCH_MPI,     /* by a launcher that speaks PMI or PMIx */
    RONDEL_LAUNCH_OTHER /* as one of several processes, which MPI cannot join */
} rondel_launch_kind;

typedef enum rondel_launcher {
    RONDEL_LAUNCHER_NONE,
    RONDEL_LAUNCHER_TORCHRUN,
    RONDEL_LAUNCHER_OPEN_MPI,
    RONDEL_LAUNCHER_PMI,
    RONDEL_LAUNCHER_SRUN,
    RONDEL_LAUNCHER_BY_HAND, /* or by any program that sets RANK */
    RONDEL_LAUNCHER_INDEXED_JOB,
    RONDEL_LAUNCHER_TRAIN_JOB,
    RONDEL_LAUNCHER_TF_JOB
} rondel_launcher;

typedef struct rondel_launch {
    rondel_launch_kind kind;
    rondel_launcher launcher;
    const char *name;           /* "" if it is unknown */
    const char *size_variable;  /* where the size comes from, for messages */
    int rank, size;             /* 0 and 1 if they are unknown */
    int local_rank, local_size; /* 0 and 0 if they are unknown */
    /* Why the variables give this process no place in its job, or "". The kind
     * is then RONDEL_LAUNCH_OTHER, and the process must not run alone. */
    char fault[320];
} rondel_launch;

rondel_launch rondel__launch_find(void);

/* The launch of a process that the program has given its place. */
rondel_launch rondel__launch_renumber(rondel_launch found, int rank, int size);

/* Fail with the fault. */
rondel_status rondel__launch_refuse(const rondel_launch *launch);

/* A variable's whole number from 0 to INT_MAX; -1 if it has none. */
int rondel__launch_number(const char *variable);

/* The ID of any process's parent, or 0 if it is unknown. */
long rondel__parent_of(long pid);

#endif
