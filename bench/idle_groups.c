/* idle-groups times an allreduce of the world, and the processor time of
 * idleness and of waiting, with and without groups in which nothing happens.
 * It prints JSON for ./dev bench. */
#include "common/job.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { GROUPS = 512, TURNS = 2, CALLS = 2000, PERIOD_MS = 300 };

enum { CALL, IDLE, WAITING, FIGURES };

static const char *const workloads[FIGURES] = {
    [CALL] = "a call of 8 B",
    [IDLE] = "CPU time in 1 s of idleness",
    [WAITING] = "CPU time in 1 s of waiting"};

static double now_us(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static void count_ranks(const bench_job *job)
{
    double count = 1;
    rondel_tensor tensor =
        rondel_tensor_of(&count, &count, RONDEL_FLOAT64, 0, NULL);

    job_check(
        rondel_allreduce(job->world, "count", &tensor, 1, RONDEL_SUM, NULL));
    if (count != job->size)
        job_abort("a sum of %d ones is %g", job->size, count);
}

static double call_us(const bench_job *job)
{
    double begin = now_us(CLOCK_MONOTONIC);

    for (int i = 0; i < CALLS; i++)
        count_ranks(job);
    return (now_us(CLOCK_MONOTONIC) - begin) / CALLS;
}

/* A rank that does not sleep waits for those that do. */
static double cpu_us_per_second(const bench_job *job, bool sleeps)
{
    double begin = now_us(CLOCK_PROCESS_CPUTIME_ID);

    if (sleeps)
        job_sleep(PERIOD_MS);
    count_ranks(job);
    return (now_us(CLOCK_PROCESS_CPUTIME_ID) - begin) * 1000 / PERIOD_MS;
}

static void measure(const bench_job *job, double us[FIGURES])
{
    call_us(job); /* Groups that were just made or freed settle meanwhile. */
    us[CALL] = call_us(job);
    us[IDLE] = cpu_us_per_second(job, true);
    us[WAITING] = cpu_us_per_second(job, job->rank == 0);
    job_max(job, us, FIGURES);
}

static void measure_beside_groups(const bench_job *job, double us[FIGURES])
{
    int *ranks = job_allocate(job->size, sizeof *ranks);
    rondel_group *groups[GROUPS];

    for (int rank = 0; rank < job->size; rank++)
        ranks[rank] = rank;
    for (int i = 0; i < GROUPS; i++)
        job_check(
            rondel_group_create(job->engine, ranks, job->size, &groups[i]));
    measure(job, us);
    for (int i = 0; i < GROUPS; i++)
        job_check(rondel_group_free(groups[i]));
    free(ranks);
}

int main(void)
{
    bench_job job = {0};

    job_start(&job);
    for (int turn = 0; turn < TURNS; turn++) {
        double without[FIGURES], with[FIGURES];

        measure(&job, without);
        measure_beside_groups(&job, with);
        for (int i = 0; i < FIGURES && job.rank == 0; i++)
            printf("{\"workload\": \"%s\", \"without_us\": %.4f, "
                   "\"with_us\": %.4f}\n",
                   workloads[i], without[i], with[i]);
    }
    job_finish(&job);
    return EXIT_SUCCESS;
}
