/*
 * Finds the launcher of this process from its environment. Under a launcher
 * that it does not know, MPI silently makes each process rank 0 of 1.
 */
#ifndef RONDEL_CORE_MPI_LAUNCHER_H
#define RONDEL_CORE_MPI_LAUNCHER_H

#include "core/rondel.h"

#include <stdbool.h>

/* Whether MPI will find no launcher that it can use, or needs none. */
bool rondel__launcher_is_absent(void);

/* The ranks on this host, by Open MPI's launcher; 0 if unknown. */
long rondel__launcher_local_size(void);

/* This process's number in the job, and on its host; 0 if unknown. */
int rondel__launcher_rank(void);
int rondel__launcher_local_rank(void);

/* Before MPI starts: refuse a launch in which it might hang. */
rondel_status rondel__launcher_check_early(void);

/* Refuse an MPI_COMM_WORLD of one, if several processes were started. */
rondel_status rondel__launcher_check_world(void);

/* A rank's child inherits the launcher's variables, and so looks like that rank
 * to MPI, which aborts it. So the process that starts MPI claims the rank. This
 * fails if another process has, or had, this one's place in the job. */
rondel_status rondel__launcher_claim_rank(void);

#endif
