#include "options.h"

#include "job.h"
#include "models.h"

#include <ctype.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_MIN_BYTES UINT64_C(8)
#define DEFAULT_MAX_BYTES (UINT64_C(128) << 20)
/* These limits keep a size times a step factor from overflowing. */
#define SIZE_LIMIT (UINT64_C(1) << 44)
#define COUNT_LIMIT UINT64_C(1000000)

enum {
    FLAG_MODEL = 256,
    FLAG_COLLECTIVE,
    FLAG_DEVICE,
    FLAG_COMPRESSION,
    FLAG_OUT_OF_PLACE,
    FLAG_SPACED,
    FLAG_PLAN,
    FLAG_SHARED,
    FLAG_PAUSE,
    FLAG_MEMORY,
    FLAG_CPU_USE,
    FLAG_TRACING,
    FLAG_NEW_NAMES,
    FLAG_JSON,
    FLAG_VERSION
};

static const char short_flags[] = ":b:e:f:i:d:o:r:g:n:w:c:h";
static const struct option flags[] = {
    {"minbytes", required_argument, NULL, 'b'},
    {"maxbytes", required_argument, NULL, 'e'},
    {"stepfactor", required_argument, NULL, 'f'},
    {"stepbytes", required_argument, NULL, 'i'},
    {"model", required_argument, NULL, FLAG_MODEL},
    {"collective", required_argument, NULL, FLAG_COLLECTIVE},
    {"root", required_argument, NULL, 'r'},
    {"datatype", required_argument, NULL, 'd'},
    {"op", required_argument, NULL, 'o'},
    {"device", required_argument, NULL, FLAG_DEVICE},
    {"ngpus", required_argument, NULL, 'g'},
    {"compression", required_argument, NULL, FLAG_COMPRESSION},
    {"out-of-place", no_argument, NULL, FLAG_OUT_OF_PLACE},
    {"iters", required_argument, NULL, 'n'},
    {"warmup_iters", required_argument, NULL, 'w'},
    {"check", required_argument, NULL, 'c'},
    {"spaced", no_argument, NULL, FLAG_SPACED},
    {"plan", no_argument, NULL, FLAG_PLAN},
    {"shared", no_argument, NULL, FLAG_SHARED},
    {"pause", required_argument, NULL, FLAG_PAUSE},
    {"memory", no_argument, NULL, FLAG_MEMORY},
    {"cpu-use", optional_argument, NULL, FLAG_CPU_USE},
    {"tracing", required_argument, NULL, FLAG_TRACING},
    {"new-names", optional_argument, NULL, FLAG_NEW_NAMES},
    {"json", no_argument, NULL, FLAG_JSON},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, FLAG_VERSION},
    {0}};

/* A collective must have one of the traits for the flag to have an effect. */
static const struct {
    int flag;
    unsigned traits;
} required_traits[] = {{'b', HAS_DATA},         {'e', HAS_DATA},
                       {'f', HAS_DATA},         {'i', HAS_DATA},
                       {'d', HAS_DATA},         {FLAG_SPACED, HAS_DATA},
                       {FLAG_SHARED, HAS_DATA}, {FLAG_OUT_OF_PLACE, HAS_DATA},
                       {'o', REDUCES},          {FLAG_COMPRESSION, REDUCES},
                       {'r', HAS_ROOT},         {FLAG_MODEL, NAMED}};

/* Lists of words end with {0}. A value's first word is its name, and later
 * ones are how nccl-tests spells it. */
typedef struct choice {
    const char *word;
    int value;
} choice;

static const choice dtypes[] = {
    {"float32", RONDEL_FLOAT32}, {"float64", RONDEL_FLOAT64},
    {"float16", RONDEL_FLOAT16}, {"bfloat16", RONDEL_BFLOAT16},
    {"int8", RONDEL_INT8},       {"int16", RONDEL_INT16},
    {"int32", RONDEL_INT32},     {"int64", RONDEL_INT64},
    {"uint8", RONDEL_UINT8},     {"uint16", RONDEL_UINT16},
    {"uint32", RONDEL_UINT32},   {"uint64", RONDEL_UINT64},
    {"float", RONDEL_FLOAT32},   {"double", RONDEL_FLOAT64},
    {"half", RONDEL_FLOAT16},    {0}};
