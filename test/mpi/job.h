/* An engine on all ranks of the test, restarted under one setup after another.
 * Every rank makes the same calls. */
#ifndef RONDEL_TEST_MPI_JOB_H
#define RONDEL_TEST_MPI_JOB_H

#include "test/support/suite.h"

enum { JOB_MAX_RANKS = 8 };

/* How RONDEL_HOST_ID spreads the ranks over simulated hosts. */
typedef enum layout {
    ONE_HOST,
    HOST_PER_RANK,
    INTERLEAVED, /* even and odd ranks */
    UNEQUAL,     /* up to three hosts, of different sizes */
    SCATTERED,   /* up to five hosts, of one or two ranks */
    AS_LAUNCHED, /* the real hosts */
    LAYOUTS
} layout;

typedef struct job {
    rondel_engine *engine;
    rondel_group *world;
    char label[256]; /* the setup, for messages */
} job;

/* These work with or without an engine. */
int job_rank(void);
int job_size(void);

/* The host of each rank, numbered by lowest rank. */
const int *job_hosts(layout l);

/* Start an engine, and check its path and placement. Settings are written
 * without their prefix, as in "SHM=0 CHUNK_BYTES=1K". */
void job_start(job *j, layout l, const char *settings);
void job_stop(job *j);

/* Run `test` on one host with shared memory, with portable shared memory and
 * with neither, and then on each other layout that this many ranks allow. A job
 * that really spans hosts is run as it is, with and without shared memory.
 * Device memory gets one host, and one layout of several. */
void job_on_every_path(void (*test)(const job *j, layout l),
                       const char *settings);

/* As suite_run(), with MPI started. */
int job_main(const char *name, const suite_test *tests, int argc, char **argv);

#endif
