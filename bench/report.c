#include "report.h"

#include <inttypes.h>
#include <math.h>
#include <mpi.h>
#include <string.h>

static void print_setup(const bench_run *run)
{
    const bench_options *options = &run->options;
    char mpi[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;

    MPI_Get_library_version(mpi, &length);
    printf("# Rondel %s: %s\n", rondel_version(),
           rondel_describe(run->job.engine));
    printf("# MPI: %.*s\n", (int)strcspn(mpi, ",\n"), mpi);
    printf("# ranks: %d, hosts: %d, device: %s, compression: %s, %s\n#\n",
           run->job.size, rondel_host_count(run->job.world),
           options_device_name(options), options_compression_name(options),
           options->out_of_place ? "out of place" : "in place");
}

void report_header(const bench_run *run)
{
    static const char names[] = "#       size        count      type    redop";
    static const char units[] = "#        (B)   (elements)                   ";

    if (run->job.rank != 0 || run->options.json)
        return;
    print_setup(run);
    if (run->options.action == ACTION_CPU_USE)
        printf("#      state  busiest rank (%% of a core)\n");
    else if (run->options.action == ACTION_MEMORY)
        printf("%s     engine  #wrong\n%s      (MiB)\n", names, units);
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

/* A figure in whichever form was asked for. JSON keeps more digits. */
static void print_figure(const bench_run *run, const char *key, int width,
                         int decimals, double value)
{
    if (run->options.json)
        print_field(key, decimals * 2, value);
    else
        print_cell(width, decimals, value);
}

static void print_wrong(const bench_run *run, const bench_timing *timing)
{
    print_figure(run, "wrong", 7, 0,
                 run->options.check ? (double)timing->wrong : NAN);
}

static void begin_object(const bench_collective *collective,
                         const bench_workload *workload)
{
    const bench_options *options = &workload->run->options;
    const bench_case *what = &workload->what;

    printf("{\"workload\": \"%s\", \"bytes\": %" PRIu64 ", \"count\": %" PRIu64
           ", \"tensors\": %zu, \"dtype\": \"%s\", \"op\": \"%s\"",
           what->model ? what->model->name : collective->name, workload->bytes,
           workload->count, workload->tensor_count / workload->operations,
           rondel_dtype_name(what->dtype), rondel_op_name(what->op));
    printf(", \"ranks\": %d, \"device\": \"%s\", \"compression\": \"%s\""
           ", \"in_place\": %s",
           workload->run->job.size, options_device_name(options),
           options_compression_name(options),
           options->out_of_place ? "false" : "true");
}

static void begin_row(const bench_collective *collective,
                      const bench_workload *workload)
{
    const bench_case *what = &workload->what;

    if (workload->run->options.json)
        begin_object(collective, workload);
    else
        printf("%12" PRIu64 " %12" PRIu64 " %9s %8s", workload->bytes,
               workload->count, rondel_dtype_name(what->dtype),
               rondel_op_name(what->op));
}

static void end_row(const bench_run *run, const bench_model *model)
{
    if (run->options.json)
        putchar('}');
    else if (model)
        printf("  %s", model->name);
    putchar('\n');
    fflush(stdout);
}

void report_time(const bench_collective *collective,
                 const bench_workload *workload, const bench_timing *timing)
{
    const bench_run *run = workload->run;
    double algbw = (double)workload->bytes / timing->rondel_us / 1e3;

    if (run->job.rank != 0)
        return;
    begin_row(collective, workload);
    if (run->options.json)
        print_field("samples", 0, (double)timing->samples);
    print_figure(run, "rondel_us", 10, 2, timing->rondel_us);
    print_figure(run, "algbw_gb_s", 8, 2, algbw);
    print_figure(run, "busbw_gb_s", 8, 2,
                 algbw * collective->bus_factor(run->job.size));
    print_wrong(run, timing);
    print_figure(run, "mpi_us", 10, 2, timing->mpi_us);
    print_figure(run, "ratio", 8, 2, timing->mpi_us / timing->rondel_us);
    end_row(run, workload->what.model);
}

void report_memory(const bench_collective *collective,
                   const bench_workload *workload, const bench_timing *timing,
                   double engine_bytes)
{
    const bench_run *run = workload->run;

    if (run->job.rank != 0)
        return;
    begin_row(collective, workload);
    print_figure(run, "engine_mib", 10, 2, engine_bytes / (1 << 20));
    print_wrong(run, timing);
    end_row(run, workload->what.model);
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