static const choice ops[] = {
    {"sum", RONDEL_SUM},         {"average", RONDEL_AVERAGE},
    {"min", RONDEL_MIN},         {"max", RONDEL_MAX},
    {"product", RONDEL_PRODUCT}, {"avg", RONDEL_AVERAGE},
    {"prod", RONDEL_PRODUCT},    {0}};
static const choice models[] = {{"resnet50", MODEL_RESNET50},
                                {"bert-base", MODEL_BERT_BASE},
                                {"tiny", MODEL_TINY},
                                {0}};
static const choice devices[] = {
    {"cpu", RONDEL_HOST}, {"gpu", RONDEL_CUDA}, {0}};
static const choice compressions[] = {{"none", RONDEL_COMPRESS_NONE},
                                      {"float16", RONDEL_COMPRESS_FLOAT16},
                                      {"bfloat16", RONDEL_COMPRESS_BFLOAT16},
                                      {"int8", RONDEL_COMPRESS_INT8},
                                      {0}};

static const char help[] =
    "Usage: rondel run -n RANKS rondel-bench [OPTION...]\n"
    "Time Rondel's collectives beside MPI's, and check their results.\n"
    "\n"
    "Sizes are of the whole array, in bytes or with K, M or G (of 1024):\n"
    "  -b, --minbytes SIZE     first size (8)\n"
    "  -e, --maxbytes SIZE     last size (128M)\n"
    "  -f, --stepfactor N      multiply the size by N at each step (2)\n"
    "  -i, --stepbytes SIZE    or add SIZE at each step\n"
    "      --model NAME        instead of sizes, a whole set of gradients:\n"
    "                          resnet50, bert-base, tiny or all\n"
    "\n"
    "The call:\n"
    "      --collective NAME   allreduce (default), reduce, reduce_scatter,\n"
    "                          broadcast, allgather, gather, scatter,\n"
    "                          alltoall, allgatherv, gatherv, alltoallv,\n"
    "                          sendrecv, pingpong, barrier or all\n"
    "  -r, --root RANK         the root, or who starts a ping-pong (0)\n"
    "  -d, --datatype TYPE     float32 (default), float64, float16, bfloat16,\n"
    "                          int8 to int64, uint8 to uint64, or all\n"
    "  -o, --op OP             sum (default), average, min, max, product, all\n"
    "      --device DEVICE     where the tensors are: cpu (default) or gpu\n"
    "  -g, --ngpus 1           the same as --device gpu\n"
    "      --compression TYPE  send float32 as float16, bfloat16 or int8 "
    "(none)\n"
    "      --out-of-place      keep input and output apart\n"
    "      --spaced            leave gaps between the tensors in memory\n"
    "      --shared            take the tensors from rondel_alloc()\n"
    "\n"
    "The run:\n"
    "      --plan              make the calls through plans\n"
    "  -n, --iters N           timed samples (301, down to 11 when large)\n"
    "  -w, --warmup_iters N    untimed samples before those (a tenth, plus 1)\n"
    "  -c, --check N           0 skips the check of results (1)\n"
    "      --pause MS          idle so long before each sample, of one call\n"
    "      --memory            instead of time, the engine's peak memory\n"
    "      --cpu-use[=MS]      instead of time, CPU use while idle and while\n"
    "                          blocked on a late rank, over MS ms (3000)\n"
    "      --tracing FILE      the time that recording a timeline there adds\n"
    "      --new-names[=K]     instead of time, memory over K thousand calls\n"
    "                          whose names never repeat (10000)\n"
    "      --json              print one JSON object per line\n"
    "  -h, --help\n"
    "      --version\n"
    "\n"
    "Exit status: 1 for a wrong element or a failure, 2 for bad options.\n";

void options_print_help(void)
{
    fputs(help, stdout);
}

/* Append to the error message. Parsing stops once there is one. */
__attribute__((format(printf, 2, 3))) static void
add_problem(bench_options *options, const char *format, ...)
{
    size_t used = strlen(options->problem);
    va_list args;

    va_start(args, format);
    vsnprintf(options->problem + used, sizeof options->problem - used, format,
              args);
    va_end(args);
}

