#include "contents.h"

/* Data that is only moved is the same pattern everywhere, but each part starts
 * at a place of its own. So a part from or for another rank is wrong. */
enum { SENDER_SHIFT = 389, RECEIVER_SHIFT = 97 };

static size_t part_phase(const bench_route *route, size_t phase, size_t from,
                         size_t to)
{
    if (collective_has(route->collective, CUTS))
        phase += to * RECEIVER_SHIFT;
    return phase + from * SENDER_SHIFT;
}

static void fill_tensor(const bench_workload *workload, size_t index)
{
    const bench_pattern *pattern = &workload->pattern;
    const bench_tensor *tensor = &workload->tensors[index];
    const bench_route *route = &tensor->route;
    int rank = workload->run->job.rank;
    int parts = collective_has(route->collective, CUTS) ? route->ranks : 1;
    size_t phase = workload->phase + index;
    unsigned char *data = tensor->input;

    if (collective_has(route->collective, REDUCES)) {
        pattern_fill(pattern, phase, data, route->count);
        return;
    }
    if (collective_has(route->collective, FROM_ROOT) && rank != route->root)
        return;
    for (int to = 0; to < parts; to++) {
        int64_t count = route_part(route, rank, to);

        pattern_fill(pattern, part_phase(route, phase, rank, to), data, count);
        data += count * pattern->element_bytes;
    }
}

void contents_fill(bench_workload *workload)
{
    const bench_run *run = workload->run;

    workload->phase++;
    if (!workload->in_place ||
        !collective_has(workload->what.collective, REDUCES))
        pattern_spoil(run->host + workload->output_bytes,
                      workload->span_bytes - workload->output_bytes);
    for (size_t i = 0; i < workload->tensor_count; i++)
        fill_tensor(workload, i);
    if (run->gpu)
        gpu_upload(run->gpu, run->host, workload->span_bytes);
}

static uint64_t wrong_in_reduced(const bench_workload *workload, size_t index)
{
    const bench_tensor *tensor = &workload->tensors[index];
    int rank = workload->run->job.rank;
    size_t phase = workload->phase + index;

    if (!route_connects(&tensor->route, rank, rank))
        return 0;
    if (collective_has(tensor->route.collective, CUTS))
        phase += rank * tensor->part;
    return pattern_count_wrong(&workload->pattern, phase, tensor->output,
                               tensor->part);
}

static uint64_t wrong_in_moved(const bench_workload *workload, size_t index)
{
    const bench_tensor *tensor = &workload->tensors[index];
    const bench_route *route = &tensor->route;
    const unsigned char *data = tensor->output;
    int rank = workload->run->job.rank;
    uint64_t wrong = 0;

    for (int from = 0; from < route->ranks; from++) {
        size_t phase = part_phase(route, workload->phase + index, from, rank);
        int64_t count = route_part(route, from, rank);

        if (!route_connects(route, from, rank))
            continue;
        wrong += pattern_count_wrong(&workload->pattern, phase, data, count);
        data += count * workload->pattern.element_bytes;
    }
    return wrong;
}

uint64_t contents_count_wrong(const bench_workload *workload)
{
    const bench_run *run = workload->run;
    bool reduces = collective_has(workload->what.collective, REDUCES);
    uint64_t wrong = 0;

    if (run->gpu)
        gpu_download(run->gpu, run->host, workload->span_bytes);
    for (size_t i = 0; i < workload->tensor_count; i++)
        wrong += reduces ? wrong_in_reduced(workload, i)
                         : wrong_in_moved(workload, i);
    return wrong;
}
