/*
 * Stores to an output that is too large to stay in any cache. They spare the
 * reading of the lines that they overwrite.
 */
#ifndef RONDEL_OPS_CPU_COPY_H
#define RONDEL_OPS_CPU_COPY_H

#include "core/util/util.h"

#include <stdbool.h>
#include <string.h>

#ifdef __x86_64__
#include <emmintrin.h>
#define RONDEL_HAS_UNCACHED_STORES true
#else
#define RONDEL_HAS_UNCACHED_STORES false
#endif

/* The least such output, and the least run in it that is worth a fence. */
#define RONDEL_UNCACHED_BYTES (16 * RONDEL_MIB)
#define RONDEL_UNCACHED_RUN_BYTES (4 * RONDEL_KIB)

/* What the processor fetches or stores as one. */
#define RONDEL_BURST_BYTES 64

/* `to` is aligned to a burst. A run of these ends with rondel__copy_fence(). */
static inline void rondel__copy_burst(void *to, const void *from)
{
#ifdef __x86_64__
#pragma GCC unroll 4
    for (size_t i = 0; i < RONDEL_BURST_BYTES / sizeof(__m128i); i++)
        _mm_stream_si128((__m128i *)to + i,
                         _mm_loadu_si128((const __m128i *)from + i));
#else
    memcpy(to, from, RONDEL_BURST_BYTES);
#endif
}

/* A release does not order those stores. */
static inline void rondel__copy_fence(void)
{
#ifdef __x86_64__
    _mm_sfence();
#endif
}

/* As memcpy(), which cannot know to do this, as it sees the output a chunk at a
 * time. */
void *rondel__copy_uncached(void *to, const void *from, size_t bytes);

#endif
