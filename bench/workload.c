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

void workload_reserve(bench_run *run)
{
    const bench_options *options = &run->options;
    size_t copies = options->out_of_place ? 2 : 1;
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

static void lay_out(bench_workload *workload)
{
    const bench_run *run = workload->run;
    const bench_case *what = &workload->what;
    unsigned char *base = run->gpu ? gpu_memory(run->gpu) : run->host;
    size_t offset = 0;

    for (size_t i = 0; i < workload->tensor_count; i++) {
        bench_tensor *tensor = &workload->tensors[i];

        if (what->model)
            snprintf(tensor->name, sizeof tensor->name, "%s/%zu",
                     what->model->name, i);
        else
            snprintf(tensor->name, sizeof tensor->name, "tensor");
        tensor->count = (int64_t)element_count(what, i);
        tensor->offset_bytes = offset;
        tensor->view = rondel_tensor_of(base + offset,
                                        base + offset + workload->output_bytes,
                                        what->dtype, 1, &tensor->count);
        offset += padded_bytes(what, i);
        if (what->model || i == 0)
            workload->count += tensor->count;
    }
    workload->bytes = workload->count * rondel_dtype_bytes(what->dtype);
}

/* A 16-bit mean is rounded at each step between hosts, and two roundings can
 * add up. The average stays exact if each host has the same mean. */
static void choose_pattern(bench_workload *workload)
{
    const rondel_group *world = workload->run->job.world;
    const bench_case *what = &workload->what;
    bool narrow = what->dtype == RONDEL_FLOAT16 ||
                  what->dtype == RONDEL_BFLOAT16 ||
                  workload->call.compression != RONDEL_COMPRESS_NONE;

    if (narrow && what->op == RONDEL_AVERAGE && rondel_host_count(world) > 2)
        pattern_init(&workload->pattern, what->dtype, what->op,
                     rondel_local_rank(world), rondel_local_size(world));
    else
        pattern_init(&workload->pattern, what->dtype, what->op,
                     rondel_rank(world), rondel_size(world));
}

bench_workload *workload_create(const bench_run *run, bench_case what)
{
    bench_workload *workload = job_allocate(1, sizeof *workload);

    what.spaced = run->options.spaced;
    what.single = run->options.pause_ms > 0;
    workload->run = run;
    workload->what = what;
    workload->call = (rondel_options)RONDEL_OPTIONS_INIT;
    workload->call.memory = run->options.memory;
    workload->call.compression = run->options.compression;
    workload->tensor_count = tensor_count(&what);
    workload->tensors =
        job_allocate(workload->tensor_count, sizeof *workload->tensors);
    workload->operations = what.model ? 1 : workload->tensor_count;
    workload->output_bytes = run->options.out_of_place ? input_bytes(&what) : 0;
    workload->span_bytes = workload->output_bytes + input_bytes(&what);
    lay_out(workload);
    choose_pattern(workload);
    return workload;
}

void workload_destroy(bench_workload *workload)
{
    free(workload->tensors);
    free(workload);
}

void workload_fill(bench_workload *workload)
{
    const bench_run *run = workload->run;

    workload->phase++;
    pattern_spoil(run->host + workload->output_bytes, workload->output_bytes);
    for (size_t i = 0; i < workload->tensor_count; i++) {
        const bench_tensor *tensor = &workload->tensors[i];

        pattern_fill(&workload->pattern, workload->phase + i,
                     run->host + tensor->offset_bytes, tensor->count);
    }
    if (run->gpu)
        gpu_upload(run->gpu, run->host, workload->span_bytes);
}

uint64_t workload_count_wrong(const bench_workload *workload)
{
    const bench_run *run = workload->run;
    const unsigned char *outputs = run->host + workload->output_bytes;
    uint64_t wrong = 0;

    if (run->gpu)
        gpu_download(run->gpu, run->host, workload->span_bytes);
    for (size_t i = 0; i < workload->tensor_count; i++) {
        const bench_tensor *tensor = &workload->tensors[i];

        wrong +=
            pattern_count_wrong(&workload->pattern, workload->phase + i,
                                outputs + tensor->offset_bytes, tensor->count);
    }
    return wrong;
}
