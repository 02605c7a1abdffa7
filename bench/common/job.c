#include "job.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

rondel_launch_info job_launch(void)
{
    rondel_launch_info launch = {.size = sizeof launch};

    job_check(rondel_launch_read(&launch));
    return launch;
}

/* The engine fails to start on all ranks alike, unless one has not come. So if
 * the others can wait for rank 0, it alone prints the message. */
static _Noreturn void exit_unstarted(rondel_status status, int rank)
{
    const bench_rival *mpi = rival_find();

    if (!mpi || status == RONDEL_ERR_TIMEOUT)
        job_abort("%s", rondel_last_error());
    if (rank == 0)
        fprintf(stderr, "rondel-bench: %s\n", rondel_last_error());
    mpi->barrier();
    exit(EXIT_FAILURE);
}

void job_start(bench_job *job)
{
    int rank = job_launch().rank;
    rondel_status status = rondel_init(&job->engine);

    if (status != RONDEL_OK)
        exit_unstarted(status, rank);
    job->world = rondel_world(job->engine);
    job->rank = rondel_rank(job->world);
    job->size = rondel_size(job->world);
    job->local_rank = rondel_local_rank(job->world);
    job->mpi = rival_find();
}

void job_finish(bench_job *job)
{
    if (job->engine)
        job_check(rondel_shutdown(job->engine));
}

void job_exit_on_problem(bench_job *job, const char *problem, int exit_status)
{
    double first = -(problem ? job->rank : job->size);

    job_max(job, &first, 1);
    if (-first == job->size)
        return;
    if (-first == job->rank)
        fprintf(stderr, "rondel-bench: %s\n", problem);
    /* The launcher kills all ranks when one exits, so wait until the message is
     * printed. */
    job_barrier(job);
    job_finish(job);
    exit(exit_status);
}

void job_abort(const char *format, ...)
{
    char text[2048];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    fprintf(stderr, "rondel-bench: %s\n", text);
    fflush(stdout);
    /* Exit handlers would wait for the other ranks. */
    _exit(EXIT_FAILURE);
}

void job_check(rondel_status status)
{
    if (status != RONDEL_OK)
        job_abort("%s", rondel_last_error());
}

void *job_allocate(size_t count, size_t bytes)
{
    void *memory = calloc(count, bytes);

    if (!memory)
        job_abort("cannot allocate %zu items of %zu bytes", count, bytes);
    return memory;
}

static void reduce(const bench_job *job, void *values, size_t count,
                   rondel_dtype dtype, rondel_op op)
{
    int64_t length = (int64_t)count;
    rondel_tensor tensor = rondel_tensor_of(values, values, dtype, 1, &length);

    job_check(rondel_allreduce(job->world, "figures", &tensor, 1, op, NULL));
}

void job_max(const bench_job *job, double *values, size_t count)
{
    if (job->mpi)
        job->mpi->max(values, count);
    else
        reduce(job, values, count, RONDEL_FLOAT64, RONDEL_MAX);
}

uint64_t job_sum(const bench_job *job, uint64_t value)
{
    if (job->mpi)
        job->mpi->sum(&value);
    else
        reduce(job, &value, 1, RONDEL_UINT64, RONDEL_SUM);
    return value;
}

void job_barrier(const bench_job *job)
{
    if (job->mpi)
        job->mpi->barrier();
    else
        job_check(rondel_barrier(job->world, "between samples"));
}

void job_sleep(uint64_t ms)
{
    struct timespec left = {(time_t)(ms / 1000), (long)(ms % 1000 * 1000000)};

    while (ms > 0 && nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
}
