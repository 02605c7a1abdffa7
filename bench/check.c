#include "check.h"

/* Collectives that only move data use one pattern on all ranks. Each part
 * starts at an offset that depends on its sender and receiver, so a part that
 * reaches the wrong place counts as wrong. */
enum { SENDER_SHIFT = 389, RECEIVER_SHIFT = 97 };

static size_t part_phase(const bench_partition *partition, size_t phase,
                         size_t from, size_t to)
{
    if (collective_has(partition->collective, SCATTERS))
        phase += to * RECEIVER_SHIFT;
    return phase + from * SENDER_SHIFT;
}

static void fill_tensor(const bench_workload *workload, size_t index)
{
    const bench_pattern *pattern = &workload->pattern;
    const bench_tensor *tensor = &workload->tensors[index];
    const bench_partition *partition = &tensor->partition;
    int rank = workload->run->job.rank;
    int parts =
        collective_has(partition->collective, SCATTERS) ? partition->ranks : 1;
    size_t phase = workload->phase + index;
    unsigned char *data = tensor->input;

    if (collective_has(partition->collective, REDUCES)) {
        pattern_fill(pattern, phase, data, partition->count);
        return;
    }
    if (collective_has(partition->collective, FROM_ROOT) &&
        rank != partition->root)
        return;
    for (int to = 0; to < parts; to++) {
        int64_t count = partition_count(partition, rank, to);

        pattern_fill(pattern, part_phase(partition, phase, rank, to), data,
                     count);
        data += count * pattern->element_bytes;
    }
}

void check_init_data(bench_workload *workload)
{
    const bench_run *run = workload->run;

    workload->phase++;
    if (!workload->in_place ||
        !collective_has(workload->test.collective, REDUCES))
        pattern_poison(run->host + workload->output_offset,
                       workload->span_bytes - workload->output_offset);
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

    if (!partition_sends(&tensor->partition, rank, rank))
        return 0;
    if (collective_has(tensor->partition.collective, SCATTERS))
        phase += rank * tensor->part;
    return pattern_count_wrong(&workload->pattern, phase, tensor->output,
                               tensor->part);
}

static uint64_t wrong_in_moved(const bench_workload *workload, size_t index)
{
    const bench_tensor *tensor = &workload->tensors[index];
    const bench_partition *partition = &tensor->partition;
    const unsigned char *data = tensor->output;
    int rank = workload->run->job.rank;
    uint64_t wrong = 0;

    for (int from = 0; from < partition->ranks; from++) {
        size_t phase =
            part_phase(partition, workload->phase + index, from, rank);
        int64_t count = partition_count(partition, from, rank);

        if (!partition_sends(partition, from, rank))
            continue;
        wrong += pattern_count_wrong(&workload->pattern, phase, data, count);
        data += count * workload->pattern.element_bytes;
    }
    return wrong;
}

uint64_t check_count_wrong(const bench_workload *workload)
{
    const bench_run *run = workload->run;
    bool reduces = collective_has(workload->test.collective, REDUCES);
    uint64_t wrong = 0;

    if (run->gpu)
        gpu_download(run->gpu, run->host, workload->span_bytes);
    for (size_t i = 0; i < workload->tensor_count; i++)
        wrong += reduces ? wrong_in_reduced(workload, i)
                         : wrong_in_moved(workload, i);
    return wrong;
}
