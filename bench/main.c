/* rondel-bench times Rondel's collectives beside MPI's. This file runs the
 * cases that the options ask for, and docs/bench.md describes the method. */
#include "footprint.h"
#include "report.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>

typedef struct bench_sweep {
    bench_run *run;
    double baseline_bytes; /* resident memory that is not the engine's */
    uint64_t wrong;
} bench_sweep;

/* All ranks get the same answer. */
static bool mpi_can_run(const bench_workload *workload)
{
    /* Most builds of MPI cannot read device memory. */
    if (!workload->run->job.mpi || workload->run->gpu)
        return false;
    return workload->test.collective == ALLREDUCE || workload->count <= INT_MAX;
}

/* These two functions print a row and return the number of wrong elements. */
static uint64_t measure_tracing(bench_workload *workload)
{
    bench_tracing tracing = timing_measure_tracing(workload);

    report_tracing(workload, &tracing);
    return tracing.untraced.wrong;
}

static uint64_t measure_samples(bench_sweep *sweep, bench_workload *workload)
{
    bench_run *run = sweep->run;
    bool timed = run->options.action == ACTION_TIME;
    /* When memory is measured MPI does not run, since its buffers would count
     * as the engine's. */
    bench_timing timing =
        timing_measure(workload, timed && mpi_can_run(workload));

    if (timed)
        report_time(workload, &timing);
    else
        report_memory(workload, &timing,
                      footprint_growth_bytes(&run->job, sweep->baseline_bytes));
    return timing.wrong;
}

static void run_case(bench_sweep *sweep, bench_case test)
{
    bench_workload *workload = workload_create(sweep->run, test);

    sweep->wrong += sweep->run->options.action == ACTION_TRACING
                        ? measure_tracing(workload)
                        : measure_samples(sweep, workload);
    workload_destroy(workload);
}

static void run_sizes(bench_sweep *sweep, bench_case test)
{
    const bench_options *options = &sweep->run->options;

    for (test.bytes = options->min_bytes; test.bytes <= options->max_bytes;
         test.bytes = options_next_size(options, test.bytes))
        run_case(sweep, test);
}

static void run_models(bench_sweep *sweep, bench_case test)
{
    bench_range models = sweep->run->options.models;

    for (int id = models.first; id <= models.last; id++) {
        test.model = model_get(id);
        run_case(sweep, test);
    }
}

static void run_types_and_ops(bench_sweep *sweep, bench_case test)
{
    const bench_options *options = &sweep->run->options;
    bench_range ops = options->ops;

    if (!collective_has(test.collective, REDUCES))
        ops.last = ops.first;
    for (int d = options->dtypes.first; d <= options->dtypes.last; d++)
        for (int op = ops.first; op <= ops.last; op++) {
            test.dtype = d;
            test.op = op;
            if (options->models.first == MODEL_NONE)
                run_sizes(sweep, test);
            else
                run_models(sweep, test);
        }
}

static void run_all_cases(bench_sweep *sweep)
{
    const bench_run *run = sweep->run;
    bench_range range = run->options.collectives;

    for (int each = range.first; each <= range.last; each++) {
        bench_case test = {
            .collective = each, .dtype = RONDEL_FLOAT32, .op = RONDEL_SUM};

        if (!options_allow(&run->options, each, run->job.size))
            continue;
        report_title(run, each);
        if (collective_has(each, HAS_DATA))
            run_types_and_ops(sweep, test);
        else
            run_case(sweep, test);
    }
}

static int measure_workloads(bench_run *run)
{
    bench_sweep sweep = {.run = run};

    workload_reserve(run);
    if (run->options.action == ACTION_MEMORY)
        sweep.baseline_bytes = footprint_resident_bytes() - run->start_bytes;
    report_header(run);
    run_all_cases(&sweep);
    workload_unreserve(run);
    if (sweep.wrong && run->job.rank == 0)
        fprintf(stderr, "rondel-bench: %" PRIu64 " elements are wrong\n",
                sweep.wrong);
    return sweep.wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int measure_cpu_use(bench_run *run)
{
    uint64_t period_ms = run->options.period_ms;

    report_header(run);
    report_cpu_use(run, "idle", footprint_idle_percent(&run->job, period_ms));
    report_cpu_use(run, "blocked",
                   footprint_blocked_percent(&run->job, period_ms));
    return EXIT_SUCCESS;
}

static int measure_new_names(bench_run *run)
{
    uint64_t tenth = run->options.thousand_calls * 100;
    double baseline_bytes;
    uint64_t wrong = 0;

    report_header(run);
    baseline_bytes = footprint_resident_bytes();
    for (uint64_t made = 0; made < 10 * tenth; made += tenth) {
        wrong += job_sum(
            &run->job, footprint_call_new_names(&run->job, made, made + tenth));
        report_new_names(run, made + tenth,
                         footprint_growth_bytes(&run->job, baseline_bytes),
                         wrong);
    }
    return wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int measure(bench_run *run)
{
    if (run->options.action == ACTION_CPU_USE)
        return measure_cpu_use(run);
    if (run->options.action == ACTION_NEW_NAMES)
        return measure_new_names(run);
    return measure_workloads(run);
}

/* Return the memory that starting the engine takes. */
static double start_and_measure(bench_job *job)
{
    double before_bytes;

    if (job_launch().uses_mpi)
        rival_start();
    before_bytes = footprint_resident_bytes();
    job_start(job);
    return footprint_resident_bytes() - before_bytes;
}

static int print_about(bench_action action)
{
    if (job_launch().rank != 0)
        return EXIT_SUCCESS;
    if (action == ACTION_HELP)
        options_print_help();
    else
        printf("rondel-bench %s\n", rondel_version());
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    bench_run run = {0};
    const char *problem = options_parse(&run.options, argc, argv);
    bench_action action = run.options.action;
    int status;

    if (action == ACTION_HELP || action == ACTION_VERSION)
        return print_about(action);
    if (problem && job_launch().ranks == 1) {
        fprintf(stderr, "rondel-bench: %s\n", problem);
        return EXIT_USAGE;
    }
    if (action == ACTION_MEMORY && !problem)
        run.start_bytes = start_and_measure(&run.job);
    else
        job_start(&run.job);
    if (!problem)
        problem = options_check_ranks(&run.options, run.job.size);
    job_exit_on_problem(&run.job, problem, EXIT_USAGE);
    status = measure(&run);
    job_finish(&run.job);
    return status;
}
