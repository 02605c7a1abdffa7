/*
 * Vector types, and the arithmetic of docs/numerics.md on one vector. Dtypes,
 * ops and `whole` are always constants.
 *
 * The including file defines VECTOR_BYTES and TARGET, the attribute that
 * enables an instruction set for one function. Unlike a compiler flag, it
 * cannot leak into code that runs on any processor.
 */
#ifndef RONDEL_OPS_CPU_VECTOR_H
#define RONDEL_OPS_CPU_VECTOR_H

#include "core/rondel.h"

#include <stdbool.h>

/* Inlining is what turns dtypes and ops into constants. Without optimisation it
 * would only copy every case into every kernel. */
#ifdef __OPTIMIZE__
#define INLINE static inline __attribute__((always_inline)) TARGET
#else
#define INLINE static inline TARGET
#endif

#define VECTOR_OF(type) type __attribute__((vector_size(VECTOR_BYTES)))

/* A cast between two of these keeps the bits. */
typedef VECTOR_OF(int8_t) vi8;
typedef VECTOR_OF(int16_t) vi16;
typedef VECTOR_OF(int32_t) vi32;
typedef VECTOR_OF(int64_t) vi64;
typedef VECTOR_OF(uint8_t) vu8;
typedef VECTOR_OF(uint16_t) vu16;
typedef VECTOR_OF(uint32_t) vu32;
typedef VECTOR_OF(uint64_t) vu64;
typedef VECTOR_OF(float) vf32;
typedef VECTOR_OF(double) vf64;

/* The lanes of a `vector` hold the working type, whichever that is. */
typedef vu32 vector;

/* This holds as many 16-bit values as a vector has floats. */
typedef uint16_t halves __attribute__((vector_size(VECTOR_BYTES / 2)));

/* Each lane of the mask is all ones, which picks `yes`, or all zeros. */
INLINE vector blend(vector mask, vector yes, vector no)
{
    return (mask & yes) | (~mask & no);
}

/* Compilers do these conversions poorly, so each set defines its own. */
INLINE vu32 widen_bits(halves x);
INLINE halves narrow_bits(vu32 x); /* Each lane is below 2^16. */
INLINE vf32 widen_float16(halves x);
INLINE halves narrow_float16(vf32 x); /* Each NaN is canonical. */

INLINE bool is_float(rondel_dtype dtype)
{
    return dtype < RONDEL_INT8;
}

INLINE bool is_half(rondel_dtype dtype)
{
    return dtype == RONDEL_FLOAT16 || dtype == RONDEL_BFLOAT16;
}

INLINE size_t bytes_of(rondel_dtype dtype)
{
    if (is_float(dtype))
        return is_half(dtype) ? 2 : dtype == RONDEL_FLOAT32 ? 4 : 8;
    /* Each sign's integers come in the order of 1, 2, 4 and 8 bytes. */
    return (size_t)1 << (dtype - RONDEL_INT8) % 4;
}

INLINE size_t lanes_of(rondel_dtype dtype)
{
    return VECTOR_BYTES / (is_half(dtype) ? sizeof(float) : bytes_of(dtype));
}

/* ---- Arithmetic --------------------------------------------------------- */

/* Puts a number, rounded to the working type, in every lane. Subtracting zero
 * is how vectors broadcast, and it keeps the sign of -0. */
INLINE vector splat(rondel_dtype dtype, double x)
{
    return dtype == RONDEL_FLOAT64 ? (vector)(x - (vf64){0})
                                   : (vector)((float)x - (vf32){0});
}

#define AS(type, a, operator, b) ((vector)((type)(a) operator(type)(b)))

#define AS_FLOATS(dtype, a, operator, b)                                       \
    ((dtype) == RONDEL_FLOAT64 ? AS(vf64, a, operator, b)                      \
                               : AS(vf32, a, operator, b))

/* Integers use unsigned lanes, which may wrap and give the same low bits. */
#define AS_NUMBERS(dtype, a, operator, b)                                      \
    (is_float(dtype)        ? AS_FLOATS(dtype, a, operator, b)                 \
     : bytes_of(dtype) == 1 ? AS(vu8, a, operator, b)                          \
     : bytes_of(dtype) == 2 ? AS(vu16, a, operator, b)                         \
     : bytes_of(dtype) == 4 ? AS(vu32, a, operator, b)                         \
                            : AS(vu64, a, operator, b))

INLINE vector add(rondel_dtype dtype, vector a, vector b)
{
    return AS_NUMBERS(dtype, a, +, b);
}

INLINE vector multiply(rondel_dtype dtype, vector a, vector b)
{
    return AS_NUMBERS(dtype, a, *, b);
}

INLINE vector divide(rondel_dtype dtype, vector a, vector b)
{
    return AS_FLOATS(dtype, a, /, b);
}

INLINE vector less(rondel_dtype dtype, vector a, vector b)
{
    switch (dtype) {
    case RONDEL_INT8:
        return AS(vi8, a, <, b);
    case RONDEL_INT16:
        return AS(vi16, a, <, b);
    case RONDEL_INT32:
        return AS(vi32, a, <, b);
    case RONDEL_INT64:
        return AS(vi64, a, <, b);
    default:
        return AS_NUMBERS(dtype, a, <, b);
    }
}

