#include "timing.h"

#include "check.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MIN_SAMPLES = 11, MAX_SAMPLES = 301, BYTES_PER_ROW = 1 << 30 };
enum { TRACING_REPEATS = 21 };

static uint64_t sample_count(const bench_workload *workload)
{
    uint64_t samples = BYTES_PER_ROW / (workload->bytes + 1);

    if (workload->run->options.samples != UNSET)
        return workload->run->options.samples;
    if (samples < MIN_SAMPLES)
        return MIN_SAMPLES;
    return samples < MAX_SAMPLES ? samples : MAX_SAMPLES;
}

static uint64_t warmup_count(const bench_workload *workload)
{
    uint64_t warmups = workload->run->options.warmups;

    return warmups == UNSET ? sample_count(workload) / 10 + 1 : warmups;
}

/* The benchmark does not rely on the clock of the library that it measures. */
static int64_t now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static double sample_us(bench_calls_fn calls, bench_workload *workload)
{
    int64_t begin_ns, end_ns;

    check_init_data(workload);
    job_sleep(workload->run->options.pause_ms);
    job_barrier(&workload->run->job);
    begin_ns = now_ns();
    calls(workload);
    end_ns = now_ns();
    /* Untimed work must not take a core or bandwidth from a slower rank. */
    job_barrier(&workload->run->job);
    /* A sender that starts first can be done before a receiver has started its
     * clock, and then no rank has timed the transfer. So the time of such a
     * call includes the barrier. */
    if (collective_has(workload->test.collective, ONE_WAY))
        end_ns = now_ns();
    return (double)(end_ns - begin_ns) / 1e3 / (double)workload->operations;
}

static int compare(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;

    return (a > b) - (a < b);
}

static double median_of_slowest(const bench_workload *workload, double *samples,
                                size_t count)
{
    job_max(&workload->run->job, samples, count);
    qsort(samples, count, sizeof *samples, compare);
    return (samples[(count - 1) / 2] + samples[count / 2]) / 2;
}

static void check_sample(const bench_workload *workload, uint64_t *worst)
{
    uint64_t wrong =
        workload->run->options.check ? check_count_wrong(workload) : 0;

    if (wrong > *worst)
        *worst = wrong;
}

bench_timing timing_measure(bench_workload *workload, bool with_mpi)
{
    uint64_t samples = sample_count(workload);
    uint64_t warmups = warmup_count(workload);
    double *rondel_us = job_allocate(warmups + samples, sizeof *rondel_us);
    double *mpi_us = job_allocate(warmups + samples, sizeof *mpi_us);
    bench_timing timing = {.samples = samples, .mpi_us = NAN};

    /* Rondel and MPI take turns at going first. */
    for (uint64_t i = 0; i < warmups + samples; i++) {
        if (with_mpi && i % 2 == 0)
            mpi_us[i] = sample_us(workload->run->job.mpi->calls, workload);
        rondel_us[i] = sample_us(calls_rondel, workload);
        check_sample(workload, &timing.wrong);
        if (with_mpi && i % 2 == 1)
            mpi_us[i] = sample_us(workload->run->job.mpi->calls, workload);
    }
    timing.rondel_us =
        median_of_slowest(workload, rondel_us + warmups, samples);
    if (with_mpi)
        timing.mpi_us = median_of_slowest(workload, mpi_us + warmups, samples);
    timing.wrong = job_sum(&workload->run->job, timing.wrong);
    free(rondel_us);
    free(mpi_us);
    return timing;
}

double timing_measure_calls(bench_calls_fn calls, bench_workload *workload)
{
    uint64_t samples = sample_count(workload);
    uint64_t warmups = warmup_count(workload);
    double *us = job_allocate(warmups + samples, sizeof *us);
    double median_us;

    for (uint64_t i = 0; i < warmups + samples; i++)
        us[i] = sample_us(calls, workload);
    median_us = median_of_slowest(workload, us + warmups, samples);
    free(us);
    return median_us;
}

/* Add up the counts of dropped events that each rank's last event holds. */
static uint64_t count_dropped(const char *path, int ranks)
{
    static const char end[] = "{\"name\":\"end\",";
    static const char key[] = "\"dropped\":";
    FILE *file = fopen(path, "r");
    uint64_t dropped = 0;
    char *line = NULL;
    size_t room = 0;

    if (!file)
        job_abort("cannot read %s: %s", path, strerror(errno));
    while (getline(&line, &room, file) > 0) {
        const char *count =
            strncmp(line, end, strlen(end)) == 0 ? strstr(line, key) : NULL;

        if (count) {
            dropped += strtoull(count + strlen(key), NULL, 10);
            ranks--;
        }
    }
    free(line);
    fclose(file);
    if (ranks > 0)
        job_abort("%d of the ranks stopped recording to %s", ranks, path);
    return dropped;
}

/* The samples follow each other without a gap, since the timeline's writer
 * could do its work in a gap without being timed. So only the sample before
 * them is checked. */
static double burst_us(bench_workload *workload, bench_timing *timing)
{
    int64_t begin_ns;
    double us;

    check_init_data(workload);
    calls_rondel(workload);
    check_sample(workload, &timing->wrong);
    job_barrier(&workload->run->job);
    begin_ns = now_ns();
    for (uint64_t i = 0; i < timing->samples; i++)
        calls_rondel(workload);
    us = (double)(now_ns() - begin_ns) / 1e3;
    job_max(&workload->run->job, &us, 1);
    return us / (double)(timing->samples * workload->operations);
}

static double traced_burst_us(bench_workload *workload, bench_tracing *result)
{
    const bench_job *job = &workload->run->job;
    const char *path = workload->run->options.trace_path;
    double us;

    job_check(rondel_timeline_start(job->engine, path));
    us = burst_us(workload, &result->untraced);
    job_check(rondel_timeline_stop(job->engine));
    if (job->rank == 0)
        result->dropped += count_dropped(path, job->size);
    return us;
}

bench_tracing timing_measure_tracing(bench_workload *workload)
{
    bench_tracing result = {.untraced.samples = sample_count(workload)};
    double without[TRACING_REPEATS], added[TRACING_REPEATS];

    /* The traced and the untraced burst take turns at going first. */
    for (int i = 0; i < TRACING_REPEATS; i++) {
        if (i % 2 == 0)
            without[i] = burst_us(workload, &result.untraced);
        added[i] = traced_burst_us(workload, &result);
        if (i % 2 == 1)
            without[i] = burst_us(workload, &result.untraced);
        added[i] -= without[i];
    }
    result.untraced.rondel_us =
        median_of_slowest(workload, without, TRACING_REPEATS);
    result.untraced.wrong = job_sum(&workload->run->job, result.untraced.wrong);
    result.added_us = median_of_slowest(workload, added, TRACING_REPEATS);
    return result;
}
