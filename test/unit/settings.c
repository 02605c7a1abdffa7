/* Reading the environment. */
#include "core/util/settings.h"
#include "core/util/util.h"
#include "test/support/suite.h"

#include <stdlib.h>
#include <string.h>

static rondel_status read_with(const char *name, const char *value,
                               rondel_settings *settings)
{
    rondel_status status;

    setenv(name, value, 1);
    status = rondel__settings_read(settings, NULL);
    unsetenv(name);
    return status;
}

static void sizes_take_units(void)
{
    static const struct {
        const char *text;
        uint64_t bytes;
    } cases[] = {{"0", 0},        {"010", 10},   {"123B", 123},
                 {"4k", 4096},    {"4KB", 4096}, {"2MiB", 2 << 20},
                 {"1G", 1 << 30}, {"", 64 << 20}};
    rondel_settings settings;

    for (size_t i = 0; i < RONDEL_COUNT_OF(cases); i++) {
        CHECK_OK(read_with("RONDEL_FUSION_BYTES", cases[i].text, &settings));
        CHECK(settings.fusion_bytes == cases[i].bytes, "misread \"%s\"",
              cases[i].text);
    }
}

static void switches_and_choices_take_words(void)
{
    rondel_settings settings;

    CHECK_OK(read_with("RONDEL_SHM", "Off", &settings));
    CHECK(settings.shm == 0, "off is on");
    CHECK_OK(read_with("RONDEL_PORTABLE", "true", &settings));
    CHECK(settings.portable == 1 && settings.shm == 1, "true is off");
    CHECK_OK(read_with("RONDEL_SIMD", "AVX512", &settings));
    CHECK(settings.simd == RONDEL_SIMD_AVX512, "misread a choice");
    CHECK_OK(read_with("RONDEL_CHUNK_BYTES", "auto", &settings));
    CHECK(settings.chunk_bytes == 0, "misread auto");
}

static void a_bad_value_is_named_with_what_is_accepted(void)
{
    static const char *const cases[][3] = {
        {"RONDEL_FUSION_BYTES", "lots", "a size from 0 to 1G"},
        {"RONDEL_FUSION_BYTES", "-1", "a size"},
        {"RONDEL_FUSION_BYTES", "1.5M", "a size"},
        {"RONDEL_FUSION_BYTES", "64 M", "a size"},
        {"RONDEL_FUSION_BYTES", "64Mx", "a size"},
        {"RONDEL_FUSION_BYTES", "2G", "a size"},
        {"RONDEL_FUSION_BYTES", "auto", "a size"},
        {"RONDEL_FUSION_BYTES", "17179869184G", "a size"},
        {"RONDEL_FUSION_BYTES", "99999999999999999999", "a size"},
        {"RONDEL_CHUNK_BYTES", "0", "auto or a size from 1K to 1M"},
        {"RONDEL_REGISTRY_SLOTS", "0", "a whole number from 1 to 1048576"},
        {"RONDEL_LINGER_US", "1K", "a whole number"},
        {"RONDEL_SHM", "2", "0 or 1"},
        {"RONDEL_LOG", "loud", "error, warning or info"}};
    char long_text[RONDEL_SETTING_TEXT_BYTES + 1] = {0};
    rondel_settings settings;

    for (size_t i = 0; i < RONDEL_COUNT_OF(cases); i++) {
        CHECK_STATUS(read_with(cases[i][0], cases[i][1], &settings),
                     RONDEL_ERR_SETTING);
        for (int part = 0; part < 3; part++)
            CHECK_CONTAINS(rondel_last_error(), cases[i][part]);
    }
    memset(long_text, 'x', RONDEL_SETTING_TEXT_BYTES);
    CHECK_STATUS(read_with("RONDEL_SECRET", long_text, &settings),
                 RONDEL_ERR_SETTING);
    CHECK(!strstr(rondel_last_error(), "xx"), "the message shows the secret");
    CHECK_STATUS(read_with("RONDEL_TIMELINE", long_text, &settings),
                 RONDEL_ERR_SETTING);
}

static void only_shared_settings_must_match(void)
{
    rondel_settings mine;
    rondel_settings rank0;

    CHECK_OK(read_with("RONDEL_LOG", "info", &rank0));
    CHECK_OK(read_with("RONDEL_SIMD", "generic", &mine));
    CHECK_OK(rondel__settings_compare(&mine, &rank0));
    CHECK_OK(read_with("RONDEL_CHUNK_BYTES", "8192", &mine));
    CHECK_STATUS(rondel__settings_compare(&mine, &rank0), RONDEL_ERR_SETTING);
    CHECK_CONTAINS(rondel_last_error(),
                   "RONDEL_CHUNK_BYTES is 8K here and auto on rank 0");
}

static void the_manual_has_the_table(void)
{
    static char manual[16384];
    char *table = NULL;
    size_t bytes;
    FILE *file = fopen(SOURCE_DIR "/docs/settings.md", "r");
    FILE *out = open_memstream(&table, &bytes);

    REQUIRE(file && out);
    REQUIRE(fread(manual, 1, sizeof manual - 1, file) > 0);
    fclose(file);
    rondel__settings_document(out);
    fclose(out);
    if (!CHECK(strstr(manual, table), "docs/settings.md needs this table:"))
        fputs(table, stderr);
    free(table);
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(sizes_take_units),
        TEST(switches_and_choices_take_words),
        TEST(a_bad_value_is_named_with_what_is_accepted),
        TEST(only_shared_settings_must_match),
        TEST(the_manual_has_the_table),
        {0}};

    return suite_run("settings", tests, argc, argv, false);
}
