/* Runs a function on forked ranks, which share no launcher and no MPI. Their
 * allgather goes through memory that they have inherited. */
#ifndef RONDEL_TEST_UCX_RANKS_H
#define RONDEL_TEST_UCX_RANKS_H

#include "test/support/suite.h"

enum { MOST_RANKS = 8, KILLED = -1 };

typedef struct forked_rank {
    int rank, ranks;
    rondel_init_options options; /* for rondel_init_with() */
} forked_rank;

/* Fork the ranks, and check that each returns with all its checks passed. The
 * victim, unless it is -1, must end by SIGKILL or with `victim_status`. */
void ranks_run(int ranks, void (*body)(forked_rank *self), int victim,
               int victim_status);

/* Collective. From now on, the job has only the ranks other than `gone`. */
void ranks_leave_out(forked_rank *self, int gone);

/* Wait until all ranks of the job have called this, without an engine. */
void ranks_meet(forked_rank *self);

/* Wait until the victim has ended. */
void ranks_await_victim(void);

#endif
