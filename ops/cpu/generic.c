/* The kernels for any processor. They convert float16 by integer arithmetic. */
#define VECTOR_BYTES 16
#define TARGET

#include "ops/cpu/loops.h"

enum {
    DROPPED_BITS = 23 - 10,          /* of the fraction */
    REBIAS = (127 - 15) << 23,       /* between the two exponents */
    LEAST_NORMAL = (127 - 14) << 23, /* of float16, as a float32's bits */
    TOO_LARGE = (127 + 16) << 23,
    INFINITE = 0xff << 23
};

INLINE vector below(vu32 magnitude, int32_t limit)
{
    return (vector)((vi32)magnitude < limit);
}

INLINE vu32 widen_bits(halves x)
{
    return __builtin_convertvector(x, vu32);
}

INLINE halves narrow_bits(vu32 x)
{
    return __builtin_convertvector(x, halves);
}

INLINE vf32 widen_float16(halves x)
{
    vu32 bits = widen_bits(x), magnitude = bits & 0x7fff;
    vu32 normal = (magnitude << DROPPED_BITS) + REBIAS;
    vf32 denormal = __builtin_convertvector((vi32)magnitude, vf32) * 0x1p-24F;
    vu32 wide = blend(below(normal, LEAST_NORMAL), (vu32)denormal, normal);

    wide |= ~below(normal, TOO_LARGE) & INFINITE;
    return (vf32)(wide | (bits & 0x8000) << 16);
}

INLINE halves narrow_float16(vf32 x)
{
    vu32 magnitude = (vu32)x & 0x7fffffff;
    vu32 odd = (magnitude >> DROPPED_BITS) & 1;
    vu32 normal = (magnitude - REBIAS + 0xfff + odd) >> DROPPED_BITS;
    /* Floats from 0.5 to 1 are spaced as float16's denormals are, so this sum
     * does the rounding. */
    vu32 denormal = (vu32)((vf32)magnitude + 0.5F) & 0xffff;
    vu32 special = 0x7c00 | (~below(magnitude, INFINITE + 1) & 0x200);
    vu32 bits = blend(below(magnitude, LEAST_NORMAL), denormal, normal);

    bits = blend(below(magnitude, TOO_LARGE), bits, special);
    return narrow_bits(bits | ((vu32)x >> 16 & 0x8000));
}

INLINE vi32 load_codes(const int8_t *codes)
{
    return (vi32){codes[0], codes[1], codes[2], codes[3]};
}

INLINE void store_codes(int8_t *codes, const vi32 lanes[BLOCK_VECTORS])
{
    for (size_t i = 0; i < RONDEL_INT8_BLOCK; i++)
        codes[i] = (int8_t)lanes[i / LANES][i % LANES];
}

INLINE vi32 larger(vi32 a, vi32 b)
{
    return (vi32)blend((vector)(a > b), (vector)a, (vector)b);
}

INLINE int32_t largest_lane(vi32 x)
{
    x = larger(x, (vi32){x[2], x[3]});
    return x[0] > x[1] ? x[0] : x[1];
}

const rondel_isa rondel__isa_generic = ISA_TABLE("generic");
