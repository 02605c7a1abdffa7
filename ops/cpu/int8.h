/*
 * The loops that round float32 to 8 bits and back, as docs/numerics.md defines.
 * Only loops.h includes this.
 *
 * A scale is a power of two, so scaling is exact, and so is a rounding's error.
 */
#ifndef RONDEL_OPS_CPU_INT8_H
#define RONDEL_OPS_CPU_INT8_H

#include "ops/cpu/isa.h"
#include "ops/cpu/vector.h"

#include <string.h>

enum {
    LANES = VECTOR_BYTES / sizeof(float),
    BLOCK_VECTORS = RONDEL_INT8_BLOCK / LANES,
    BLOCK_BYTES = RONDEL_INT8_BLOCK * sizeof(float),
    MAGNITUDE_BITS = 0x7fffffff,
    INFINITY_BITS = 0x7f800000
};

/* A float of this size has a spacing of 1. Adding it rounds to an integer,
 * which the low bits of the sum then hold. */
#define ROUNDER 0x1.8p23F

#define EACH_VECTOR(i)                                                         \
    _Pragma("GCC unroll 8") for (size_t i = 0; (i) < BLOCK_VECTORS; (i)++)

/* Each instruction set defines these. The second keeps each lane's low byte. */
INLINE vi32 load_codes(const int8_t *codes);
INLINE void store_codes(int8_t *codes, const vi32 lanes[BLOCK_VECTORS]);
INLINE vi32 larger(vi32 a, vi32 b);
INLINE int32_t largest_lane(vi32 x);

INLINE vi32 lanes_with(int32_t x)
{
    return (vi32){0} + x;
}

INLINE vf32 power_of_two(int32_t biased_exponent)
{
    return (vf32)lanes_with(biased_exponent << 23);
}

INLINE vf32 load_floats(const char *block, size_t i)
{
    return (vf32)load(RONDEL_FLOAT32, block, i * LANES, true);
}

INLINE void store_floats(char *block, size_t i, vf32 x)
{
    store_bits(block + i * VECTOR_BYTES, sizeof(float), (vector)x, true);
}

/* ---- Rounding ---- */

/* The bits of magnitudes are ordered as their values are, with NaN on top. */
INLINE vi32 magnitude_of(vf32 x)
{
    return (vi32)x & MAGNITUDE_BITS;
}

INLINE int32_t largest_magnitude(const vf32 x[BLOCK_VECTORS])
{
    vi32 largest = {0};

    EACH_VECTOR(i) largest = larger(largest, magnitude_of(x[i]));
    return largest_lane(largest);
}

/* Takes a block that is within the codes' range, and leaves its errors. */
INLINE uint8_t round_block(vf32 x[BLOCK_VECTORS], int32_t largest,
                           vi32 codes[BLOCK_VECTORS])
{
    int32_t exponent = RONDEL_INT8_EXPONENT(largest);
    vf32 scale = power_of_two(exponent), inverse = power_of_two(254 - exponent);

    EACH_VECTOR(i)
    {
        vf32 rounded = x[i] * inverse + ROUNDER;

        codes[i] = (vi32)rounded;
        x[i] -= (rounded - ROUNDER) * scale;
    }
    return (uint8_t)exponent;
}

/* Values beyond the codes' range are cut to it. Those that are not finite count
 * as 0 and have codes of their own. */
INLINE uint8_t round_extreme_block(vf32 x[BLOCK_VECTORS],
                                   vi32 codes[BLOCK_VECTORS])
{
    vf32 within[BLOCK_VECTORS], errors[BLOCK_VECTORS];
    uint8_t exponent;

    EACH_VECTOR(i)
    {
        vi32 size = magnitude_of(x[i]);
        vi32 excess = larger(size - RONDEL_INT8_LIMIT_BITS, lanes_with(0));

        within[i] = (vf32)(((vi32)x[i] - excess) & (size < INFINITY_BITS));
        errors[i] = within[i];
    }
    exponent = round_block(errors, largest_magnitude(within), codes);
    EACH_VECTOR(i)
    {
        vi32 size = magnitude_of(x[i]), finite = size < INFINITY_BITS;
        vi32 negative = (vi32)x[i] < 0;
        vi32 infinite = (RONDEL_INT8_INFINITY ^ negative) - negative;
        vector special =
            blend((vector)(size > INFINITY_BITS),
                  (vector)lanes_with(RONDEL_INT8_NAN), (vector)infinite);

        codes[i] = (vi32)blend((vector)finite, (vector)codes[i], special);
        x[i] = (vf32)((vi32)(x[i] - (within[i] - errors[i])) & finite);
    }
    return exponent;
}

