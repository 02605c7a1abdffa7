/* JSON values, and the tracks of overlapping spans. */
#include "core/util/json.h"
#include "core/util/util.h"
#include "test/support/random.h"
#include "test/support/suite.h"
#include "timeline/tracks.h"

#include <inttypes.h>
#include <stdio.h>

#define BAD "\\ufffd"

static void check_text(const char *text, const char *expected)
{
    char out[256];
    char *end = rondel__json_text(out, text);

    *end = '\0';
    CHECK(strcmp(out, expected) == 0, "got %s, not %s", out, expected);
    CU_ASSERT((size_t)(end - out) <= RONDEL_JSON_TEXT_BYTES(strlen(text)));
}

static void quotes_and_control_bytes_are_escaped(void)
{
    check_text("", "");
    check_text("conv1/kernel:0 %s", "conv1/kernel:0 %s");
    check_text("a\"},{\\", "a\\u0022},{\\u005c");
    check_text("\n\t\x01\x1f \x7f", "\\u000a\\u0009\\u0001\\u001f \x7f");
}

static void utf8_passes_unchanged(void)
{
    /* The first and the last character of each range. */
    static const char edges[] = "\xc2\x80\xdf\xbf\xe0\xa0\x80\xed\x9f\xbf"
                                "\xee\x80\x80\xef\xbf\xbf"
                                "\xf0\x90\x80\x80\xf4\x8f\xbf\xbf";

    check_text(edges, edges);
}

static void invalid_utf8_is_replaced(void)
{
    check_text("\x80z\xbf\xff", BAD "z" BAD BAD);
    check_text("\xc0\xa2", BAD BAD); /* an overlong quote */
    check_text("\xe0\x9f\xbf", BAD BAD BAD);
    check_text("\xf0\x8f\xbf\xbf", BAD BAD BAD BAD);
    check_text("\xed\xa0\x80", BAD BAD BAD);         /* a surrogate */
    check_text("\xf4\x90\x80\x80", BAD BAD BAD BAD); /* past U+10FFFF */
    check_text("\xf8\x90\x80\x80", BAD BAD BAD BAD);
    check_text("\xe2\x82\"",
               BAD BAD "\\u0022");   /* must not swallow the quote */
    check_text("\xf0\x9f", BAD BAD); /* nor the terminator */
}

static void check_number(uint64_t value)
{
    char expected[32];
    char out[32];

    snprintf(expected, sizeof expected, "%" PRIu64, value);
    *rondel__json_number(out, value) = '\0';
    CHECK(strcmp(out, expected) == 0, "got %s, not %s", out, expected);

    snprintf(expected, sizeof expected, "%" PRIu64 ".%03" PRIu64, value / 1000,
             value % 1000);
    *rondel__json_time(out, value) = '\0';
    CHECK(strcmp(out, expected) == 0, "got %s, not %s", out, expected);
}

static void numbers_match_printf(void)
{
    uint64_t power = 1;
    uint64_t seed = 1;

    for (int digits = 1; digits <= 20; digits++, power *= 10) {
        check_number(power - 1);
        check_number(power);
    }
    check_number(UINT64_MAX);
    for (int i = 0; i < 1000; i++)
        check_number(random_next(&seed) >> (i % 64));
}

static void each_span_takes_the_first_free_track(void)
{
    enum { SPANS = 5000 };
    static uint64_t last_end[SPANS];
    rondel_tracks tracks = {0};
    uint64_t seed = 2;
    size_t used = 0;

    for (uint64_t end = 1000; end < 1000 + SPANS; end++) {
        uint64_t begin = end - random_below(&seed, end % 1000 + 1);
        size_t expected = 0;
        size_t track;

        while (expected < used && last_end[expected] >= begin)
            expected++;
        REQUIRE(rondel__tracks_take(&tracks, begin, end, &track));
        CHECK(track == expected, "track %zu, not %zu", track, expected);
        last_end[expected] = end;
        used = rondel__max(used, expected + 1);
    }
    CU_ASSERT(used > 100);
    CU_ASSERT(tracks.capacity < 2 * used);
    rondel__tracks_destroy(&tracks);
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {TEST(quotes_and_control_bytes_are_escaped),
                                TEST(utf8_passes_unchanged),
                                TEST(invalid_utf8_is_replaced),
                                TEST(numbers_match_printf),
                                TEST(each_span_takes_the_first_free_track),
                                {0}};

    return suite_run("format", tests, argc, argv, false);
}
