#include "core/util/settings.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

typedef enum kind { BYTES, NUMBER, SWITCH, CHOICE, TEXT } kind;

typedef struct setting {
    const char *env;
    const char *preset;
    const char *help;
    const char *const *choices; /* CHOICE: in the order of their values */
    size_t offset;
    uint64_t min, max;
    kind kind;
    bool may_be_auto; /* stored as 0 */
    bool same_on_all_ranks;
    bool is_hidden; /* no message shows its value */
} setting;

#define FIELD(name) offsetof(rondel_settings, name)

static const char *const simd_choices[] = {"auto",   "generic", "avx2",
                                           "avx512", "neon",    NULL};
static const char *const gpu_choices[] = {"auto", "nccl", "ipc", "staged",
                                          NULL};
static const char *const transport_choices[] = {"auto", "mpi", "ucx", NULL};
static const char *const log_choices[] = {"error", "warning", "info", NULL};

static const setting table[] = {
    {.env = "RONDEL_TIMELINE",
     .kind = TEXT,
     .offset = FIELD(timeline),
     .preset = "",
     .help = "The file to which a [timeline](timeline.md) is written. All "
             "ranks use rank 0's value."},
    {.env = "RONDEL_DUMP_DIR",
     .kind = TEXT,
     .offset = FIELD(dump_dir),
     .preset = "",
     .help = "The folder for [flight records](faults.md#flight-records), or "
             "`off`. The default is `rondel-UID` in `TMPDIR` or `/tmp`."},
    {.env = "RONDEL_LOG",
     .kind = CHOICE,
     .offset = FIELD(log_level),
     .preset = "warning",
     .choices = log_choices,
     .help = "The messages that go to standard error. `info` also prints the "
             "data path."},
    {.env = "RONDEL_TRANSPORT",
     .kind = CHOICE,
     .offset = FIELD(transport),
     .preset = "auto",
     .choices = transport_choices,
     .same_on_all_ranks = true,
     .help = "The library that carries [messages](hosts.md#transports). `auto` "
             "is MPI under its own launchers, and UCX under all others."},
    {.env = "RONDEL_TAKE_OVER",
     .kind = SWITCH,
     .offset = FIELD(take_over),
     .preset = "0",
     .help = "With 1, a PyTorch script that asks for NCCL or Gloo [gets "
             "Rondel](torch-distributed.md#unmodified-scripts)."},
    {.env = "RONDEL_RENDEZVOUS",
     .kind = TEXT,
     .offset = FIELD(rendezvous),
     .preset = "",
     .help = "Where ranks [meet](clusters.md#the-rendezvous) without MPI: rank "
             "0's `HOST:PORT` or `[IPV6]:PORT`, or the absolute path of a Unix "
             "socket. The default comes from the launcher."},
    {.env = "RONDEL_SECRET",
     .kind = TEXT,
     .offset = FIELD(secret),
     .preset = "",
     .is_hidden = true,
     .help = "The [secret](clusters.md#the-secret) that admits a rank to the "
             "rendezvous: at least 16 bytes, and the same on all ranks. The "
             "default is in `~/.rondel-secret`."},
    {.env = "RONDEL_INTERFACE",
     .kind = TEXT,
     .offset = FIELD(interface),
     .preset = "",
     .help = "The [interfaces](hosts.md#interfaces) for TCP between hosts, "
             "as names or CIDR networks with commas between them."},
    {.env = "RONDEL_MPI_LIBRARY",
     .kind = TEXT,
     .offset = FIELD(mpi_library),
     .preset = "",
     .help = "The MPI library that the Python package loads, in place of "
             "[the launcher's](getting-started.md#which-mpi-is-used)."},
    {.env = "RONDEL_FUSION_BYTES",
     .kind = BYTES,
     .offset = FIELD(fusion_bytes),
     .preset = "64M",
     .max = 1024 * RONDEL_MIB,
     .same_on_all_ranks = true,
     .help = "The size of the largest fused batch. 0 turns fusion off. A "
             "larger value uses no more memory."},
    {.env = "RONDEL_LINGER_US",
     .kind = NUMBER,
     .offset = FIELD(linger_us),
     .preset = "200",
     .max = 1000000,
     .help = "How many microseconds small asynchronous calls wait for others "
             "to fuse with. Waiting for a request or testing one ends this "
             "delay."},
    {.env = "RONDEL_CHUNK_BYTES",
     .kind = BYTES,
     .offset = FIELD(chunk_bytes),
     .preset = "auto",
     .min = RONDEL_KIB,
     .max = RONDEL_MIB,
     .may_be_auto = true,
     .same_on_all_ranks = true,
     .help = "The size of the chunks in which host tensors are sent. `auto` "
             "follows the cache size, or is 512K between hosts and 1M on one "
             "host without shared memory."},
    {.env = "RONDEL_GPU",
     .kind = CHOICE,
     .offset = FIELD(gpu),
     .preset = "auto",
     .choices = gpu_choices,
     .same_on_all_ranks = true,
     .help = "The first [path](gpu.md#paths) to try for device tensors."},
    {.env = "RONDEL_NCCL_SECONDS",
     .kind = NUMBER,
     .offset = FIELD(nccl_seconds),
     .preset = "120",
     .min = 1,
     .max = 86400,
     .help = "How long NCCL may take to connect before the next path is "
             "tried."},
    {.env = "RONDEL_GPU_ROUND_ONCE",
     .kind = SWITCH,
     .offset = FIELD(gpu_round_once),
     .preset = "0",
     .same_on_all_ranks = true,
     .help =
         "With 1, the `nccl` path adds 16-bit floats in float32 and [rounds "
         "once](gpu.md#arithmetic). That sends more between hosts."},
    {.env = "RONDEL_EXIT_ON_LATE_ERROR",
     .kind = SWITCH,
     .offset = FIELD(exit_on_late_error),
     .preset = "1",
     .help = "Whether a rank of PyTorch or TensorFlow exits if a call on its "
             "GPU [fails after its wait has returned](gpu.md#late-errors)."},
    {.env = "RONDEL_GPU_BUFFER_BYTES",
     .kind = BYTES,
     .offset = FIELD(gpu_buffer_bytes),
     .preset = "32M",
     .min = 4 * RONDEL_KIB,
     .max = 1024 * RONDEL_MIB,
     .same_on_all_ranks = true,
     .help = "The size of each fusion buffer on the GPU."},
    {.env = "RONDEL_REGISTRY_SLOTS",
     .kind = NUMBER,
     .offset = FIELD(registry_slots),
     .preset = "4096",
     .min = 1,
     .max = 1 << 20,
     .same_on_all_ranks = true,
     .help = "How many distinct calls the ranks remember. A remembered call "
             "is negotiated by a short number, so keep this above the calls "
             "in one step."},
    {.env = "RONDEL_SHM",
     .kind = SWITCH,
     .offset = FIELD(shm),
     .preset = "1",
     .same_on_all_ranks = true,
     .help = "Whether ranks on one host use shared memory. With 0, "
             "everything goes in messages."},
    {.env = "RONDEL_SIMD",
     .kind = CHOICE,
     .offset = FIELD(simd),
     .preset = "auto",
     .choices = simd_choices,
     .help = "The instruction set of the CPU kernels. All give the same "
             "bits."},
    {.env = "RONDEL_AFFINITY",
     .kind = TEXT,
     .offset = FIELD(affinity),
     .preset = "auto",
     .help = "The processors for the engine's thread: `inherit`, a list such "
             "as `2,4-7`, or `auto`. With `auto` it runs on the rank's "
             "processors, and on those of its NUMA node that no rank is "
             "bound to. If all ranks of a host may run on the same "
             "processors, and there is one for each, their engines' threads "
             "divide those among them."},
    {.env = "RONDEL_HOST_ID",
     .kind = TEXT,
     .offset = FIELD(host_id),
     .preset = "",
     .help = "Ranks with different values count as being on different hosts. "
             "The default is the host name."},
    {.env = "RONDEL_PORTABLE",
     .kind = SWITCH,
     .offset = FIELD(portable),
     .preset = "0",
     .same_on_all_ranks = true,
     .help = "Whether to use POSIX calls in place of Linux's futex and "
             "memfd."},
    {.env = "RONDEL_STALL_SECONDS",
     .kind = NUMBER,
     .offset = FIELD(stall_seconds),
     .preset = "60",
     .max = 10000000,
     .same_on_all_ranks = true,
     .help = "A rank is [reported](faults.md) if it is late or silent for "
             "this long. After five times as long, a silent rank or a "
             "deadlock fails the job. 0 turns both off."},
    {.env = "RONDEL_SILENCE_SECONDS",
     .kind = NUMBER,
     .offset = FIELD(silence_seconds),
     .preset = "10",
     .min = 1,
     .max = 10000000,
     .same_on_all_ranks = true,
     .help = "In an [elastic job](faults.md#elastic-jobs), a worker or a host "
             "that is frozen or cut off for this long is lost."},
    {.env = "RONDEL_TIMEOUT_SECONDS",
     .kind = NUMBER,
     .offset = FIELD(timeout_seconds),
     .preset = "0",
     .max = 10000000,
     .same_on_all_ranks = true,
     .help = "A group fails when a call has waited this long for a peer. "
             "With 0, there is no limit as long as the peer is alive."},
    {.env = "RONDEL_START_SECONDS",
     .kind = NUMBER,
     .offset = FIELD(start_seconds),
     .preset = "600",
     .max = 10000000,
     .help = "How long start-up waits for the other ranks. With 0, there is "
             "no limit."},
    {.env = "RONDEL_SHUTDOWN_SECONDS",
     .kind = NUMBER,
     .offset = FIELD(shutdown_seconds),
     .preset = "60",
     .min = 1,
     .max = 86400,
     .help = "How long a shutdown waits for a peer that does not answer."},
};

