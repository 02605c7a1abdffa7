#include "tracing.h"

#include "contender.h"
#include "contents.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { ROUNDS = 21 };

/* From each rank's last event. */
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

/* Samples follow each other without a gap, in which the timeline's writer could
 * work unseen. So only the one before them is checked. */
static double burst_us(bench_workload *workload, bench_timing *timing)
{
    int64_t begin_ns;
    double us;

    contents_fill(workload);
    contender_rondel(workload);
    timing_note_wrong(workload, &timing->wrong);
    job_line_up();
    begin_ns = timing_now_ns();
    for (uint64_t i = 0; i < timing->samples; i++)
        contender_rondel(workload);
    us = (double)(timing_now_ns() - begin_ns) / 1e3;
    job_max(&us, 1);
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

bench_tracing tracing_measure(bench_workload *workload)
{
    bench_tracing result = {.untraced.samples = timing_sample_count(workload)};
    double without[ROUNDS], added[ROUNDS];

    /* Each goes first in every other round. */
    for (int i = 0; i < ROUNDS; i++) {
        if (i % 2 == 0)
            without[i] = burst_us(workload, &result.untraced);
        added[i] = traced_burst_us(workload, &result);
        if (i % 2 == 1)
            without[i] = burst_us(workload, &result.untraced);
        added[i] -= without[i];
    }
    result.untraced.rondel_us = timing_median_of_slowest(without, ROUNDS);
    result.untraced.wrong = job_sum(result.untraced.wrong);
    result.added_us = timing_median_of_slowest(added, ROUNDS);
    return result;
}