INLINE void quantize_block(rondel_int8_blocks to, const char *from,
                           char *residual, bool feeds_back)
{
    vf32 x[BLOCK_VECTORS];
    vi32 codes[BLOCK_VECTORS];
    int32_t largest;

    EACH_VECTOR(i) x[i] = load_floats(from, i);
    if (residual && feeds_back)
        EACH_VECTOR(i) x[i] += load_floats(residual, i);
    largest = largest_magnitude(x);
    *to.exponents = largest <= RONDEL_INT8_LIMIT_BITS
                        ? round_block(x, largest, codes)
                        : round_extreme_block(x, codes);
    store_codes(to.codes, codes);
    if (residual && !feeds_back)
        EACH_VECTOR(i) x[i] += load_floats(residual, i);
    if (residual)
        EACH_VECTOR(i) store_floats(residual, i, x[i]);
}

/* A tensor's last block is filled up with zeros. */
static TARGET void quantize(rondel_int8_blocks to, const void *floats,
                            void *residual, bool feeds_back, size_t count)
{
    size_t bytes = count * sizeof(float), at = 0;

    for (; at + BLOCK_BYTES <= bytes; at += BLOCK_BYTES) {
        quantize_block(to, (const char *)floats + at,
                       residual ? (char *)residual + at : NULL, feeds_back);
        to = rondel__int8_skip(to, 1);
    }
    if (at < bytes) {
        char last[BLOCK_BYTES] = {0}, errors[BLOCK_BYTES] = {0};

        memcpy(last, (const char *)floats + at, bytes - at);
        if (residual)
            memcpy(errors, (char *)residual + at, bytes - at);
        quantize_block(to, last, errors, feeds_back);
        if (residual)
            memcpy((char *)residual + at, errors, bytes - at);
    }
}

/* ---- Widening ---- */

/* Multiplying by infinity gives both infinities, and from 0 it gives NaN. */
INLINE vf32 decode(const int8_t *at, vf32 scale)
{
    vi32 codes = load_codes(at);
    vi32 special = larger(codes, -codes) >= RONDEL_INT8_INFINITY;

    return __builtin_convertvector(codes & (codes != RONDEL_INT8_NAN), vf32) *
           (vf32)larger((vi32)scale, special & INFINITY_BITS);
}

INLINE void dequantize_block(char *to, rondel_int8_blocks from,
                             const rondel_int8_sum *sum)
{
    vf32 x[BLOCK_VECTORS], scale = power_of_two(*from.exponents);

    EACH_VECTOR(i) x[i] = decode(from.codes + i * LANES, scale);
    for (int source = 1; source < sum->sources; source++) {
        from.codes += sum->stride;
        from.exponents += sum->stride;
        scale = power_of_two(*from.exponents);
        EACH_VECTOR(i) x[i] += decode(from.codes + i * LANES, scale);
    }
    if (sum->divisor & (sum->divisor - 1))
        EACH_VECTOR(i) x[i] /= (float)sum->divisor;
    else
        EACH_VECTOR(i) x[i] *= 1 / (float)sum->divisor;
    EACH_VECTOR(i)
    store(RONDEL_FLOAT32, to, NULL, i * LANES, (vector)(x[i] * sum->postscale),
          true);
}

static TARGET void dequantize(void *floats, rondel_int8_blocks from,
                              rondel_int8_sum sum, size_t count)
{
    size_t bytes = count * sizeof(float), at = 0;

    for (; at + BLOCK_BYTES <= bytes; at += BLOCK_BYTES) {
        dequantize_block((char *)floats + at, from, &sum);
        from = rondel__int8_skip(from, 1);
    }
    if (at < bytes) {
        char last[BLOCK_BYTES];

        dequantize_block(last, from, &sum);
        memcpy((char *)floats + at, last, bytes - at);
    }
}

#endif
