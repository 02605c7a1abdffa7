#include "footprint.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* Not getrusage(), whose peak includes that of the launcher before exec. */
static double status_bytes(bench_job *job, const char *key)
{
    FILE *status = fopen("/proc/self/status", "r");
    double bytes = 0;
    char line[256];

    if (status) {
        while (fgets(line, sizeof line, status))
            if (strncmp(line, key, strlen(key)) == 0)
                bytes = 1024 * strtod(line + strlen(key), NULL);
        fclose(status);
    }
    job_agree(job,
              bytes > 0 ? NULL : "measuring memory needs /proc/self/status",
              EXIT_FAILURE);
    return bytes;
}

double footprint_resident_bytes(bench_job *job)
{
    return status_bytes(job, "VmRSS:");
}

double footprint_growth_bytes(bench_job *job, double baseline_bytes)
{
    double growth = status_bytes(job, "VmHWM:") - baseline_bytes;

    job_max(&growth, 1);
    return growth;
}

static double seconds(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void reduce_one_value(const bench_job *job)
{
    float value = 1;
    rondel_tensor tensor =
        rondel_tensor_of(&value, &value, RONDEL_FLOAT32, 0, NULL);

    job_check(
        rondel_allreduce(job->world, "value", &tensor, 1, RONDEL_SUM, NULL));
}

/* The period starts right after a call, so it includes any spinning that the
 * engine does before it sleeps. */
static double busiest_percent(const bench_job *job, uint64_t sleeps_ms,
                              bool calls)
{
    double wall, cpu, percent;

    reduce_one_value(job);
    wall = seconds(CLOCK_MONOTONIC);
    cpu = seconds(CLOCK_PROCESS_CPUTIME_ID);
    job_sleep(sleeps_ms);
    if (calls)
        reduce_one_value(job);
    cpu = seconds(CLOCK_PROCESS_CPUTIME_ID) - cpu;
    wall = seconds(CLOCK_MONOTONIC) - wall;
    percent = 100 * cpu / wall;
    job_max(&percent, 1);
    return percent;
}

double footprint_idle_percent(const bench_job *job, uint64_t period_ms)
{
    return busiest_percent(job, period_ms, false);
}

double footprint_blocked_percent(const bench_job *job, uint64_t period_ms)
{
    double worst = 0;

    if (job->size == 1)
        return NAN;
    /* Rank 0 may have duties that others lack, so try it in both roles. */
    for (int late = 0; late < job->size; late += job->size - 1)
        worst =
            fmax(worst,
                 busiest_percent(job, job->rank == late ? period_ms : 0, true));
    return worst;
}
