/* mpi-baseline times MPI_Allreduce in a process that starts no engine, so MPI
 * runs without thread support. It also times one pass over the same memory,
 * which is a lower bound for any allreduce. It takes rondel-bench's sizes,
 * models and counts, and prints JSON for ./dev bench. */
#include "../check.h"
#include "../timing.h"

#include <inttypes.h>
#include <mpi.h>
#include <stdlib.h>

#if defined(__x86_64__)
#define WITH_AVX2 __attribute__((target_clones("avx2", "default")))
#else
#define WITH_AVX2
#endif

/* Tensors are aligned and padded to a cache line. A line is handled as two
 * vectors, because gcc would pass one vector of 64 bytes through the stack. */
typedef float half_line __attribute__((vector_size(32), may_alias));
typedef half_line cache_line[2];

WITH_AVX2 static void scale(cache_line *lines, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        lines[i][0] *= 0.5f;
        lines[i][1] *= 0.5f;
    }
}

/* An allreduce in place must at least read and write each byte. */
static void scale_in_place(bench_workload *workload)
{
    for (size_t i = 0; i < workload->tensor_count; i++) {
        const bench_tensor *tensor = &workload->tensors[i];

        scale((cache_line *)tensor->input,
              (tensor->bytes + sizeof(cache_line) - 1) / sizeof(cache_line));
    }
}

static void run_case(const bench_run *run, bench_case test)
{
    bench_workload *workload = workload_create(run, test);
    double floor_us = timing_measure_calls(scale_in_place, workload);
    double mpi_us = timing_measure_calls(run->job.mpi->calls, workload);
    uint64_t wrong = run->options.check ? check_count_wrong(workload) : 0;

    if (wrong)
        job_abort("MPI has left %" PRIu64 " elements wrong", wrong);
    if (run->job.rank == 0)
        printf("{\"workload\": \"%s\", \"bytes\": %" PRIu64
               ", \"mpi_us\": %.4f, \"floor_us\": %.4f}\n",
               test.model ? test.model->name : "allreduce", workload->bytes,
               mpi_us, floor_us);
    workload_destroy(workload);
}

static void run_cases(const bench_run *run)
{
    const bench_options *options = &run->options;
    bench_case test = {
        .collective = ALLREDUCE, .dtype = RONDEL_FLOAT32, .op = RONDEL_SUM};

    if (options->models.first == MODEL_NONE) {
        for (test.bytes = options->min_bytes; test.bytes <= options->max_bytes;
             test.bytes = options_next_size(options, test.bytes))
            run_case(run, test);
        return;
    }
    for (int id = options->models.first; id <= options->models.last; id++) {
        test.model = model_get(id);
        run_case(run, test);
    }
}

int main(int argc, char **argv)
{
    bench_run run = {0};
    const char *problem = options_parse(&run.options, argc, argv);

    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &run.job.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &run.job.size);
    run.job.mpi = rival_find();
    job_exit_on_problem(&run.job, problem, EXIT_USAGE);
    workload_reserve(&run);
    run_cases(&run);
    workload_unreserve(&run);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
