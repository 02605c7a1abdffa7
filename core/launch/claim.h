/*
 * A rank's child inherits the launcher's variables, and so looks like that
 * rank. MPI would abort it, and at a rendezvous it would wait in vain. So the
 * first process to start claims the rank, and these fail in its children.
 */
#ifndef RONDEL_CORE_LAUNCH_CLAIM_H
#define RONDEL_CORE_LAUNCH_CLAIM_H

#include "core/launch/launcher.h"

/* Call this once, when MPI starts. */
rondel_status rondel__claim_mpi_rank(void);

/* Under any other launcher. A process may claim its own rank again. */
rondel_status rondel__claim_rank(const rondel_launch *launch);

#endif
