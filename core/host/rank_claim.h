/*
 * A rank's child inherits the launcher's variables, and so looks like that rank
 * to MPI, which aborts it. So the process that starts MPI claims the rank.
 */
#ifndef RONDEL_CORE_HOST_RANK_CLAIM_H
#define RONDEL_CORE_HOST_RANK_CLAIM_H

#include "core/rondel.h"

/* Fails if another process has, or had, this one's place in the job. */
rondel_status rondel__claim_rank(void);

#endif
