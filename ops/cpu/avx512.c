/* The kernels for x86-64 with AVX-512. Its own bfloat16 conversion flushes
 * denormals, so it is not used. */
#include "ops/cpu/isa.h"

#if defined(__x86_64__)

#define VECTOR_BYTES 64
#define TARGET __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl")))

#include "ops/cpu/loops.h"

#include <immintrin.h>

INLINE vu32 widen_bits(halves x)
{
    return (vu32)_mm512_cvtepu16_epi32((__m256i)x);
}

INLINE halves narrow_bits(vu32 x)
{
    return (halves)_mm512_cvtepi32_epi16((__m512i)x);
}

INLINE vf32 widen_float16(halves x)
{
    return _mm512_cvtph_ps((__m256i)x);
}

INLINE halves narrow_float16(vf32 x)
{
    return (halves)_mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT);
}

INLINE vi32 load_codes(const int8_t *codes)
{
    return (vi32)_mm512_cvtepi8_epi32(_mm_loadu_si128((const void *)codes));
}

INLINE void store_codes(int8_t *codes, const vi32 lanes[BLOCK_VECTORS])
{
    for (size_t i = 0; i < BLOCK_VECTORS; i++)
        _mm_storeu_si128((void *)(codes + i * LANES),
                         _mm512_cvtepi32_epi8((__m512i)lanes[i]));
}

INLINE vi32 larger(vi32 a, vi32 b)
{
    return (vi32)_mm512_max_epi32((__m512i)a, (__m512i)b);
}

INLINE int32_t largest_lane(vi32 x)
{
    return _mm512_reduce_max_epi32((__m512i)x);
}

const rondel_isa rondel__isa_avx512 = ISA_TABLE("avx512");

#endif
