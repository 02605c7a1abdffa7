/* The loops of Adasum. They work in double, and counts are multiples of
 * RONDEL_ADASUM_LANES. Only loops.h includes this. */
#ifndef RONDEL_OPS_CPU_ADASUM_H
#define RONDEL_OPS_CPU_ADASUM_H

#include "ops/cpu/isa.h"
#include "ops/cpu/vector.h"

#include <string.h>

enum {
    DOUBLES = VECTOR_BYTES / sizeof(double),
    DOT_VECTORS = RONDEL_ADASUM_LANES / DOUBLES
};

/* As many elements as a vector has floats. */
typedef struct doubles {
    vf64 low, high;
} doubles;

typedef double wide_doubles __attribute__((vector_size(2 * VECTOR_BYTES)));

typedef union split_doubles {
    wide_doubles all;
    doubles parts;
} split_doubles;

INLINE doubles load_doubles(rondel_dtype dtype, const void *base, size_t index)
{
    vector x = load(dtype, base, index, true);

    if (dtype == RONDEL_FLOAT64)
        return (doubles){(vf64)x,
                         (vf64)load(dtype, base, index + DOUBLES, true)};
    return (split_doubles){__builtin_convertvector((vf32)x, wide_doubles)}
        .parts;
}

/* A 16-bit type is rounded by way of float32. */
INLINE void store_doubles(rondel_dtype dtype, void *base, size_t index,
                          doubles x)
{
    split_doubles both = {.parts = x};

    if (dtype == RONDEL_FLOAT64) {
        store(dtype, base, NULL, index, (vector)x.low, true);
        store(dtype, base, NULL, index + DOUBLES, (vector)x.high, true);
    } else {
        store(dtype, base, NULL, index,
              (vector) __builtin_convertvector(both.all, vf32), true);
    }
}

typedef struct dot_vectors {
    vf64 ab[DOT_VECTORS], aa[DOT_VECTORS], bb[DOT_VECTORS];
} dot_vectors;

INLINE void add_products(dot_vectors *sums, size_t at, vf64 a, vf64 b)
{
    sums->ab[at] += a * b;
    sums->aa[at] += a * a;
    sums->bb[at] += b * b;
}

INLINE void add_lanes(double *lanes, size_t at, vf64 sums)
{
    vf64 total;

    memcpy(&total, lanes + at * DOUBLES, sizeof total);
    total += sums;
    memcpy(lanes + at * DOUBLES, &total, sizeof total);
}

INLINE void dot_block(rondel_dtype dtype, rondel_adasum_dots *dots,
                      const void *a, const void *b, size_t index, size_t end)
{
    dot_vectors sums = {0};

    for (; index < end; index += RONDEL_ADASUM_LANES) {
#pragma GCC unroll 4
        for (size_t i = 0; i < DOT_VECTORS; i += 2) {
            doubles x = load_doubles(dtype, a, index + i * DOUBLES);
            doubles y = load_doubles(dtype, b, index + i * DOUBLES);

            add_products(&sums, i, x.low, y.low);
            add_products(&sums, i + 1, x.high, y.high);
        }
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < DOT_VECTORS; i++) {
        add_lanes(dots->ab, i, sums.ab[i]);
        add_lanes(dots->aa, i, sums.aa[i]);
        add_lanes(dots->bb, i, sums.bb[i]);
    }
}

INLINE void adasum_dot(rondel_dtype dtype, rondel_adasum_dots *dots,
                       const void *a, const void *b, size_t count)
{
    for (size_t i = 0; i < count; i += RONDEL_ADASUM_BLOCK) {
        size_t end = i + RONDEL_ADASUM_BLOCK;

        dot_block(dtype, dots, a, b, i, end < count ? end : count);
    }
}

INLINE void adasum_combine(rondel_dtype dtype, rondel_adasum_factors factors,
                           void *a, const void *b, size_t count)
{
    for (size_t i = 0; i < count; i += 2 * (size_t)DOUBLES) {
        doubles x = load_doubles(dtype, a, i), y = load_doubles(dtype, b, i);

        store_doubles(dtype, a, i,
                      (doubles){x.low * factors.a + y.low * factors.b,
                                x.high * factors.a + y.high * factors.b});
    }
}

#define DEFINE_ADASUM(T)                                                       \
    static TARGET void adasum_dot_##T(rondel_adasum_dots *dots, const void *a, \
                                      const void *b, size_t count)             \
    {                                                                          \
        adasum_dot(RONDEL_##T, dots, a, b, count);                             \
    }                                                                          \
    static TARGET void adasum_combine_##T(                                     \
        rondel_adasum_factors factors, void *a, const void *b, size_t count)   \
    {                                                                          \
        adasum_combine(RONDEL_##T, factors, a, b, count);                      \
    }

#endif
