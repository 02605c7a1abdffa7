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

const rondel_isa rondel__isa_avx2 = ISA_TABLE("avx2");

#endif