/* Where neither is less, floats are equal, zeros or NaN. Merging their bits
 * then prefers -0 and keeps a NaN. */
INLINE vector minimum(rondel_dtype dtype, vector a, vector b)
{
    if (!is_float(dtype))
        return blend(less(dtype, a, b), a, b);
    return (a & ~less(dtype, b, a)) | (b & ~less(dtype, a, b));
}

INLINE vector maximum(rondel_dtype dtype, vector a, vector b)
{
    vector sign = splat(dtype, -0.0);

    if (!is_float(dtype))
        return blend(less(dtype, a, b), b, a);
    return minimum(dtype, a ^ sign, b ^ sign) ^ sign;
}

INLINE vector apply(rondel_dtype dtype, rondel_op op, vector a, vector b)
{
    switch (op) {
    case RONDEL_MIN:
        return minimum(dtype, a, b);
    case RONDEL_MAX:
        return maximum(dtype, a, b);
    case RONDEL_PRODUCT:
        return multiply(dtype, a, b);
    default:
        return add(dtype, a, b);
    }
}

INLINE vector canonical(rondel_dtype dtype, vector x)
{
    vector nan = dtype == RONDEL_FLOAT64
                     ? (vector)((vu64){0} + UINT64_C(0x7ff8000000000000))
                     : (vu32){0} + 0x7fc00000;

    return is_float(dtype) ? blend(AS_FLOATS(dtype, x, !=, x), nan, x) : x;
}

/* ---- Memory ------------------------------------------------------------- */

/*
 * An access covers a whole vector, or else lane 0 alone. Tails go one element
 * at a time through the same arithmetic, so they cannot give other bits, and
 * they touch no byte beyond the end.
 */

INLINE vector widen(rondel_dtype dtype, halves x)
{
    return dtype == RONDEL_FLOAT16 ? (vector)widen_float16(x)
                                   : widen_bits(x) << 16;
}

/* For bfloat16, adding just under half a unit, and one more if the kept part is
 * odd, rounds to nearest even. A canonical NaN has no bits to carry. */
INLINE halves narrow(rondel_dtype dtype, vector x)
{
    if (dtype == RONDEL_FLOAT16)
        return narrow_float16((vf32)x);
    return narrow_bits((x + 0x7fff + ((x >> 16) & 1)) >> 16);
}

/* These types may sit at any address, and alias anything. */
#define UNALIGNED(type) type __attribute__((aligned(1), may_alias))
typedef UNALIGNED(uint16_t) unaligned16;
typedef UNALIGNED(uint32_t) unaligned32;
typedef UNALIGNED(uint64_t) unaligned64;
typedef UNALIGNED(halves) unaligned_halves;
typedef UNALIGNED(vector) unaligned_vector;

INLINE vector load(rondel_dtype dtype, const void *base, size_t index,
                   bool whole)
{
    const void *at = (const char *)base + index * bytes_of(dtype);

    if (is_half(dtype) && whole)
        return widen(dtype, *(const unaligned_halves *)at);
    if (is_half(dtype))
        return widen(dtype, (halves){*(const unaligned16 *)at});
    if (whole)
        return *(const unaligned_vector *)at;
    switch (bytes_of(dtype)) {
    case 1:
        return (vector)(vu8){*(const uint8_t *)at};
    case 2:
        return (vector)(vu16){*(const unaligned16 *)at};
    case 4:
        return (vu32){*(const unaligned32 *)at};
    default:
        return (vector)(vu64){*(const unaligned64 *)at};
    }
}

INLINE void store_halves(void *at, halves x, bool whole)
{
    if (whole)
        *(unaligned_halves *)at = x;
    else
        *(unaligned16 *)at = x[0];
}

INLINE void store_bits(void *at, size_t bytes, vector x, bool whole)
{
    if (whole)
        *(unaligned_vector *)at = x;
    else if (bytes == 1)
        *(uint8_t *)at = ((vu8)x)[0];
    else if (bytes == 2)
        *(unaligned16 *)at = ((vu16)x)[0];
    else if (bytes == 4)
        *(unaligned32 *)at = x[0];
    else
        *(unaligned64 *)at = ((vu64)x)[0];
}

/* Rounds to the dtype, and writes to `base` and, unless it is NULL, `copy`. */
INLINE void store(rondel_dtype dtype, char *base, char *copy, size_t index,
                  vector x, bool whole)
{
    size_t offset = index * bytes_of(dtype);

    x = canonical(dtype, x);
    if (is_half(dtype)) {
        halves rounded = narrow(dtype, x);

        store_halves(base + offset, rounded, whole);
        if (copy)
            store_halves(copy + offset, rounded, whole);
    } else {
        store_bits(base + offset, bytes_of(dtype), x, whole);
        if (copy)
            store_bits(copy + offset, bytes_of(dtype), x, whole);
    }
}

#endif
