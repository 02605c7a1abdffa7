/*
 * The arithmetic of docs/numerics.md on one vector, whose lanes hold the
 * working type. Dtypes, ops and `whole` are always constants.
 */
#ifndef RONDEL_OPS_CPU_LANES_H
#define RONDEL_OPS_CPU_LANES_H

#include "core/rondel.h"
#include "ops/cpu/vector.h"

#include <stdbool.h>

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
    switch (dtype) {
    case RONDEL_INT8:
    case RONDEL_UINT8:
        return 1;
    case RONDEL_FLOAT32:
    case RONDEL_INT32:
    case RONDEL_UINT32:
        return 4;
    case RONDEL_FLOAT64:
    case RONDEL_INT64:
    case RONDEL_UINT64:
        return 8;
    default:
        return 2;
    }
}

INLINE size_t lanes_of(rondel_dtype dtype)
{
    return VECTOR_BYTES / (is_half(dtype) ? sizeof(float) : bytes_of(dtype));
}

/* ---- Arithmetic --------------------------------------------------------- */

/* A number, rounded to the working type, in every lane. Subtracting zero is
 * how vectors broadcast, and it keeps the sign of -0. */
INLINE vector splat(rondel_dtype dtype, double x)
{
    return dtype == RONDEL_FLOAT64 ? (vector)(x - (vf64){0})
                                   : (vector)((float)x - (vf32){0});
}

#define AS(type, a, operator, b) ((vector)((type)(a) operator(type)(b)))

#define AS_FLOATS(dtype, a, operator, b)                                       \
    ((dtype) == RONDEL_FLOAT64 ? AS(vf64, a, operator, b)                      \
                               : AS(vf32, a, operator, b))

/* On integers of either sign, whose low bits agree. Unsigned lanes may wrap. */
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
#define LOOSE(type) type __attribute__((aligned(1), may_alias))
typedef LOOSE(uint16_t) loose16;
typedef LOOSE(uint32_t) loose32;
typedef LOOSE(uint64_t) loose64;
typedef LOOSE(halves) loose_halves;
typedef LOOSE(vector) loose_vector;

INLINE vector load(rondel_dtype dtype, const void *base, size_t index,
                   bool whole)
{
    const void *at = (const char *)base + index * bytes_of(dtype);

    if (is_half(dtype) && whole)
        return widen(dtype, *(const loose_halves *)at);
    if (is_half(dtype))
        return widen(dtype, (halves){*(const loose16 *)at});
    if (whole)
        return *(const loose_vector *)at;
    switch (bytes_of(dtype)) {
    case 1:
        return (vector)(vu8){*(const uint8_t *)at};
    case 2:
        return (vector)(vu16){*(const loose16 *)at};
    case 4:
        return (vu32){*(const loose32 *)at};
    default:
        return (vector)(vu64){*(const loose64 *)at};
    }
}

INLINE void store_halves(void *at, halves x, bool whole)
{
    if (whole)
        *(loose_halves *)at = x;
    else
        *(loose16 *)at = x[0];
}

INLINE void store_bits(void *at, size_t bytes, vector x, bool whole)
{
    if (whole)
        *(loose_vector *)at = x;
    else if (bytes == 1)
        *(uint8_t *)at = ((vu8)x)[0];
    else if (bytes == 2)
        *(loose16 *)at = ((vu16)x)[0];
    else if (bytes == 4)
        *(loose32 *)at = x[0];
    else
        *(loose64 *)at = ((vu64)x)[0];
}

/* Round to the dtype, and write to `base` and, unless it is NULL, `copy`. */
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
