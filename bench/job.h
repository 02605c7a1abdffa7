/* The ranks of the run: how they agree on figures, and how they give up. */
#ifndef BENCH_JOB_H
#define BENCH_JOB_H

#include <rondel.h>
#include <stdbool.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

enum { EXIT_USAGE = 2 };

typedef struct bench_job {
    int rank;
    int size;
    int local_rank;
    rondel_engine *engine; /* NULL until job_start_engine() */
    rondel_group *world;
} bench_job;

/* Start MPI. With the engine, the job gets Rondel's choice of interfaces;
 * without, the engine's memory can be told apart from MPI's. */
void job_start(bench_job *job, bool with_engine);
void job_start_engine(bench_job *job);
void job_finish(bench_job *job);

/* All ranks call this. If any has a problem, the lowest such rank prints it,
 * and all exit with the status. */
void job_agree(bench_job *job, const char *problem, int exit_status);

/* End the job, for a failure that other ranks may not know of. */
_Noreturn void job_abort(const char *format, ...)
    __attribute__((format(printf, 1, 2)));

/* Each of these ends the job on failure. */
void job_check(rondel_status status);
void *job_allocate(size_t count, size_t bytes);

/* Replace each value by the largest that any rank has. */
void job_max(double *values, size_t count);
uint64_t job_sum(uint64_t value);
void job_line_up(void);
void job_sleep(uint64_t ms);

#endif
