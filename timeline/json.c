#include "timeline/json.h"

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

static char *escape(char *out, unsigned char byte)
{
    static const char hex[] = "0123456789abcdef";

    if (byte >= 0x80)
        return rondel__json_raw(out, "\\ufffd");
    if (byte >= 0x20) {
        *out++ = '\\';
        *out++ = (char)byte;
        return out;
    }
    out = rondel__json_raw(out, "\\u00");
    *out++ = hex[byte >> 4];
    *out++ = hex[byte & 0xf];
    return out;
}

char *rondel__json_text(char *out, const char *text)
{
    const unsigned char *in = (const unsigned char *)text;

    while (*in) {
        size_t bytes;

        if (*in >= 0x20 && *in < 0x80 && *in != '"' && *in != '\\') {
            *out++ = (char)*in++;
            continue;
        }
        bytes = sequence_bytes(in);
        if (bytes == 0)
            out = escape(out, *in++);
        for (; bytes > 0; bytes--)
            *out++ = (char)*in++;
    }
    return out;
}

/* The last `count` digits of the value. */
static char *put_digits(char *out, uint64_t value, size_t count)
{
    for (size_t i = count; i > 0; i--) {
        out[i - 1] = (char)('0' + value % 10);
        value /= 10;
    }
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
