/* A group of the job's ranks, with the placement that the engine must report.
 */
#ifndef RONDEL_TEST_MPI_GROUP_H
#define RONDEL_TEST_MPI_GROUP_H

#include "test/mpi/job.h"

typedef unsigned rank_set; /* a bit for each rank */

typedef struct test_group {
    layout layout;
    rondel_group *handle; /* NULL stands for the world of any engine */
    int size;
    int rank; /* -1 outside it */
    int members[JOB_MAX_RANKS];
    int hosts[JOB_MAX_RANKS]; /* numbered by lowest member */
    rank_set joined;          /* by the group's numbers */
} test_group;

rank_set all_ranks(void);
test_group group_of(layout l, rank_set members);

/* Members also make its group, and check all that the engine says of it. */
test_group group_create(const job *j, layout l, rank_set members);

/* Members wait for each other, and free the group. */
void group_free(test_group *g);

rondel_group *group_handle(const test_group *g, const job *j);
bool group_has_joined(const test_group *g, int rank);

/* The first rank from `start` on, round the ring, that has not joined. */
int group_active_rank(const test_group *g, int start);

#endif