static int flag_index(int flag)
{
    int index = 0;

    while (flags[index].val != flag)
        index++;
    return index;
}

static void name_flag(bench_options *options, int flag)
{
    if (flag < FLAG_MODEL)
        add_problem(options, "-%c/", flag);
    add_problem(options, "--%s", flags[flag_index(flag)].name);
}

/* Begin the error message for a bad value of a flag. */
static void refuse_value(bench_options *options, int flag)
{
    name_flag(options, flag);
    add_problem(options, ": \"%.64s\" is not ", optarg);
}

static uint64_t read_count(bench_options *options, int flag, uint64_t least)
{
    char *end;
    uint64_t value = strtoull(optarg, &end, 10);

    if (!isdigit((unsigned char)*optarg) || *end || value < least ||
        value > COUNT_LIMIT) {
        refuse_value(options, flag);
        add_problem(options, "a whole number from %" PRIu64 " to %" PRIu64,
                    least, COUNT_LIMIT);
    }
    return value;
}

static uint64_t read_size(bench_options *options, int flag, uint64_t least)
{
    static const char units[] = "KMG";
    char *end;
    double bytes = strtod(optarg, &end);
    const char *unit =
        *end ? strchr(units, toupper((unsigned char)*end)) : NULL;

    if (unit) {
        bytes *= 1 << 10 * (unit - units + 1);
        end++;
    }
    if (isdigit((unsigned char)*optarg) && !*end && bytes >= (double)least &&
        bytes <= (double)SIZE_LIMIT)
        return (uint64_t)bytes;
    refuse_value(options, flag);
    add_problem(options, "a size from %" PRIu64 " to %" PRIu64 "G, such as 64K",
                least, SIZE_LIMIT >> 30);
    return 0;
}

static int read_choice(bench_options *options, int flag, const choice *choices)
{
    for (const choice *each = choices; each->word; each++)
        if (strcmp(each->word, optarg) == 0)
            return each->value;
    refuse_value(options, flag);
    for (const choice *each = choices; each->word; each++)
        add_problem(options, "%s%s", each == choices ? "one of " : ", ",
                    each->word);
    return choices->value;
}

/* Read one choice, or "all". The first choice in the list has the lowest value.
 */
static bench_range read_range(bench_options *options, int flag,
                              const choice *choices)
{
    bench_range range = {choices->value, choices->value};

    if (strcmp(optarg, "all") == 0) {
        for (; choices->word; choices++)
            if (choices->value > range.last)
                range.last = choices->value;
        return range;
    }
    range.first = range.last = read_choice(options, flag, choices);
    if (*options->problem)
        add_problem(options, ", all");
    return range;
}

static bench_range read_collectives(bench_options *options, int flag)
{
    choice choices[COLLECTIVE_COUNT + 1] = {{0}};

    for (int each = 0; each < COLLECTIVE_COUNT; each++)
        choices[each] = (choice){collective_name(each), each};
    return read_range(options, flag, choices);
}

static void set_measurement(bench_options *options, bench_action action)
{
    if (options->action != ACTION_TIME && options->action != action)
        add_problem(
            options,
            "--memory, --cpu-use, --tracing and --new-names need a run each");
    options->action = action;
}

static void read_measurement(bench_options *options, int flag)
{
    if (flag == FLAG_MEMORY) {
        set_measurement(options, ACTION_MEMORY);
    } else if (flag == FLAG_TRACING) {
        set_measurement(options, ACTION_TRACING);
        options->trace_path = optarg;
    } else if (flag == FLAG_CPU_USE) {
        set_measurement(options, ACTION_CPU_USE);
        if (optarg)
            options->period_ms = read_count(options, flag, 1);
    } else {
        set_measurement(options, ACTION_NEW_NAMES);
        if (optarg)
            options->thousand_calls = read_count(options, flag, 1);
    }
}

static void read_gpu_count(bench_options *options, int flag)
{
    options->memory = RONDEL_CUDA;
    if (strcmp(optarg, "1") != 0) {
        refuse_value(options, flag);
        add_problem(options, "1; start one rank for each GPU");
    }
}

