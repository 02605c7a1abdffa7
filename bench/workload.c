#include "workload.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* Frameworks align their tensors to at least this. */
    ALIGN_BYTES = 64,
    PAGE_BYTES = 4096,
    /* A sample of a small size makes many calls, so that it matters little how
       long the clock takes to read, or that ranks leave the barrier at
       different times. */
    SAMPLE_BYTES = 128 << 10,
    MAX_CALLS = 64
};

static size_t round_up(size_t bytes, size_t unit)
{
    return (bytes + unit - 1) / unit * unit;
}

static size_t tensor_count(const bench_case *test)
{
    if (test->model)
        return test->model->tensor_count;
    if (test->single)
        return 1;
    if (test->bytes <= SAMPLE_BYTES / MAX_CALLS)
        return MAX_CALLS;
    return test->bytes < SAMPLE_BYTES ? SAMPLE_BYTES / test->bytes : 1;
}

static size_t element_count(const bench_case *test, size_t tensor)
{
    if (test->model)
        return test->model->sizes[tensor % test->model->size_count];
    return test->bytes / rondel_dtype_bytes(test->dtype);
}

static size_t padded_bytes(const bench_case *test, size_t tensor)
{
    return round_up(element_count(test, tensor) *
                        rondel_dtype_bytes(test->dtype),
                    ALIGN_BYTES) +
           (test->spaced ? ALIGN_BYTES : 0);
}

static size_t input_bytes(const bench_case *test)
{
    size_t bytes = ALIGN_BYTES; /* so that no block is empty */

    for (size_t i = 0; i < tensor_count(test); i++)
        bytes += padded_bytes(test, i);
    return bytes;
}

static size_t larger(size_t left, size_t right)
{
    return left > right ? left : right;
}

static size_t max_input_bytes(const bench_options *options)
{
    bench_case test = {.spaced = options->spaced};
    size_t most = 0;

    if (options->models.first == MODEL_NONE)
        return larger(options->max_bytes, SAMPLE_BYTES) +
               (size_t)ALIGN_BYTES * (2 * MAX_CALLS + 1);
    for (int id = options->models.first; id <= options->models.last; id++) {
        test.model = model_get(id);
        for (int d = options->dtypes.first; d <= options->dtypes.last; d++) {
            test.dtype = d;
            most = larger(most, input_bytes(&test));
        }
    }
    return most;
}

static bool all_in_place(const bench_options *options)
{
    bench_range range = options->collectives;

    for (int each = range.first; each <= range.last; each++)
        if (!options_in_place(options, each))
            return false;
    return true;
}

static void *allocate_host(const bench_run *run, size_t bytes)
{
    void *memory;

    if (!run->options.shared)
        return aligned_alloc(PAGE_BYTES, bytes);
    rondel_alloc(run->job.engine, bytes, &memory);
    return memory;
}

void workload_reserve(bench_run *run)
{
    const bench_options *options = &run->options;
    size_t copies = (all_in_place(options) ? 1 : 2) +
                    (options->compression == RONDEL_COMPRESS_INT8);
    size_t bytes = round_up(copies * max_input_bytes(options), PAGE_BYTES);
    char problem[96];

    snprintf(problem, sizeof problem,
             "cannot allocate %zu bytes for the tensors", bytes);
    run->host = allocate_host(run, bytes);
    job_exit_on_problem(&run->job, run->host ? NULL : problem, EXIT_FAILURE);
    pattern_poison(run->host, bytes);
    if (options->memory == RONDEL_CUDA)
        run->gpu = gpu_open(&run->job, bytes);
}

void workload_unreserve(bench_run *run)
{
    if (run->gpu)
        gpu_close(run->gpu);
    (run->options.shared ? rondel_free : free)(run->host);
}

static bench_parts list_parts(const bench_partition *partition, int rank,
                              bool sent)
{
    bench_parts parts = {job_allocate(partition->ranks, sizeof *parts.splits),
                         job_allocate(partition->ranks, sizeof *parts.counts),
                         job_allocate(partition->ranks, sizeof *parts.offsets)};
    int64_t offset = 0;

    for (int peer = 0; peer < partition->ranks; peer++) {
        parts.splits[peer] = sent ? partition_count(partition, rank, peer)
                                  : partition_count(partition, peer, rank);
        parts.counts[peer] = (int)parts.splits[peer];
        parts.offsets[peer] = (int)offset;
        offset += parts.splits[peer];
    }
    return parts;
}

static void free_parts(const bench_parts *parts)
{
    free(parts->splits);
    free(parts->counts);
    free(parts->offsets);
}

static void size_tensor(const bench_workload *workload, bench_tensor *tensor,
                        int64_t count)
{
    const bench_run *run = workload->run;
    bench_collective collective = workload->test.collective;
    bool cuts = collective_has(collective, SCATTERS);
    int rank = run->job.rank;

    tensor->partition =
        partition_of(collective, run->job.size, run->options.root, count);
    tensor->bytes =
        tensor->partition.count * rondel_dtype_bytes(workload->test.dtype);
    tensor->part = partition_count(&tensor->partition, rank, rank);
    tensor->rows = cuts ? tensor->partition.count : tensor->part;
    if (!collective_has(collective, RAGGED))
        return;
    tensor->received = list_parts(&tensor->partition, rank, false);
    if (cuts)
        tensor->sent = list_parts(&tensor->partition, rank, true);
}

