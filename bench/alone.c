/* mpi-alone: MPI_Allreduce with no engine beside it, and so with no thread
 * support to pay for, and the memory floor. It takes rondel-bench's sizes,
 * models and counts, and prints JSON for ./dev bench. */
#include "contender.h"
#include "timing.h"

#include <inttypes.h>
#include <mpi.h>
#include <stdlib.h>

#if defined(__x86_64__)
#define WITH_AVX2 __attribute__((target_clones("avx2", "default")))
#else
#define WITH_AVX2
#endif

/* Tensors are aligned and padded to a cache line. gcc would pass one vector of
 * that size through the stack. */
typedef float half_line __attribute__((vector_size(32), may_alias));
typedef half_line cache_line[2];

WITH_AVX2 static void scale(cache_line *lines, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        lines[i][0] *= 0.5f;
        lines[i][1] *= 0.5f;
    }
}

/* The least that an allreduce in place must do: read and write each byte. */
static void contender_floor(bench_workload *workload)
{
    for (size_t i = 0; i < workload->tensor_count; i++) {
        const bench_tensor *tensor = &workload->tensors[i];

        scale((cache_line *)tensor->input,
              (tensor->bytes + sizeof(cache_line) - 1) / sizeof(cache_line));
    }
}

static void run_case(const bench_run *run, bench_case what)
{
    bench_workload *workload = workload_create(run, what);
    double floor_us = timing_alone_us(contender_floor, workload);
    double mpi_us = timing_alone_us(contender_mpi, workload);
    uint64_t wrong = 0;

    timing_note_wrong(workload, &wrong);
    if (wrong)
        job_abort("MPI has left %" PRIu64 " elements wrong", wrong);
    if (run->job.rank == 0)
        printf("{\"workload\": \"%s\", \"bytes\": %" PRIu64
               ", \"mpi_us\": %.4f, \"floor_us\": %.4f}\n",
               what.model ? what.model->name : "allreduce", workload->bytes,
               mpi_us, floor_us);
    workload_destroy(workload);
}

static void run_cases(const bench_run *run)
{
    const bench_options *options = &run->options;
    bench_case what = {
        .collective = ALLREDUCE, .dtype = RONDEL_FLOAT32, .op = RONDEL_SUM};

    if (options->models.first == MODEL_NONE) {
        for (what.bytes = options->min_bytes; what.bytes <= options->max_bytes;
             what.bytes = options_next_size(options, what.bytes))
            run_case(run, what);
        return;
    }
    for (int id = options->models.first; id <= options->models.last; id++) {
        what.model = model_get(id);
        run_case(run, what);
    }
}

int main(int argc, char **argv)
{
    bench_run run = {0};
    const char *problem = options_parse(&run.options, argc, argv);

    MPI_Init(NULL, NULL);
    job_start(&run.job, false);
    job_agree(&run.job, problem, EXIT_USAGE);
    workload_reserve(&run);
    run_cases(&run);
    workload_unreserve(&run);
    job_finish(&run.job);
    return EXIT_SUCCESS;
}