const char *rondel__getenv(const char *name)
{
    const char *value = getenv(name);

    return value && *value ? value : NULL;
}

/* Digits and, for sizes, K, M or G with an optional "B" or "iB". */
static bool parse_number(const char *text, bool with_unit, uint64_t *value)
{
    static const char units[] = "KMG";
    const char *unit = NULL;
    unsigned shift = 0;
    char *end;

    if (!isdigit((unsigned char)*text))
        return false;
    errno = 0;
    *value = strtoull(text, &end, 10);
    if (with_unit && *end)
        unit = strchr(units, toupper((unsigned char)*end));
    if (unit) {
        shift = 10 * (unsigned)(unit - units + 1);
        end += strcasecmp(end + 1, "iB") == 0 ? 2 : 1;
    }
    if (with_unit && strcasecmp(end, "B") == 0)
        end++;
    if (errno != 0 || *end || *value > UINT64_MAX >> shift)
        return false;
    *value <<= shift;
    return true;
}

static bool parse_choice(const char *text, const char *const *choices,
                         uint64_t *value)
{
    for (*value = 0; choices[*value]; ++*value)
        if (strcasecmp(text, choices[*value]) == 0)
            return true;
    return false;
}

static bool parse_value(const setting *entry, const char *text, uint64_t *value)
{
    static const char *const switches[] = {"0",   "1",   "false", "true", "no",
                                           "yes", "off", "on",    NULL};
    bool known;

    if (entry->kind == CHOICE)
        return parse_choice(text, entry->choices, value);
    if (entry->kind == SWITCH) {
        known = parse_choice(text, switches, value);
        *value %= 2;
        return known;
    }
    *value = 0;
    if (entry->may_be_auto && strcasecmp(text, "auto") == 0)
        return true;
    return parse_number(text, entry->kind == BYTES, value) &&
           *value >= entry->min && *value <= entry->max;
}

