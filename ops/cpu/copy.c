#include "ops/cpu/copy.h"

#include <string.h>

#ifdef __x86_64__

#include <emmintrin.h>

enum { LINE_BYTES = 64, LEAST_BYTES = 4096 /* that are worth the fence */ };

void *rondel__copy_uncached(void *to, const void *from, size_t bytes)
{
    size_t at = bytes < LEAST_BYTES ? bytes : -(uintptr_t)to % LINE_BYTES;
    const char *source = from;
    char *target = to;

    memcpy(target, source, at);
    if (at == bytes)
        return to;
    for (; at + LINE_BYTES <= bytes; at += LINE_BYTES) {
        __m128i *line = (void *)(target + at);
        __m128i words[LINE_BYTES / sizeof(__m128i)];

        memcpy(words, source + at, sizeof words);
#pragma GCC unroll 4
        for (size_t i = 0; i < RONDEL_COUNT_OF(words); i++)
            _mm_stream_si128(line + i, words[i]);
    }
    memcpy(target + at, source + at, bytes - at);
    _mm_sfence(); /* a release does not order these stores */
    return to;
}

#else

void *rondel__copy_uncached(void *to, const void *from, size_t bytes)
{
    return memcpy(to, from, bytes);
}

#endif
