/*
 * JSON values, without printf: that is slow, and follows the locale.
 *
 * Each function writes at `out`, where the caller has made room, and returns
 * the end of what it wrote. None adds a terminator.
 */
#ifndef RONDEL_CORE_UTIL_JSON_H
#define RONDEL_CORE_UTIL_JSON_H

#include <stdint.h>
#include <string.h>

/* The most that a text of this many bytes becomes. */
#define RONDEL_JSON_TEXT_BYTES(bytes) (6 * (size_t)(bytes))

/* Copy the text unchanged, as for punctuation and keys. */
static inline char *rondel__json_raw(char *out, const char *text)
{
    size_t bytes = strlen(text);

    /* NOLINTNEXTLINE(bugprone-not-null-terminated-result) */
    return (char *)memcpy(out, text, bytes) + bytes;
}

/* The inside of a string. Each byte that is not UTF-8 becomes U+FFFD. */
char *rondel__json_text(char *out, const char *text);

char *rondel__json_number(char *out, uint64_t value);

/* A time in microseconds, with three decimals. */
char *rondel__json_time(char *out, uint64_t ns);

#endif
