#include "core/util/json.h"

#include <stdbool.h>

/* The length of the well-formed multi-byte sequence at `text`, or 0. */
static size_t sequence_bytes(const unsigned char *text)
{
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    size_t bytes = 2 + (size_t)(text[0] >= 0xe0) + (size_t)(text[0] >= 0xf0);
    uint32_t code = text[0] & (0x7fU >> bytes);
    bool surrogate;

    if (text[0] < 0xc0 || text[0] >= 0xf8)
        return 0;
    for (size_t i = 1; i < bytes; i++) {
        if ((text[i] & 0xc0) != 0x80) /* true of the terminator too */
            return 0;
        code = code << 6 | (text[i] & 0x3fU);
    }
    surrogate = code >= 0xd800 && code <= 0xdfff;
    return code < least[bytes] || code > 0x10ffff || surrogate ? 0 : bytes;
}

/* Never the short forms: Perfetto 52 takes the quote after an escaped backslash
 * for an escaped quote, and refuses the whole file. */
static char *escape(char *out, unsigned char byte)
{
    static const char hex[] = "0123456789abcdef";

    if (byte >= 0x80)
        return rondel__json_raw(out, "\\ufffd");
    out = rondel__json_raw(out, "\\u00");
    *out++ = hex[byte >> 4];
    *out++ = hex[byte & 0xf];
    return out;
}

static bool is_plain(unsigned char byte)
{
    return byte >= 0x20 && byte < 0x80 && byte != '"' && byte != '\\';
}

char *rondel__json_text(char *out, const char *text)
{
    const unsigned char *in = (const unsigned char *)text;

    for (;;) {
        size_t bytes;

        while (is_plain(*in))
            *out++ = (char)*in++;
        if (*in == '\0')
            return out;
        bytes = sequence_bytes(in);
        if (bytes == 0)
            out = escape(out, *in++);
        for (; bytes > 0; bytes--)
            *out++ = (char)*in++;
    }
}

#define TEN(d) d "0" d "1" d "2" d "3" d "4" d "5" d "6" d "7" d "8" d "9"
static const char pairs[] = TEN("0") TEN("1") TEN("2") TEN("3") TEN("4")
    TEN("5") TEN("6") TEN("7") TEN("8") TEN("9");

/* A value of at most `count` digits, padded with zeroes. Two at a time, since
 * numbers are a good part of the writer's work. */
static char *put_digits(char *out, uint64_t value, size_t count)
{
    size_t left = count;

    for (; left >= 2; left -= 2, value /= 100)
        memcpy(out + left - 2, pairs + 2 * (value % 100), 2);
    if (left > 0)
        *out = (char)('0' + value);
    return out + count;
}

char *rondel__json_number(char *out, uint64_t value)
{
    size_t count = 1;

    for (uint64_t limit = 10; count < 20 && value >= limit; limit *= 10)
        count++;
    return put_digits(out, value, count);
}

char *rondel__json_time(char *out, uint64_t ns)
{
    out = rondel__json_number(out, ns / 1000);
    *out++ = '.';
    return put_digits(out, ns % 1000, 3);
}
