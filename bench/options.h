/* The command line. */
#ifndef BENCH_OPTIONS_H
#define BENCH_OPTIONS_H

#include "collective.h"

#include <rondel.h>
#include <stdbool.h>
#include <stdio.h>

/* For a count that the user has left to the benchmark. */
#define UNSET UINT64_MAX

typedef enum bench_action {
    ACTION_TIME,
    ACTION_MEMORY,
    ACTION_CPU_USE,
    ACTION_TRACING,
    ACTION_NEW_NAMES,
    ACTION_HELP,
    ACTION_VERSION
} bench_action;

/* The values of an enum from first to last, both included. */
typedef struct bench_range {
    int first;
    int last;
} bench_range;

typedef struct bench_options {
    bench_action action;
    uint64_t min_bytes;
    uint64_t max_bytes;
    uint64_t step_bytes; /* UNSET: step by the factor */
    uint64_t step_factor;
    uint64_t samples; /* may be UNSET */
    uint64_t warmups; /* may be UNSET */
    uint64_t period_ms;
    uint64_t pause_ms;
    uint64_t thousands; /* of calls under new names */
    const char *trace_path;
    uint64_t given; /* a bit for each flag on the command line */
    bench_range collectives;
    bench_range dtypes;
    bench_range ops;
    bench_range models; /* MODEL_NONE for a sweep of sizes */
    rondel_memory memory;
    rondel_compression compression;
    int root;
    bool check;
    bool out_of_place;
    bool spaced;
    bool json;
    char problem[512];
} bench_options;

/* Gives NULL, or what is wrong with the command line. */
const char *options_parse(bench_options *options, int argc, char **argv);

/* The same, for what depends on the size of the job. */
const char *options_check_ranks(bench_options *options, int ranks);

/* Whether a collective can run. "all" passes over those that cannot. */
bool options_allow(const bench_options *options, bench_collective collective,
                   int ranks);
bool options_in_place(const bench_options *options,
                      bench_collective collective);
uint64_t options_next_size(const bench_options *options, uint64_t bytes);

const char *options_device_name(const bench_options *options);
const char *options_compression_name(rondel_compression compression);

#endif
