#include "job.h"

#include <errno.h>
#include <mpi.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

void job_start(bench_job *job, bool with_engine)
{
    MPI_Comm host;
    int provided;
    int initialized;
    bool failed;

    *job = (bench_job){0};
    failed = with_engine && rondel_init(&job->engine) != RONDEL_OK;
    MPI_Initialized(&initialized);
    if (!initialized) /* rondel_init() reports too low a level of thread
                         support. */
        MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &job->rank);
    MPI_Comm_size(MPI_COMM_WORLD, &job->size);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL,
                        &host);
    MPI_Comm_rank(host, &job->local_rank);
    MPI_Comm_free(&host);
    job_exit_on_problem(job, failed ? rondel_last_error() : NULL, EXIT_FAILURE);
}

void job_start_engine(bench_job *job)
{
    bool started = job->engine || rondel_init(&job->engine) == RONDEL_OK;

    job_exit_on_problem(job, started ? NULL : rondel_last_error(),
                        EXIT_FAILURE);
    job->world = rondel_world(job->engine);
}

void job_finish(bench_job *job)
{
    if (job->engine)
        job_check(rondel_shutdown(job->engine));
    MPI_Finalize();
}

void job_exit_on_problem(bench_job *job, const char *problem, int exit_status)
{
    int first = problem ? job->rank : job->size;

    MPI_Allreduce(MPI_IN_PLACE, &first, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    if (first == job->size)
        return;
    if (first == job->rank)
        fprintf(stderr, "rondel-bench: %s\n", problem);
    /* The launcher kills all ranks when one exits, so wait until the message is
     * printed. */
    job_barrier();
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
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    abort();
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

void job_max(double *values, size_t count)
{
    MPI_Allreduce(MPI_IN_PLACE, values, (int)count, MPI_DOUBLE, MPI_MAX,
                  MPI_COMM_WORLD);
}

uint64_t job_sum(uint64_t value)
{
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_UINT64_T, MPI_SUM,
                  MPI_COMM_WORLD);
    return value;
}

void job_barrier(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
}

void job_sleep(uint64_t ms)
{
    struct timespec left = {(time_t)(ms / 1000), (long)(ms % 1000 * 1000000)};

    while (ms > 0 && nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
}
