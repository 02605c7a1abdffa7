#include "workload.h"

#include <stdlib.h>

enum {
    /* What frameworks give their tensors, at the least. */
    ALIGN_BYTES = 64,
    PAGE_BYTES = 4096,
    /* A sample of a small size is a run of calls, so that reading the clock
     * and leaving the barrier at different times count for little. */
    RUN_BYTES = 128 << 10,
    MOST_CALLS = 64
};

static size_t round_up(size_t bytes, size_t unit)
{
    return (bytes + unit - 1) / unit * unit;
}

static size_t tensor_count(const bench_case *what)
{
    if (what->model)
        return what->model->tensor_count;
    if (what->single)
        return 1;
    if (what->bytes <= RUN_BYTES / MOST_CALLS)
        return MOST_CALLS;
    return what->bytes < RUN_BYTES ? RUN_BYTES / what->bytes : 1;
}

static size_t element_count(const bench_case *what, size_t tensor)
{
    if (what->model)
        return what->model->sizes[tensor % what->model->size_count];
    return what->bytes / rondel_dtype_bytes(what->dtype);
}

static size_t padded_bytes(const bench_case *what, size_t tensor)
{
    return round_up(element_count(what, tensor) *
                        rondel_dtype_bytes(what->dtype),
                    ALIGN_BYTES) +
           (what->spaced ? ALIGN_BYTES : 0);
}

static size_t input_bytes(const bench_case *what)
{
    size_t bytes = ALIGN_BYTES; /* so that no block is empty */

    for (size_t i = 0; i < tensor_count(what); i++)
        bytes += padded_bytes(what, i);
    return bytes;
}

static size_t larger(size_t left, size_t right)
{
    return left > right ? left : right;
}

