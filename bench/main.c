/* rondel-bench: see docs/bench.md for the method. */
#include "contender.h"
#include "footprint.h"
#include "help.h"
#include "names.h"
#include "report.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct bench_sweep {
    bench_run *run;
    double baseline_bytes; /* resident before the engine started */
    uint64_t wrong;
} bench_sweep;

/* Each of these two reports, and gives the count of wrong elements. */
static uint64_t measure_tracing(bench_workload *workload)
{
    bench_tracing tracing = tracing_measure(workload);

    report_tracing(workload, &tracing);
    return tracing.untraced.wrong;
}

static uint64_t measure_samples(bench_sweep *sweep, bench_workload *workload)
{
    bench_run *run = sweep->run;
    bool timed = run->options.action == ACTION_TIME;
    /* MPI's buffers would count as the engine's. */
    bench_timing timing =
        timing_measure(workload, timed && contender_mpi_can_run(workload));

    if (timed)
        report_time(workload, &timing);
    else
        report_memory(workload, &timing,
                      footprint_growth_bytes(&run->job, sweep->baseline_bytes));
    return timing.wrong;
}

static void run_case(bench_sweep *sweep, bench_case what)
{
    bench_workload *workload = workload_create(sweep->run, what);

    sweep->wrong += sweep->run->options.action == ACTION_TRACING
                        ? measure_tracing(workload)
                        : measure_samples(sweep, workload);
    workload_destroy(workload);
}

static void run_sizes(bench_sweep *sweep, bench_case what)
{
    const bench_options *options = &sweep->run->options;

    for (what.bytes = options->min_bytes; what.bytes <= options->max_bytes;
         what.bytes = options_next_size(options, what.bytes))
        run_case(sweep, what);
}

static void run_models(bench_sweep *sweep, bench_case what)
{
    bench_range models = sweep->run->options.models;

    for (int id = models.first; id <= models.last; id++) {
        what.model = model_get(id);
        run_case(sweep, what);
    }
}

static void run_types_and_ops(bench_sweep *sweep, bench_case what)
{
    const bench_options *options = &sweep->run->options;
    bench_range ops = options->ops;

    if (!collective_has(what.collective, REDUCES))
        ops.last = ops.first;
    for (int d = options->dtypes.first; d <= options->dtypes.last; d++)
        for (int op = ops.first; op <= ops.last; op++) {
            what.dtype = d;
            what.op = op;
            if (options->models.first == MODEL_NONE)
                run_sizes(sweep, what);
            else
                run_models(sweep, what);
        }
}

static void run_all_cases(bench_sweep *sweep)
{
    const bench_run *run = sweep->run;
    bench_range range = run->options.collectives;

    for (int each = range.first; each <= range.last; each++) {
        bench_case what = {
            .collective = each, .dtype = RONDEL_FLOAT32, .op = RONDEL_SUM};

        if (!options_allow(&run->options, each, run->job.size))
            continue;
        report_title(run, each);
        if (collective_has(each, HAS_DATA))
            run_types_and_ops(sweep, what);
        else
            run_case(sweep, what);
    }
}

static int measure_workloads(bench_run *run)
{
    bench_sweep sweep = {.run = run};

    workload_reserve(run);
    if (run->options.action == ACTION_MEMORY)
        sweep.baseline_bytes = footprint_resident_bytes(&run->job);
    job_start_engine(&run->job);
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

    job_start_engine(&run->job);
    report_header(run);
    report_cpu_use(run, "idle", footprint_idle_percent(&run->job, period_ms));
    report_cpu_use(run, "blocked",
                   footprint_blocked_percent(&run->job, period_ms));
    return EXIT_SUCCESS;
}

static int measure_new_names(bench_run *run)
{
    uint64_t tenth = run->options.thousands * 100;
    double baseline_bytes;
    uint64_t wrong = 0;

    job_start_engine(&run->job);
    report_header(run);
    baseline_bytes = footprint_resident_bytes(&run->job);
    for (uint64_t made = 0; made < 10 * tenth; made += tenth) {
        wrong += job_sum(names_call(&run->job, made, made + tenth));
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

/* NULL without a launcher. This spares --help and typing errors MPI's start. */
static const char *launched_rank(void)
{
    const char *rank = getenv("PMIX_RANK");

    return rank ? rank : getenv("PMI_RANK");
}

static int print_about(bench_action action)
{
    const char *rank = launched_rank();

    if (rank && strcmp(rank, "0") != 0)
        return EXIT_SUCCESS;
    if (action == ACTION_HELP)
        help_print();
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
    if (problem && !launched_rank()) {
        fprintf(stderr, "rondel-bench: %s\n", problem);
        return EXIT_USAGE;
    }
    job_start(&run.job, !problem && action != ACTION_MEMORY);
    if (!problem)
        problem = options_check_ranks(&run.options, run.job.size);
    job_agree(&run.job, problem, EXIT_USAGE);
    status = measure(&run);
    job_finish(&run.job);
    return status;
}
