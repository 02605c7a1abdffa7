#include "core/util/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MOST_RUNS = 8 };

void rondel__append(rondel_text *out, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    vsnprintf(out->bytes + out->length, sizeof out->bytes - out->length, format,
              args);
    va_end(args);
    out->length += strlen(out->bytes + out->length);
}

void rondel__append_ranks(rondel_text *out, rondel_next_rank *next_rank,
                          const void *set, int count)
{
    int next = next_rank(set, -1);
    int listed = 0;

    rondel__append(out, count == 1 ? "rank " : "ranks ");
    for (int runs = 0; next >= 0 && runs < MOST_RUNS; runs++) {
        int first = next;
        int last = first;

        while ((next = next_rank(set, last)) == last + 1)
            last = next;
        rondel__append(out, "%s%d", runs ? ", " : "", first);
        if (last > first)
            rondel__append(out, "-%d", last);
        listed += last - first + 1;
    }
    if (listed < count)
        rondel__append(out, " and %d more", count - listed);
}
