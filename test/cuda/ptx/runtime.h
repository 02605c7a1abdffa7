/* The types and helpers that the output of translate.py uses. They follow
 * NVIDIA's description of PTX, and share no code with the engine. */
#ifndef RONDEL_TEST_PTX_RUNTIME_H
#define RONDEL_TEST_PTX_RUNTIME_H

#include "test/cuda/ptx/kernel.h"

#include <math.h>
#include <string.h>

typedef bool pred;
typedef uint8_t b8, u8;
typedef uint16_t b16, u16;
typedef uint32_t b32, u32;
typedef uint64_t b64, u64;
typedef unsigned __int128 u128;
typedef int8_t s8;
typedef int16_t s16;
typedef int32_t s32;
typedef int64_t s64;
typedef __int128 s128;

/* What a register holds before it is written. */
#define UNSET UINT64_C(0xdeadbeefdeadbeef)

/* ---- Memory ---- */

static inline void read_parameter(const ptx_thread *at, void *to, u64 offset,
                                  size_t bytes)
{
    memcpy(to, at->parameter(offset, bytes), bytes);
}

static inline void read_global(const ptx_thread *at, void *to, u64 address,
                               size_t bytes)
{
    memcpy(to, at->global(address, bytes, false), bytes);
}

static inline void write_global(const ptx_thread *at, u64 address,
                                const void *from, size_t bytes)
{
    memcpy(at->global(address, bytes, true), from, bytes);
}

/* ---- Floating point. A NaN result has all bits set but the sign. ---- */

typedef union single_bits {
    float value;
    u32 bits;
} single_bits;

typedef union double_bits {
    double value;
    u64 bits;
} double_bits;

static inline float as_f32(u64 bits)
{
    return (single_bits){.bits = (u32)bits}.value;
}

static inline u64 from_f32(float x)
{
    return isnan(x) ? INT32_MAX : (single_bits){.value = x}.bits;
}

static inline double as_f64(u64 bits)
{
    return (double_bits){.bits = bits}.value;
}

static inline u64 from_f64(double x)
{
    return isnan(x) ? INT64_MAX : (double_bits){.value = x}.bits;
}

static inline float as_f16(u64 bits)
{
    int exponent = (int)(bits >> 10 & 31), fraction = (int)(bits & 1023);
    float size = fraction ? NAN : INFINITY;

    if (exponent == 0)
        size = ldexpf((float)fraction, -24);
    else if (exponent < 31)
        size = ldexpf((float)(1024 + fraction), exponent - 25);
    return bits & 0x8000 ? -size : size;
}

/* A fraction that rounds up to 2048 carries into the exponent, as it should. */
static inline u64 from_f16(double x)
{
    u64 sign = signbit(x) ? 0x8000 : 0;
    double size = fabs(x);
    int exponent;

    if (isnan(x))
        return INT16_MAX;
    if (size >= 0x1p16)
        return sign | 0x7c00;
    exponent = size < 0x1p-14 ? -14 : ilogb(size);
    return sign | (((u64)(exponent + 14) << 10) +
                   (u64)rint(ldexp(size, 10 - exponent)));
}

/* A conversion to an integer saturates. No kernel may convert a NaN, for which
 * GPUs differ. */
#define TRUNCATE_TO(type, lowest, highest)                                     \
    static inline type truncate_to_##type(double x)                            \
    {                                                                          \
        if (isnan(x))                                                          \
            __builtin_trap();                                                  \
        if (x <= (double)(lowest))                                             \
            return lowest;                                                     \
        return x >= (double)(highest) ? (highest) : (type)x;                   \
    }

TRUNCATE_TO(s32, INT32_MIN, INT32_MAX)
TRUNCATE_TO(s64, INT64_MIN, INT64_MAX)
TRUNCATE_TO(u32, 0, UINT32_MAX)
TRUNCATE_TO(u64, 0, UINT64_MAX)

/* ---- Bits. The last four are named after their opcodes. ---- */

static inline u32 at_most_64(u32 count)
{
    return count < 64 ? count : 64;
}

static inline u32 clz(u32 a)
{
    return a ? (u32)__builtin_clz(a) : 32;
}

static inline u32 shf_l_wrap(u32 low, u32 high, u32 count)
{
    return (u32)(((u64)high << 32 | low) << count % 32 >> 32);
}

static inline u64 bfi(u64 field, u64 base, u8 position, u8 length)
{
    u64 mask =
        (u64)((((u128)1 << at_most_64(length)) - 1) << at_most_64(position));

    return (base & ~mask) | (field << position % 64 & mask);
}

/* Each digit of the selector picks a byte, or with its top bit, that byte's
 * sign. */
static inline u32 prmt(u32 low, u32 high, u32 selector)
{
    u32 result = 0;

    for (int i = 0; i < 4; i++, selector >>= 4) {
        u8 byte = (u8)(((u64)high << 32 | low) >> selector % 8 * 8);

        if (selector & 8)
            byte = byte & 0x80 ? 0xff : 0;
        result |= (u32)byte << 8 * i;
    }
    return result;
}

#endif
