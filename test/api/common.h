/*
 * What the tests of rondel.h share. They reach Rondel through the shared
 * library alone, and use MPI to keep in step without the engine's help.
 */
#ifndef RONDEL_TEST_API_COMMON_H
#define RONDEL_TEST_API_COMMON_H

#include "test/support/suite.h"
#include "test/support/wait.h"

#define MILLISECOND UINT64_C(1000000)

typedef struct api_job {
    rondel_engine *engine;
    rondel_group *world;
    int rank, size;
    int last; /* the highest rank */
} api_job;

extern api_job job;

void start_engine(void);
void start_engine_with(const char *setting, const char *value);
void stop_engine(void);

/* suite_run() between start_engine() and stop_engine(). */
int run_with_engine(const char *name, const suite_test *tests, int argc,
                    char **argv);

/* suite_run() with MPI started, and no engine. */
int run_with_mpi(const char *name, const suite_test *tests, int argc,
                 char **argv);

/* The same, but each test runs on three engines in turn: with shared memory,
 * without, and with odd and even ranks on simulated hosts. */
int run_on_each_path(const char *name, const suite_test *tests, int argc,
                     char **argv);

/* The group of the ranks whose bits are set; NULL on the others. */
rondel_group *make_group(unsigned members);

/* A barrier that does not involve the engine. */
void mpi_barrier(void);

/* Whether every rank has the same text. */
bool same_everywhere(const char *text);

/* Whether a message mentions a rank, as in "rank 2" or "ranks 0-3, 5". */
bool names_rank(const char *message, int rank);

/* Sum one number in place. Each rank starts from its number plus one. */
rondel_status try_sum(rondel_group *group, const char *name, int32_t *value,
                      rondel_request **request);
rondel_request *submit_sum(rondel_group *group, const char *name,
                           int32_t *value);
int32_t expected_sum(const rondel_group *group);

/* Submit a sum under a name that no other rank uses, so it can only fail. */
rondel_request *submit_unmatched(rondel_group *group, int32_t *value);

int count_open_files(void);

/* Wait and release. The message of a failure is in last_failure(). */
rondel_status finish(rondel_request *request);
const char *last_failure(void);

/* Run and check a sum. Returns its status, even if it is refused at once. */
rondel_status sum_outcome(rondel_group *group, const char *name);

/* Check that a request which cannot complete yet does not. */
#define CHECK_WAITS(request)                                                   \
    CHECK_STATUS(rondel_wait_for(request, 5 * MILLISECOND), RONDEL_PENDING)
#define CHECK_WORKS(group, name) CHECK_OK(sum_outcome(group, name))
#define CHECK_NAMES_RANK(message, rank)                                        \
    CHECK(names_rank(message, rank), "\"%s\" does not name rank %d", message,  \
          rank)

#endif