/* Leaves the field alone on failure. */
static bool store(const setting *entry, const char *text,
                  rondel_settings *settings)
{
    char *field = (char *)settings + entry->offset;
    uint64_t value;

    if (entry->kind == TEXT) {
        if (strlen(text) >= RONDEL_SETTING_TEXT_BYTES)
            return false;
        memcpy(field, text, strlen(text) + 1);
        return true;
    }
    if (!parse_value(entry, text, &value))
        return false;
    memcpy(field, &value, sizeof value);
    return true;
}

typedef struct short_text {
    char text[160];
} short_text;

static short_text format_value(const setting *entry, uint64_t value)
{
    static const char *const units[] = {"", "K", "M", "G"};
    short_text out = {"auto"};
    size_t unit = 0;

    if (entry->may_be_auto && value == 0)
        return out;
    while (entry->kind == BYTES && value && value % 1024 == 0 && unit < 3) {
        value /= 1024;
        unit++;
    }
    snprintf(out.text, sizeof out.text, "%" PRIu64 "%s", value, units[unit]);
    return out;
}

static short_text format_accepted(const setting *entry)
{
    short_text out = {"0 or 1"};
    size_t length = 0;

    if (entry->kind == TEXT)
        snprintf(out.text, sizeof out.text, "text under %d bytes",
                 RONDEL_SETTING_TEXT_BYTES);
    if (entry->kind == BYTES || entry->kind == NUMBER)
        snprintf(out.text, sizeof out.text, "%s%s from %.20s to %.20s",
                 entry->may_be_auto ? "auto or " : "",
                 entry->kind == BYTES ? "a size" : "a whole number",
                 format_value(entry, entry->min).text,
                 format_value(entry, entry->max).text);
    for (size_t i = 0; entry->kind == CHOICE && entry->choices[i]; i++) {
        const char *separator = entry->choices[i + 1] ? ", " : " or ";

        length +=
            (size_t)snprintf(out.text + length, sizeof out.text - length,
                             "%s%s", i ? separator : "", entry->choices[i]);
    }
    return out;
}