static size_t most_input_bytes(const bench_options *options)
{
    bench_case what = {.spaced = options->spaced};
    size_t most = 0;

    if (options->models.first == MODEL_NONE)
        return larger(options->max_bytes, RUN_BYTES) +
               (size_t)ALIGN_BYTES * (2 * MOST_CALLS + 1);
    for (int id = options->models.first; id <= options->models.last; id++) {
        what.model = model_get(id);
        for (int d = options->dtypes.first; d <= options->dtypes.last; d++) {
            what.dtype = d;
            most = larger(most, input_bytes(&what));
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

void workload_reserve(bench_run *run)
{
    const bench_options *options = &run->options;
    size_t copies = all_in_place(options) ? 1 : 2;
    size_t bytes = round_up(copies * most_input_bytes(options), PAGE_BYTES);
    char problem[96];

    snprintf(problem, sizeof problem,
             "cannot allocate %zu bytes for the tensors", bytes);
    run->host = aligned_alloc(PAGE_BYTES, bytes);
    job_agree(&run->job, run->host ? NULL : problem, EXIT_FAILURE);
    pattern_spoil(run->host, bytes);
    if (options->memory == RONDEL_CUDA)
        run->gpu = gpu_open(&run->job, bytes);
}

void workload_unreserve(bench_run *run)
{
    if (run->gpu)
        gpu_close(run->gpu);
    free(run->host);
}

static bench_parts list_parts(const bench_route *route, int rank, bool sent)
{
    bench_parts parts = {job_allocate(route->ranks, sizeof *parts.splits),
                         job_allocate(route->ranks, sizeof *parts.counts),
                         job_allocate(route->ranks, sizeof *parts.offsets)};
    int64_t offset = 0;

    for (int peer = 0; peer < route->ranks; peer++) {
        parts.splits[peer] = sent ? route_part(route, rank, peer)
                                  : route_part(route, peer, rank);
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
    bench_collective collective = workload->what.collective;
    bool cuts = collective_has(collective, CUTS);
    int rank = run->job.rank;

    tensor->route =
        route_of(collective, run->job.size, run->options.root, count);
    tensor->bytes =
        tensor->route.count * rondel_dtype_bytes(workload->what.dtype);
    tensor->part = route_part(&tensor->route, rank, rank);
    tensor->rows = cuts ? tensor->route.count : tensor->part;
    if (!collective_has(collective, RAGGED))
        return;
    tensor->received = list_parts(&tensor->route, rank, false);
    if (cuts)
        tensor->sent = list_parts(&tensor->route, rank, true);
}

static void place_tensor(const bench_workload *workload, bench_tensor *tensor,
                         size_t offset)
{
    const bench_run *run = workload->run;
    const bench_case *what = &workload->what;
    unsigned char *base = run->gpu ? gpu_memory(run->gpu) : run->host;
    size_t own = tensor->bytes / run->job.size * run->job.rank;
    size_t input = offset, output = offset + workload->output_bytes;

    /* In place, this rank's part lies within the whole. */
    if (workload->in_place && collective_has(what->collective, JOINS))
        input += own;
    if (workload->in_place && collective_has(what->collective, CUTS))
        output += own;
    tensor->input = run->host + input;
    tensor->output = run->host + output;
    tensor->provided = base + output;
    tensor->view = rondel_tensor_of(base + input, base + output, what->dtype, 1,
                                    &tensor->rows);
    if (collective_has(what->collective, RAGGED))
        tensor->view.output = NULL; /* the allocator gives it */
}

static void lay_out(bench_workload *workload)
{
    const bench_case *what = &workload->what;
    size_t offset = 0;

    for (size_t i = 0; i < workload->tensor_count; i++) {
        bench_tensor *tensor = &workload->tensors[i];

        if (what->model)
            snprintf(tensor->name, sizeof tensor->name, "%s/%zu",
                     what->model->name, i);
        else
            snprintf(tensor->name, sizeof tensor->name, "tensor");
        size_tensor(workload, tensor, (int64_t)element_count(what, i));
        place_tensor(workload, tensor, offset);
        offset += padded_bytes(what, i);
        if (what->model || i == 0)
            workload->count += tensor->route.count;
    }
    workload->bytes = workload->count * rondel_dtype_bytes(what->dtype);
}

/* A 16-bit mean is rounded at each step between hosts, and two roundings can
 * add up. The average stays exact if each host has the same mean. */
static void choose_pattern(bench_workload *workload)
{
    const bench_job *job = &workload->run->job;
    const rondel_group *world = job->world;
    const bench_case *what = &workload->what;
    bool narrow = what->dtype == RONDEL_FLOAT16 ||
                  what->dtype == RONDEL_BFLOAT16 ||
                  workload->call.compression != RONDEL_COMPRESS_NONE;

    if (!collective_has(what->collective,
                        REDUCES)) /* the result is the input */
        pattern_init(&workload->pattern, what->dtype, RONDEL_MAX, 0, 1);
    else if (narrow && what->op == RONDEL_AVERAGE &&
             rondel_host_count(world) > 2)
        pattern_init(&workload->pattern, what->dtype, what->op,
                     rondel_local_rank(world), rondel_local_size(world));
    else
        pattern_init(&workload->pattern, what->dtype, what->op, job->rank,
                     job->size);
}

bench_workload *workload_create(const bench_run *run, bench_case what)
{
    bench_workload *workload = job_allocate(1, sizeof *workload);

    what.spaced = run->options.spaced;
    /* In a run of calls, ranks that need not wait for an answer would race
     * ahead, and the time would be that between calls, not that of one. */
    what.single =
        run->options.pause_ms > 0 || collective_has(what.collective, ONE_WAY);
    workload->run = run;
    workload->what = what;
    workload->call = (rondel_options)RONDEL_OPTIONS_INIT;
    workload->call.memory = run->options.memory;
    if (collective_has(what.collective, REDUCES))
        workload->call.compression = run->options.compression;
    workload->tensor_count = tensor_count(&what);
    workload->tensors =
        job_allocate(workload->tensor_count, sizeof *workload->tensors);
    workload->operations = what.model ? 1 : workload->tensor_count;
    if (what.collective == PINGPONG)
        workload->operations *= 2;
    workload->in_place = options_in_place(&run->options, what.collective);
    workload->output_bytes = workload->in_place ? 0 : input_bytes(&what);
    workload->span_bytes = workload->output_bytes + input_bytes(&what);
    lay_out(workload);
    choose_pattern(workload);
    return workload;
}

void workload_destroy(bench_workload *workload)
{
    for (size_t i = 0; i < workload->tensor_count; i++) {
        free_parts(&workload->tensors[i].sent);
        free_parts(&workload->tensors[i].received);
    }
    free(workload->tensors);
    free(workload);
}