static void place_tensor(const bench_workload *workload, bench_tensor *tensor,
                         size_t offset)
{
    const bench_run *run = workload->run;
    const bench_case *test = &workload->test;
    unsigned char *base = run->gpu ? gpu_memory(run->gpu) : run->host;
    size_t own = tensor->bytes / run->job.size * run->job.rank;
    size_t input = offset, output = offset + workload->output_offset;

    /* In place, this rank's part lies within the whole. */
    if (workload->in_place && collective_has(test->collective, GATHERS))
        input += own;
    if (workload->in_place && collective_has(test->collective, SCATTERS))
        output += own;
    tensor->input = run->host + input;
    tensor->output = run->host + output;
    tensor->allocated = base + output;
    tensor->view = rondel_tensor_of(base + input, base + output, test->dtype, 1,
                                    &tensor->rows);
    if (workload->residual_offset > 0)
        tensor->view.residual = base + workload->residual_offset + offset;
    if (collective_has(test->collective, RAGGED))
        tensor->view.output = NULL; /* the allocator gives it */
}

static void lay_out(bench_workload *workload)
{
    const bench_case *test = &workload->test;
    size_t offset = 0;

    for (size_t i = 0; i < workload->tensor_count; i++) {
        bench_tensor *tensor = &workload->tensors[i];

        if (test->model)
            snprintf(tensor->name, sizeof tensor->name, "%s/%zu",
                     test->model->name, i);
        else
            snprintf(tensor->name, sizeof tensor->name, "tensor");
        size_tensor(workload, tensor, (int64_t)element_count(test, i));
        place_tensor(workload, tensor, offset);
        offset += padded_bytes(test, i);
        if (test->model || i == 0)
            workload->count += tensor->partition.count;
    }
    workload->bytes = workload->count * rondel_dtype_bytes(test->dtype);
}

/* A 16-bit mean is rounded at each step between hosts, and two roundings can
 * add up. The average stays exact if each host has the same mean. */
static void choose_pattern(bench_workload *workload)
{
    const bench_job *job = &workload->run->job;
    const rondel_group *world = job->world;
    const bench_case *test = &workload->test;
    bool narrow = test->dtype == RONDEL_FLOAT16 ||
                  test->dtype == RONDEL_BFLOAT16 ||
                  workload->call.compression == RONDEL_COMPRESS_FLOAT16 ||
                  workload->call.compression == RONDEL_COMPRESS_BFLOAT16;

    /* In 8 bits an average travels as a sum, which must be small to be exact.
     */
    if (workload->residual_offset > 0 && test->op == RONDEL_AVERAGE) {
        pattern_init(&workload->pattern, test->dtype, RONDEL_SUM, job->rank,
                     job->size);
        pattern_divide(&workload->pattern, job->size);
        return;
    }
    if (!collective_has(test->collective,
                        REDUCES)) /* Moved data must come out as it went in. */
        pattern_init(&workload->pattern, test->dtype, RONDEL_MAX, 0, 1);
    else if (narrow && test->op == RONDEL_AVERAGE &&
             rondel_host_count(world) > 2)
        pattern_init(&workload->pattern, test->dtype, test->op,
                     rondel_local_rank(world), rondel_local_size(world));
    else
        pattern_init(&workload->pattern, test->dtype, test->op, job->rank,
                     job->size);
}

static bool is_quantized(const bench_workload *workload)
{
    return workload->call.compression == RONDEL_COMPRESS_INT8 &&
           rondel_host_count(workload->run->job.world) > 1;
}

/* The error feedback is timed too, though the pattern leaves no errors. */
static void add_residuals(bench_workload *workload)
{
    const bench_run *run = workload->run;
    size_t bytes = input_bytes(&workload->test);

    workload->residual_offset = workload->span_bytes;
    memset(run->host + workload->residual_offset, 0, bytes);
    if (run->gpu)
        gpu_upload(run->gpu, run->host, workload->residual_offset + bytes);
}

bench_workload *workload_create(const bench_run *run, bench_case test)
{
    bench_workload *workload = job_allocate(1, sizeof *workload);

    test.spaced = run->options.spaced;
    /* In a series of one-way calls the senders would run ahead, and the sample
     * would measure the interval between calls and not the latency of one. */
    test.single =
        run->options.pause_ms > 0 || collective_has(test.collective, ONE_WAY);
    workload->run = run;
    workload->test = test;
    workload->call = (rondel_options)RONDEL_OPTIONS_INIT;
    workload->call.memory = run->options.memory;
    if (run->options.compression == RONDEL_COMPRESS_INT8
            ? test.collective == ALLREDUCE
            : collective_has(test.collective, REDUCES))
        workload->call.compression = run->options.compression;
    workload->tensor_count = tensor_count(&test);
    workload->tensors =
        job_allocate(workload->tensor_count, sizeof *workload->tensors);
    workload->operations = test.model ? 1 : workload->tensor_count;
    if (test.collective == PINGPONG)
        workload->operations *= 2;
    workload->in_place = options_in_place(&run->options, test.collective);
    workload->output_offset = workload->in_place ? 0 : input_bytes(&test);
    workload->span_bytes = workload->output_offset + input_bytes(&test);
    if (is_quantized(workload))
        add_residuals(workload);
    lay_out(workload);
    choose_pattern(workload);
    return workload;
}

void workload_destroy(bench_workload *workload)
{
    for (size_t i = 0; i < workload->tensor_count; i++) {
        rondel_plan_free(workload->tensors[i].plan);
        free_parts(&workload->tensors[i].sent);
        free_parts(&workload->tensors[i].received);
    }
    free(workload->tensors);
    free(workload);
}