static bool is_setting(const char *name, size_t length)
{
    for (size_t i = 0; i < RONDEL_COUNT_OF(table); i++)
        if (strlen(table[i].env) == length &&
            memcmp(table[i].env, name, length) == 0)
            return true;
    return false;
}

static rondel_status check_given(const char *const *given)
{
    for (; given && *given; given++) {
        size_t length = strcspn(*given, "=");

        if (!(*given)[length] || !is_setting(*given, length))
            return rondel__fail(
                RONDEL_ERR_SETTING,
                "the settings have \"%.*s\", but each must be a "
                "setting's name, \"=\" and its value",
                (int)rondel__min(length, 200), *given);
    }
    return RONDEL_OK;
}

/* As in the environment, an empty value means the default. */
static const char *find_value(const char *name, const char *const *given)
{
    const char *value = rondel__getenv(name);
    size_t length = strlen(name);

    for (; given && *given; given++)
        if (strncmp(*given, name, length) == 0 && (*given)[length] == '=')
            value = *given + length + 1;
    return value && *value ? value : NULL;
}

rondel_status rondel__settings_read(rondel_settings *settings,
                                    const char *const *given)
{
    rondel_status status = check_given(given);

    memset(settings, 0, sizeof *settings);
    for (size_t i = 0; i < RONDEL_COUNT_OF(table); i++) {
        const setting *entry = &table[i];
        const char *text = find_value(entry->env, given);

        store(entry, entry->preset, settings);
        if (text && !store(entry, text, settings) && status == RONDEL_OK)
            status = rondel__fail(RONDEL_ERR_SETTING,
                                  "%s is \"%.200s\", but must be %s",
                                  entry->env, entry->is_hidden ? "..." : text,
                                  format_accepted(entry).text);
    }
    return status;
}

rondel_status rondel__settings_compare(const rondel_settings *mine,
                                       const rondel_settings *rank0)
{
    for (size_t i = 0; i < RONDEL_COUNT_OF(table); i++) {
        const setting *entry = &table[i];
        uint64_t here;
        uint64_t there;

        if (!entry->same_on_all_ranks)
            continue;
        memcpy(&here, (const char *)mine + entry->offset, sizeof here);
        memcpy(&there, (const char *)rank0 + entry->offset, sizeof there);
        if (here != there)
            return rondel__fail(
                RONDEL_ERR_SETTING,
                "%s is %s here and %s on rank 0, but must be the same on all "
                "ranks (Open MPI forwards it with: mpirun -x %s)",
                entry->env, format_value(entry, here).text,
                format_value(entry, there).text, entry->env);
    }
    return RONDEL_OK;
}

#ifndef __GLIBC__
extern char **environ;
#endif

void rondel__settings_warn_unknown(const rondel_log *log)
{
    static const char prefix[] = "RONDEL_";

    for (char **variable = environ; variable && *variable; variable++) {
        size_t length = strcspn(*variable, "=");

        if (strncmp(*variable, prefix, sizeof prefix - 1) == 0 &&
            !is_setting(*variable, length))
            rondel__log(log, RONDEL_LOG_WARNING,
                        "%.*s is not a Rondel setting, and is ignored",
                        (int)length, *variable);
    }
}

void rondel__settings_document(FILE *out)
{
    fputs("| Variable | Default | Accepts | Same on all ranks | Meaning |\n"
          "|---|---|---|---|---|\n",
          out);
    for (size_t i = 0; i < RONDEL_COUNT_OF(table); i++) {
        const setting *entry = &table[i];

        fprintf(out, "| `%s` | %s | %s | %s | %s |\n", entry->env,
                *entry->preset ? entry->preset : "unset",
                format_accepted(entry).text,
                entry->same_on_all_ranks ? "yes" : "no", entry->help);
    }
}
