/* Starts and ends the MPI job, and combines figures and errors across its
 * ranks. */
#ifndef BENCH_COMMON_JOB_H
#define BENCH_COMMON_JOB_H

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

/* Start MPI. If the engine starts it, MPI uses the network interfaces that
 * Rondel chooses. Starting the engine later lets its memory be measured apart
 * from MPI's. */
void job_start(bench_job *job, bool with_engine);
void job_start_engine(bench_job *job);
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
void job_max(double *values, size_t count);
uint64_t job_sum(uint64_t value);
void job_barrier(void);
void job_sleep(uint64_t ms);

#endif
