#include "footprint.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* This reads /proc, because the peak that getrusage() reports includes the
 * launcher's memory from before exec. */
static double status_bytes(const char *key)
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
    if (bytes <= 0)
        job_abort("measuring memory needs /proc/self/status");
    return bytes;
}

double footprint_resident_bytes(void)
{
    return status_bytes("VmRSS:");
}

double footprint_growth_bytes(bench_job *job, double baseline_bytes)
{
    double growth = status_bytes("VmHWM:") - baseline_bytes;

    job_max(job, &growth, 1);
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
    job_max(job, &percent, 1);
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
    /* Rank 0 may have more work than the others, so it is measured both as the
     * late rank and as a waiting one. */
    for (int late = 0; late < job->size; late += job->size - 1)
        worst =
            fmax(worst,
                 busiest_percent(job, job->rank == late ? period_ms : 0, true));
    return worst;
}

enum { BURST = 50, MAX_DIMS = 4, MAX_PADDING = 199 };
enum { BLOCK_BYTES = 8192, ALIGNMENT = 64 };

/* Each value gets a block of its own, as a framework's tensor does, so the
 * engine's allocations lie between these blocks. */
static int64_t *new_block(void)
{
    void *block = aligned_alloc(ALIGNMENT, BLOCK_BYTES);

    if (!block)
        job_abort("out of memory");
    return memset(block, 0, BLOCK_BYTES);
}

/* Names and shapes vary in length, which fragments the heap the most. */
static rondel_request *submit(const bench_job *job, uint64_t number,
                              int64_t *value)
{
    static const int64_t shape[MAX_DIMS] = {1, 1, 1, 1};
    rondel_tensor tensor = rondel_tensor_of(
        value, value, RONDEL_INT64, (int)(number % (MAX_DIMS + 1)), shape);
    char name[MAX_PADDING + 32];
    rondel_request *request;

    *value = (int64_t)number;
    snprintf(name, sizeof name, "call/%0*" PRIu64,
             (int)(number * 7919 % MAX_PADDING), number);
    job_check(rondel_allreduce_async(job->world, name, &tensor, 1, RONDEL_SUM,
                                     NULL, &request));
    return request;
}

static uint64_t call_burst(const bench_job *job, uint64_t first, uint64_t count)
{
    rondel_request *requests[BURST];
    int64_t *values[BURST];
    uint64_t wrong = 0;

    for (uint64_t i = 0; i < count; i++) {
        values[i] = new_block();
        requests[i] = submit(job, first + i, values[i]);
    }
    for (uint64_t i = 0; i < count; i++) {
        job_check(rondel_wait(requests[i]));
        rondel_release(requests[i]);
        wrong += *values[i] != (int64_t)(first + i) * job->size;
        free(values[i]);
    }
    return wrong;
}

uint64_t footprint_call_new_names(const bench_job *job, uint64_t first,
                                  uint64_t end)
{
    uint64_t wrong = 0;

    for (uint64_t count = 1; first < end; first += count) {
        count = 1 + count % BURST;
        count = count < end - first ? count : end - first;
        wrong += call_burst(job, first, count);
    }
    return wrong;
}
