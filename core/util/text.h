/* Messages for people, built piece by piece. */
#ifndef RONDEL_CORE_UTIL_TEXT_H
#define RONDEL_CORE_UTIL_TEXT_H

#include "core/util/status.h"

/* The text is cut short rather than overflow. A zeroed one is empty. */
typedef struct rondel_text {
    char bytes[RONDEL_MESSAGE_BYTES];
    size_t length;
} rondel_text;

void rondel__append(rondel_text *out, const char *format, ...)
    RONDEL_PRINTF(2, 3);

/* The lowest rank of a set above `after`, or -1. */
typedef int rondel_next_rank(const void *set, int after);

/* Append a set of `count` ranks, as in "ranks 0, 2-3 and 5 more". */
void rondel__append_ranks(rondel_text *out, rondel_next_rank *next_rank,
                          const void *set, int count);

#endif
