/* The settings under any environment. An input is lines, each of a byte that
 * chooses a variable and then its value. */
#include "core/util/settings.h"
#include "core/host/interfaces.h"
#include "core/node/topology.h"
#include "core/util/util.h"
#include "test/fuzz/target.h"

#include <stdlib.h>

enum { MOST_VARIABLES = 64, NAME_BYTES = 64, MOST_LINES = 8 };

/* Made once, and kept. */
static struct {
    char names[MOST_VARIABLES][NAME_BYTES];
    size_t count;
    rondel_settings defaults;
    rondel_topology topology;
    struct ifaddrs *interfaces;
} host;

static struct {
    bool accepted, refused, differed, selected, bound;
} reached;

/* The manual's table has them all, so a new one is tried automatically. */
static void list_variables(void)
{
    char *table = NULL;
    size_t bytes;
    FILE *out = open_memstream(&table, &bytes);

    REQUIRE(out);
    rondel__settings_document(out);
    fclose(out);
    for (const char *at = table; (at = strstr(at + 1, "\n| `"));) {
        REQUIRE(host.count < MOST_VARIABLES);
        REQUIRE(sscanf(at, "\n| `%63[^`]", host.names[host.count++]) == 1);
    }
    free(table);
}

static void prepare(void)
{
    if (host.count > 0)
        return;
    list_variables();
    for (size_t i = 0; i < host.count; i++)
        unsetenv(host.names[i]);
    REQUIRE(!rondel__settings_read(&host.defaults, NULL));
    REQUIRE(!rondel__topology_open(&host.topology));
    REQUIRE(getifaddrs(&host.interfaces) == 0);
}

void fuzz_example(uint64_t *random, rondel_buffer *out)
{
    static const char *const values[] = {
        "0",           "1",          "4096",
        "64M",         "2KiB",       "1GB",
        "auto",        "inherit",    "Off",
        "info",        "avx512",     "0,0-0",
        "lo",          "lo,eth0",    "127.0.0.0/8",
        "::1/128,lo",  "trace.json", "18446744073709551615",
        "17179869184G"};

    for (uint64_t n = 1 + random_below(random, 3); n > 0; n--) {
        const char *value = values[random_below(random, COUNT_OF(values))];
        size_t copies = random_below(random, 32) ? 1 : 1024 / strlen(value);
        char variable = (char)(MOST_VARIABLES + random_below(random, 64));

        fuzz_put(out, &variable, 1);
        while (copies-- > 0)
            fuzz_put(out, value, strlen(value));
        fuzz_put(out, "\n", 1);
    }
}

static void check_refusal(rondel_status status, const char *name)
{
    REQUIRE(status == RONDEL_OK || (status == RONDEL_ERR_SETTING &&
                                    strstr(rondel_last_error(), name)));
}

/* Refused or not, what is read must be usable. */
static void check_values(const rondel_settings *read)
{
    REQUIRE(read->fusion_bytes <= 1024 * RONDEL_MIB);
    REQUIRE(read->chunk_bytes == 0 || read->chunk_bytes >= RONDEL_KIB);
    REQUIRE(read->chunk_bytes <= RONDEL_MIB);
    REQUIRE(read->registry_slots >= 1 && read->registry_slots <= 1 << 20);
    REQUIRE(read->shm <= 1 && read->portable <= 1);
    REQUIRE(read->simd <= RONDEL_SIMD_NEON);
    REQUIRE(read->log_level <= RONDEL_LOG_INFO);
    REQUIRE(memchr(read->timeline, '\0', sizeof read->timeline));
}

/* Two of the texts have parsers of their own. */
static void check_texts(const rondel_settings *read)
{
    static const rondel_placement alone = {.local_size = 1};
    hwloc_bitmap_t cpus = hwloc_bitmap_alloc();
    rondel_names selected;
    rondel_status status;

    REQUIRE(cpus);
    status = rondel__topology_thread_cpus(&host.topology, &alone,
                                          read->affinity, cpus);
    check_refusal(status, "RONDEL_AFFINITY");
    reached.bound |= status == RONDEL_OK && *read->affinity == '0';
    hwloc_bitmap_free(cpus);
    if (!*read->interface)
        return;
    status =
        rondel__interfaces_select(host.interfaces, read->interface, &selected);
    check_refusal(status, "RONDEL_INTERFACE");
    reached.selected |= status == RONDEL_OK;
}

static void read_settings(void)
{
    rondel_settings read;
    rondel_status status = rondel__settings_read(&read, NULL);

    check_refusal(status, ", but must be ");
    *(status == RONDEL_OK ? &reached.accepted : &reached.refused) = true;
    check_values(&read);
    REQUIRE(rondel__settings_compare(&read, &read) == RONDEL_OK);
    status = rondel__settings_compare(&read, &host.defaults);
    check_refusal(status, "on rank 0");
    reached.differed |= status != RONDEL_OK;
    check_texts(&read);
}

/* Not setenv(), which keeps every value that it has ever been given. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *entries[MOST_LINES];
    size_t count = 0;

    prepare();
    for (size_t at = 0; at < size && count < MOST_LINES;) {
        const char *name = host.names[data[at++] % host.count];
        const uint8_t *end = memchr(data + at, '\n', size - at);
        size_t bytes = end ? (size_t)(end - data) - at : size - at;

        REQUIRE(asprintf(&entries[count], "%s=%.*s", name, (int)bytes,
                         bytes ? (const char *)data + at : "") > 0);
        REQUIRE(putenv(entries[count++]) == 0);
        at += bytes + 1;
    }
    read_settings();
    for (size_t i = 0; i < host.count; i++)
        unsetenv(host.names[i]);
    while (count > 0)
        free(entries[--count]);
    return 0;
}

bool fuzz_reached_all(void)
{
    return reached.accepted && reached.refused && reached.differed &&
           reached.selected && reached.bound;
}
