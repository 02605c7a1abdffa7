/* Some ranks of the job, and what a group of them must look like. */
#ifndef RONDEL_TEST_MPI_TEAM_H
#define RONDEL_TEST_MPI_TEAM_H

#include "test/mpi/job.h"

typedef unsigned rank_set; /* a bit for each rank */

typedef struct team {
    layout layout;
    rondel_group *group; /* NULL stands for the world of any engine */
    int size;
    int rank; /* -1 outside it */
    int members[JOB_MAX_RANKS];
    int hosts[JOB_MAX_RANKS]; /* numbered by lowest member */
    rank_set joined;          /* by the team's numbers */
} team;

rank_set team_everyone(void);
team team_of(layout l, rank_set members);

/* Members also make its group, and check all that the engine says of it. */
team team_create(const job *j, layout l, rank_set members);

/* Members wait for each other, and free the group. */
void team_free(team *t);

rondel_group *team_group(const team *t, const job *j);
bool team_has_joined(const team *t, int rank);

/* The first rank from `start` on, round the ring, that has not joined. */
int team_active_rank(const team *t, int start);

#endif
