/* Non-temporal stores, for an output that is too large to stay in any cache.
 * They avoid reading the cache lines that they overwrite. */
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

/* The smallest such output, and the smallest run that is worth a fence. */
#define RONDEL_UNCACHED_BYTES (16 * RONDEL_MIB)
#define RONDEL_UNCACHED_RUN_BYTES (4 * RONDEL_KIB)

/* A burst is the unit in which the processor reads and writes memory. */
#define RONDEL_BURST_BYTES 64

/* `to` must be aligned to a burst. Call rondel__copy_fence() after the last. */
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

/* This is needed because a release store does not order non-temporal stores. */
static inline void rondel__copy_fence(void)
{
#ifdef __x86_64__
    _mm_sfence();
#endif
}

/* Copies with non-temporal stores. memcpy() would not choose them, because it
 * sees only one chunk of the output at a time. */
void *rondel__copy_uncached(void *to, const void *from, size_t bytes);

#endif
