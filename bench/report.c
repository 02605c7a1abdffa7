#include "report.h"

#include <inttypes.h>
#include <math.h>

static void print_setup(const bench_run *run)
{
    const bench_options *options = &run->options;
    const bench_rival *mpi = run->job.mpi;

    printf("# Rondel %s: %s\n", rondel_version(),
           rondel_describe(run->job.engine));
    printf("# MPI: %s\n", mpi ? mpi->version() : "none");
    printf("# ranks: %d, hosts: %d, device: %s, transport: %s\n", run->job.size,
           rondel_host_count(run->job.world), options_device_name(options),
           rondel_transport_name(run->job.engine));
}

void report_header(const bench_run *run)
{
    if (run->job.rank != 0 || run->options.json)
        return;
    print_setup(run);
    if (run->options.action == ACTION_CPU_USE)
        printf("#\n#      state  busiest rank (%% of a core)\n");
    if (run->options.action == ACTION_NEW_NAMES)
        printf("#\n#      calls  grown (MiB)  #wrong\n");
}

static void print_arguments(const bench_options *options,
                            bench_collective collective)
{
    printf("#\n# %s", collective_name(collective));
    if (collective_has(collective, HAS_ROOT))
        printf(", root: %d", options->root);
    if (collective_has(collective, REDUCES))
        printf(", compression: %s",
               options_compression_name(options->compression));
    if (collective_has(collective, HAS_DATA))
        printf(", %s place",
               options_in_place(options, collective) ? "in" : "out of");
    if (options->plan)
        printf(", by plans");
    if (collective_has(collective, HAS_DATA) && options->shared)
        printf(", shared tensors");
    putchar('\n');
}

void report_title(const bench_run *run, bench_collective collective)
{
    static const char names[] = "#       size        count      type    redop";
    static const char units[] = "#        (B)   (elements)                   ";

    if (run->job.rank != 0 || run->options.json)
        return;
    print_arguments(&run->options, collective);
    if (run->options.action == ACTION_MEMORY)
        printf("%s     engine  #wrong\n%s      (MiB)\n", names, units);
    else if (run->options.action == ACTION_TRACING)
        printf("%s       time    added    a tensor  dropped  #wrong\n"
               "%s       (us)      (%%)        (us)\n",
               names, units);
    else
        printf("%s       time    algbw    busbw  #wrong        MPI    ratio\n"
               "%s       (us)   (GB/s)   (GB/s)               (us)\n",
               names, units);
}

/* A figure that was not measured is NAN, and is printed as N/A or null. */
static void print_cell(int width, int decimals, double value)
{
    if (isfinite(value))
        printf(" %*.*f", width, decimals, value);
    else
        printf(" %*s", width, "N/A");
}

static void print_field(const char *key, int decimals, double value)
{
    if (isfinite(value))
        printf(", \"%s\": %.*f", key, decimals, value);
    else
        printf(", \"%s\": null", key);
}

/* Print a figure as a cell or as a field of JSON, which keeps more digits. */
static void print_figure(const bench_run *run, const char *key, int width,
                         int decimals, double value)
{
    if (run->options.json)
        print_field(key, decimals * 2, value);
    else
        print_cell(width, decimals, value);
}

static void print_wrong(const bench_workload *workload,
                        const bench_timing *timing)
{
    bool checked = workload->run->options.check &&
                   collective_has(workload->test.collective, HAS_DATA);

    print_figure(workload->run, "wrong", 7, 0,
                 checked ? (double)timing->wrong : NAN);
}

static const char *dtype_name(const bench_case *test)
{
    return collective_has(test->collective, HAS_DATA)
               ? rondel_dtype_name(test->dtype)
               : "none";
}

static const char *op_name(const bench_case *test)
{
    return collective_has(test->collective, REDUCES) ? rondel_op_name(test->op)
                                                     : "none";
}