static void read_flag(bench_options *options, int flag)
{
    options->given |= UINT64_C(1) << flag_index(flag);
    switch (flag) {
    case FLAG_COLLECTIVE:
        options->collectives = read_collectives(options, flag);
        break;
    case 'r':
        options->root = (int)read_count(options, flag, 0);
        break;
    case 'b':
        options->min_bytes = read_size(options, flag, 0);
        break;
    case 'e':
        options->max_bytes = read_size(options, flag, 0);
        break;
    case 'f':
        options->step_factor = read_count(options, flag, 2);
        break;
    case 'i':
        options->step_bytes = read_size(options, flag, 1);
        break;
    case FLAG_MODEL:
        options->models = read_range(options, flag, models);
        break;
    case 'd':
        options->dtypes = read_range(options, flag, dtypes);
        break;
    case 'o':
        options->ops = read_range(options, flag, ops);
        break;
    case FLAG_DEVICE:
        options->memory = read_choice(options, flag, devices);
        break;
    case 'g':
        read_gpu_count(options, flag);
        break;
    case FLAG_COMPRESSION:
        options->compression = read_choice(options, flag, compressions);
        break;
    case FLAG_OUT_OF_PLACE:
        options->out_of_place = true;
        break;
    case 'n':
        options->samples = read_count(options, flag, 1);
        break;
    case 'w':
        options->warmups = read_count(options, flag, 0);
        break;
    case 'c':
        options->check = read_count(options, flag, 0) > 0;
        break;
    case FLAG_SPACED:
        options->spaced = true;
        break;
    case FLAG_PLAN:
        options->plan = true;
        break;
    case FLAG_SHARED:
        options->shared = true;
        break;
    case FLAG_PAUSE:
        options->pause_ms = read_count(options, flag, 0);
        break;
    case FLAG_MEMORY:
    case FLAG_CPU_USE:
    case FLAG_TRACING:
    case FLAG_NEW_NAMES:
        read_measurement(options, flag);
        break;
    case FLAG_JSON:
        options->json = true;
        break;
    case FLAG_VERSION:
        options->action = ACTION_VERSION;
        break;
    default:
        options->action = ACTION_HELP;
    }
}

static bool was_given(const bench_options *options, int flag)
{
    return options->given >> flag_index(flag) & 1;
}

/* With "all", a flag applies to the collectives that take it. */
static bool can_plan(bench_collective collective)
{
    return collective_has(collective, NAMED) &&
           !collective_has(collective, RAGGED);
}

static void check_collective(bench_options *options)
{
    bench_collective first = options->collectives.first;
    bool all = options->collectives.last > options->collectives.first;

    for (size_t i = 0; i < COUNT_OF(required_traits) && !all; i++)
        if (was_given(options, required_traits[i].flag) &&
            !collective_has(first, required_traits[i].traits)) {
            name_flag(options, required_traits[i].flag);
            add_problem(options, " does not apply to %s",
                        collective_name(first));
            return;
        }
}

/* Refuse flags that contradict each other, or that would have no effect. */
static void check_combination(bench_options *options)
{
    bool model = options->models.first != MODEL_NONE;
    bool sizes = options->min_bytes != UNSET || options->max_bytes != UNSET ||
                 options->step_bytes != UNSET || options->step_factor != UNSET;
    /* These two measurements choose their own calls. */
    const char *fixed_calls = options->action == ACTION_CPU_USE ? "--cpu-use"
                              : options->action == ACTION_NEW_NAMES
                                  ? "--new-names"
                                  : NULL;

    if (model && sizes)
        add_problem(options,
                    "--model has its own sizes: drop -b, -e, -f and -i");
    else if (fixed_calls && (model || sizes || options->memory != RONDEL_HOST))
        add_problem(options, "%s takes no sizes, model or GPU", fixed_calls);
    else if (options->plan &&
             (fixed_calls || !can_plan(options->collectives.first)))
        add_problem(options, "--plan does not apply to %s",
                    fixed_calls ? fixed_calls
                                : collective_name(options->collectives.first));
    else if (options->shared && (fixed_calls || options->memory != RONDEL_HOST))
        add_problem(options, "--shared does not go with %s",
                    fixed_calls ? fixed_calls : "a GPU");
    else if (fixed_calls && options->collectives.last != ALLREDUCE)
        add_problem(options, "%s measures allreduce only", fixed_calls);
    else if (options->action == ACTION_TRACING &&
             (was_given(options, FLAG_PAUSE) || was_given(options, 'w')))
        add_problem(options, "--tracing takes neither --pause nor -w");
    else if (options->step_bytes != UNSET && options->step_factor != UNSET)
        add_problem(options, "give either -f or -i, not both");
    else if (options->min_bytes != UNSET &&
             options->min_bytes > options->max_bytes)
        add_problem(options, "-b (%" PRIu64 ") is larger than -e (%" PRIu64 ")",
                    options->min_bytes, options->max_bytes);
    else if (options->compression != RONDEL_COMPRESS_NONE &&
             options->dtypes.first != RONDEL_FLOAT32)
        add_problem(options, "--compression applies to float32 only");
    else
        check_collective(options);
}

