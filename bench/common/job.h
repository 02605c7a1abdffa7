/* Starts and ends the job, and combines figures and errors across its ranks.
 * Where MPI runs it does that, so as not to rely on the library under test. */
#ifndef BENCH_COMMON_JOB_H
#define BENCH_COMMON_JOB_H

#include "../mpi/rival.h"

#include <rondel.h>
#include <stdbool.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

enum { EXIT_USAGE = 2 };

typedef struct bench_job {
    int rank;
    int size;
    int local_rank;
    rondel_engine *engine;
    rondel_group *world;
    const bench_rival *mpi; /* NULL if MPI does not run */
} bench_job;

/* Say how this process was started. This starts nothing. */
rondel_launch_info job_launch(void);

void job_start(bench_job *job);
void job_finish(bench_job *job);

/* All ranks call this. If any has a problem, the lowest such rank prints it,
 * and all exit with the status. */
void job_exit_on_problem(bench_job *job, const char *problem, int exit_status);

/* End the job at once. Use this for a failure that other ranks may not know of.
 */
_Noreturn void job_abort(const char *format, ...)
    __attribute__((format(printf, 1, 2)));

/* Each of these ends the job on failure. */
void job_check(rondel_status status);
void *job_allocate(size_t count, size_t bytes);

/* Replace each value by the largest that any rank has. */
void job_max(const bench_job *job, double *values, size_t count);
uint64_t job_sum(const bench_job *job, uint64_t value);
void job_barrier(const bench_job *job);
void job_sleep(uint64_t ms);

#endif