static void begin_object(const bench_workload *workload)
{
    const bench_options *options = &workload->run->options;
    const bench_case *test = &workload->test;
    const char *name = collective_name(test->collective);

    printf("{\"collective\": \"%s\", \"workload\": \"%s\"", name,
           test->model ? test->model->name : name);
    printf(", \"bytes\": %" PRIu64 ", \"count\": %" PRIu64
           ", \"tensors\": %zu, \"dtype\": \"%s\", \"op\": \"%s\"",
           workload->bytes, workload->count,
           test->model ? workload->tensor_count
                       : collective_has(test->collective, HAS_DATA),
           dtype_name(test), op_name(test));
    print_field("root", 0,
                collective_has(test->collective, HAS_ROOT)
                    ? (double)options->root
                    : NAN);
    printf(", \"ranks\": %d, \"device\": \"%s\", \"compression\": \"%s\""
           ", \"in_place\": %s",
           workload->run->job.size, options_device_name(options),
           options_compression_name(workload->call.compression),
           workload->in_place ? "true" : "false");
    printf(", \"plan\": %s", options->plan ? "true" : "false");
    printf(", \"shared\": %s", options->shared ? "true" : "false");
}

static void begin_row(const bench_workload *workload)
{
    const bench_case *test = &workload->test;

    if (workload->run->options.json)
        begin_object(workload);
    else
        printf("%12" PRIu64 " %12" PRIu64 " %9s %8s", workload->bytes,
               workload->count, dtype_name(test), op_name(test));
}

static void end_row(const bench_run *run, const bench_model *model)
{
    if (run->options.json)
        printf(", \"transport\": \"%s\"}",
               rondel_transport_name(run->job.engine));
    else if (model)
        printf("  %s", model->name);
    putchar('\n');
    fflush(stdout);
}

void report_time(const bench_workload *workload, const bench_timing *timing)
{
    const bench_run *run = workload->run;
    bench_collective collective = workload->test.collective;
    double algbw = collective_has(collective, HAS_DATA)
                       ? (double)workload->bytes / timing->rondel_us / 1e3
                       : NAN;

    if (run->job.rank != 0)
        return;
    begin_row(workload);
    if (run->options.json)
        print_field("samples", 0, (double)timing->samples);
    print_figure(run, "rondel_us", 10, 2, timing->rondel_us);
    print_figure(run, "algbw_gb_s", 8, 2, algbw);
    print_figure(run, "busbw_gb_s", 8, 2,
                 algbw * collective_bus_factor(collective, run->job.size));
    print_wrong(workload, timing);
    print_figure(run, "mpi_us", 10, 2, timing->mpi_us);
    print_figure(run, "ratio", 8, 2, timing->mpi_us / timing->rondel_us);
    end_row(run, workload->test.model);
}

void report_memory(const bench_workload *workload, const bench_timing *timing,
                   double engine_bytes)
{
    const bench_run *run = workload->run;

    if (run->job.rank != 0)
        return;
    begin_row(workload);
    print_figure(run, "engine_mib", 10, 2, engine_bytes / (1 << 20));
    print_wrong(workload, timing);
    end_row(run, workload->test.model);
}

void report_tracing(const bench_workload *workload,
                    const bench_tracing *tracing)
{
    const bench_run *run = workload->run;
    double us = tracing->untraced.rondel_us;
    double tensors = workload->test.model ? (double)workload->tensor_count : 1;

    if (run->job.rank != 0)
        return;
    begin_row(workload);
    print_figure(run, "rondel_us", 10, 2, us);
    print_figure(run, "added_percent", 8, 1, 100 * tracing->added_us / us);
    print_figure(run, "added_us_per_tensor", 11, 3,
                 tracing->added_us / tensors);
    print_figure(run, "dropped", 8, 0, (double)tracing->dropped);
    print_wrong(workload, &tracing->untraced);
    end_row(run, workload->test.model);
}

void report_new_names(const bench_run *run, uint64_t calls, double grown_bytes,
                      uint64_t wrong)
{
    if (run->job.rank != 0)
        return;
    if (run->options.json)
        printf(
            "{\"workload\": \"new-names\", \"ranks\": %d, \"calls\": %" PRIu64,
            run->job.size, calls);
    else
        printf("%12" PRIu64, calls);
    print_figure(run, "grown_mib", 12, 2, grown_bytes / (1 << 20));
    print_figure(run, "wrong", 7, 0, (double)wrong);
    end_row(run, NULL);
}

void report_cpu_use(const bench_run *run, const char *state, double percent)
{
    if (run->job.rank != 0)
        return;
    if (run->options.json)
        printf("{\"workload\": \"%s\", \"ranks\": %d, \"period_ms\": %" PRIu64,
               state, run->job.size, run->options.period_ms);
    else
        printf("%12s", state);
    print_figure(run, "cpu_percent", 13, 2, percent);
    end_row(run, NULL);
}
