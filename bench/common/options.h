/* Parses and checks the command line. */
#ifndef BENCH_COMMON_OPTIONS_H
#define BENCH_COMMON_OPTIONS_H

#include "collective.h"

#include <rondel.h>
#include <stdbool.h>
#include <stdio.h>

/* This marks a count that the user has not given. */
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

/* A range holds the values of an enum from first to last, both included. */
typedef struct bench_range {
    int first;
    int last;
} bench_range;

typedef struct bench_options {
    bench_action action;
    uint64_t min_bytes;
    uint64_t max_bytes;
    uint64_t step_bytes; /* UNSET if the size steps by the factor */
    uint64_t step_factor;
    uint64_t samples; /* may be UNSET */
    uint64_t warmups; /* may be UNSET */
    uint64_t period_ms;
    uint64_t pause_ms;
    uint64_t thousand_calls; /* for --new-names */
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
    bool plan;
    bool shared;
    bool json;
    char problem[512];
} bench_options;

/* Return NULL, or a message that says what is wrong with the command line. */
const char *options_parse(bench_options *options, int argc, char **argv);

/* Return the same for the options that depend on the number of ranks. */
const char *options_check_ranks(bench_options *options, int ranks);

/* Return whether a collective can run. "all" skips those that cannot. */
bool options_allow(const bench_options *options, bench_collective collective,
                   int ranks);
bool options_in_place(const bench_options *options,
                      bench_collective collective);
uint64_t options_next_size(const bench_options *options, uint64_t bytes);

void options_print_help(void);
const char *options_device_name(const bench_options *options);
const char *options_compression_name(rondel_compression compression);

#endif
