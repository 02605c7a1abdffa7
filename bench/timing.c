#include "timing.h"

#include "contents.h"

#include <math.h>
#include <stdlib.h>
#include <time.h>

enum { FEWEST_SAMPLES = 11, MOST_SAMPLES = 301, BYTES_PER_ROW = 1 << 30 };

uint64_t timing_sample_count(const bench_workload *workload)
{
    uint64_t samples = BYTES_PER_ROW / (workload->bytes + 1);

    if (workload->run->options.samples != UNSET)
        return workload->run->options.samples;
    if (samples < FEWEST_SAMPLES)
        return FEWEST_SAMPLES;
    return samples < MOST_SAMPLES ? samples : MOST_SAMPLES;
}

static uint64_t warmup_count(const bench_workload *workload)
{
    uint64_t warmups = workload->run->options.warmups;

    return warmups == UNSET ? timing_sample_count(workload) / 10 + 1 : warmups;
}

/* Not the engine's clock: the judge keeps its own time. */
int64_t timing_now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static double sample_us(bench_contender contender, bench_workload *workload)
{
    int64_t begin_ns, end_ns;

    contents_fill(workload);
    job_sleep(workload->run->options.pause_ms);
    job_line_up();
    begin_ns = timing_now_ns();
    contender(workload);
    end_ns = timing_now_ns();
    /* Untimed work must not take a core or bandwidth from a slower rank. */
    job_line_up();
    /* A sender that starts first can be done before a receiver's clock runs,
     * and then no rank has timed the transfer. The barrier makes it wait. */
    if (collective_has(workload->what.collective, ONE_WAY))
        end_ns = timing_now_ns();
    return (double)(end_ns - begin_ns) / 1e3 / (double)workload->operations;
}

static int compare(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;

    return (a > b) - (a < b);
}

double timing_median_of_slowest(double *samples, size_t count)
{
    job_max(samples, count);
    qsort(samples, count, sizeof *samples, compare);
    return (samples[(count - 1) / 2] + samples[count / 2]) / 2;
}

void timing_note_wrong(const bench_workload *workload, uint64_t *worst)
{
    uint64_t wrong =
        workload->run->options.check ? contents_count_wrong(workload) : 0;

    if (wrong > *worst)
        *worst = wrong;
}

bench_timing timing_measure(bench_workload *workload, bool with_mpi)
{
    uint64_t samples = timing_sample_count(workload);
    uint64_t warmups = warmup_count(workload);
    double *rondel_us = job_allocate(warmups + samples, sizeof *rondel_us);
    double *mpi_us = job_allocate(warmups + samples, sizeof *mpi_us);
    bench_timing timing = {.samples = samples, .mpi_us = NAN};

    /* Each goes first in every other round. */
    for (uint64_t i = 0; i < warmups + samples; i++) {
        if (with_mpi && i % 2 == 0)
            mpi_us[i] = sample_us(contender_mpi, workload);
        rondel_us[i] = sample_us(contender_rondel, workload);
        timing_note_wrong(workload, &timing.wrong);
        if (with_mpi && i % 2 == 1)
            mpi_us[i] = sample_us(contender_mpi, workload);
    }
    timing.rondel_us = timing_median_of_slowest(rondel_us + warmups, samples);
    if (with_mpi)
        timing.mpi_us = timing_median_of_slowest(mpi_us + warmups, samples);
    timing.wrong = job_sum(timing.wrong);
    free(rondel_us);
    free(mpi_us);
    return timing;
}

double timing_alone_us(bench_contender contender, bench_workload *workload)
{
    uint64_t samples = timing_sample_count(workload);
    uint64_t warmups = warmup_count(workload);
    double *us = job_allocate(warmups + samples, sizeof *us);
    double median_us;

    for (uint64_t i = 0; i < warmups + samples; i++)
        us[i] = sample_us(contender, workload);
    median_us = timing_median_of_slowest(us + warmups, samples);
    free(us);
    return median_us;
}