static void default_sizes(bench_options *options)
{
    if (options->min_bytes == UNSET)
        options->min_bytes = options->max_bytes < DEFAULT_MIN_BYTES
                                 ? options->max_bytes
                                 : DEFAULT_MIN_BYTES;
    if (options->max_bytes == UNSET)
        options->max_bytes = options->min_bytes > DEFAULT_MAX_BYTES
                                 ? options->min_bytes
                                 : DEFAULT_MAX_BYTES;
    if (options->step_factor == UNSET)
        options->step_factor = 2;
}

/* Return whether there may be more to read. */
static bool read_next(bench_options *options, int argc, char **argv)
{
    int flag = getopt_long(argc, argv, short_flags, flags, NULL);

    if (flag == -1 && optind < argc)
        add_problem(options, "unexpected argument \"%.64s\"", argv[optind]);
    else if (flag == -1)
        check_combination(options);
    else if (flag == ':')
        add_problem(options, "%.64s needs a value", argv[optind - 1]);
    else if (flag == '?' && optopt > 0 && optopt < FLAG_MODEL)
        add_problem(options, "unknown option -%c; try --help", optopt);
    else if (flag == '?')
        add_problem(options, "unknown option %.64s; try --help",
                    argv[optind - 1]);
    else
        read_flag(options, flag);
    return flag != -1 && !*options->problem && options->action < ACTION_HELP;
}

const char *options_parse(bench_options *options, int argc, char **argv)
{
    *options = (bench_options){.min_bytes = UNSET,
                               .max_bytes = UNSET,
                               .step_bytes = UNSET,
                               .step_factor = UNSET,
                               .samples = UNSET,
                               .warmups = UNSET,
                               .period_ms = 3000,
                               .thousand_calls = 10000,
                               .collectives = {ALLREDUCE, ALLREDUCE},
                               .dtypes = {RONDEL_FLOAT32, RONDEL_FLOAT32},
                               .ops = {RONDEL_SUM, RONDEL_SUM},
                               .models = {MODEL_NONE, MODEL_NONE},
                               .check = true};

    while (read_next(options, argc, argv))
        continue;
    default_sizes(options);
    return *options->problem ? options->problem : NULL;
}

const char *options_check_ranks(bench_options *options, int ranks)
{
    if (options->root >= ranks)
        add_problem(options, "-r/--root: %d is not a rank from 0 to %d",
                    options->root, ranks - 1);
    else if (!options_allow(options, options->collectives.first, ranks))
        add_problem(options, "%s needs at least 2 ranks",
                    collective_name(options->collectives.first));
    return *options->problem ? options->problem : NULL;
}

bool options_allow(const bench_options *options, bench_collective collective,
                   int ranks)
{
    if (options->plan)
        return can_plan(collective);
    if (options->models.first != MODEL_NONE)
        return collective_has(collective, NAMED);
    return ranks > 1 || !collective_has(collective, ROOT_AND_NEXT);
}

bool options_in_place(const bench_options *options, bench_collective collective)
{
    return !options->out_of_place && collective_has(collective, IN_PLACE);
}

uint64_t options_next_size(const bench_options *options, uint64_t bytes)
{
    if (options->step_bytes != UNSET)
        return bytes + options->step_bytes;
    return bytes ? bytes * options->step_factor : 8;
}

const char *options_device_name(const bench_options *options)
{
    return devices[options->memory].word;
}

const char *options_compression_name(rondel_compression compression)
{
    return compressions[compression].word;
}
