/* The kernels for x86-64 with AVX2 and F16C. */
#include "ops/cpu/isa.h"

#if defined(__x86_64__)

#define VECTOR_BYTES 32
#define TARGET __attribute__((target("avx2,f16c")))

#include "ops/cpu/loops.h"

#include <immintrin.h>

INLINE vu32 widen_bits(halves x)
{
    return (vu32)_mm256_cvtepu16_epi32((__m128i)x);
}

INLINE halves narrow_bits(vu32 x)
{
    return (halves)_mm_packus_epi32(_mm256_castsi256_si128((__m256i)x),
                                    _mm256_extracti128_si256((__m256i)x, 1));
}

INLINE vf32 widen_float16(halves x)
{
    return _mm256_cvtph_ps((__m128i)x);
}

INLINE halves narrow_float16(vf32 x)
{
    return (halves)_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT);
}

INLINE vi32 load_codes(const int8_t *codes)
{
    return (vi32)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)codes));
}

/* Packing works within each half of a vector, so the end restores the order. */
INLINE void store_codes(int8_t *codes, const vi32 lanes[BLOCK_VECTORS])
{
    __m256i low = _mm256_packus_epi32((__m256i)(lanes[0] & 0xff),
                                      (__m256i)(lanes[1] & 0xff));
    __m256i high = _mm256_packus_epi32((__m256i)(lanes[2] & 0xff),
                                       (__m256i)(lanes[3] & 0xff));

    *(unaligned_vector *)codes = (vector)_mm256_permutevar8x32_epi32(
        _mm256_packus_epi16(low, high),
        _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

INLINE vi32 larger(vi32 a, vi32 b)
{
    return (vi32)_mm256_max_epi32((__m256i)a, (__m256i)b);
}

INLINE int32_t largest_lane(vi32 x)
{
    __m128i half = _mm_max_epi32(_mm256_castsi256_si128((__m256i)x),
                                 _mm256_extracti128_si256((__m256i)x, 1));

    half = _mm_max_epi32(half, _mm_unpackhi_epi64(half, half));
    return _mm_cvtsi128_si32(_mm_max_epi32(half, _mm_srli_epi64(half, 32)));
}

const rondel_isa rondel__isa_avx2 = ISA_TABLE("avx2");

#endif
