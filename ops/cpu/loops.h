/*
 * The loops of the kernels. Each instruction set's file includes this, and
 * fills its table with ISA_TABLE().
 *
 * Every step reads all its sources before it writes, so a destination may be
 * one of them.
 */
#ifndef RONDEL_OPS_CPU_LOOPS_H
#define RONDEL_OPS_CPU_LOOPS_H

#include "ops/cpu/adasum.h"
#include "ops/cpu/copy.h"
#include "ops/cpu/int8.h"
#include "ops/cpu/isa.h"
#include "ops/cpu/vector.h"

/* A local copy of a fold's arguments. It stays in registers, so the stores,
 * which may alias anything, do not force it to be read again. */
typedef struct fold_args {
    vector first_scale, scale, by, postscale;
    bool divides; /* Multiplying by a reciprocal would not be exact. */
    int source_count;
    const void *const *sources;
    void *result, *copy;
} fold_args;

INLINE vector scaled(rondel_dtype dtype, vector x, vector scale)
{
    return is_float(dtype) ? multiply(dtype, x, scale) : x;
}

INLINE void finish(rondel_dtype dtype, rondel_op op, const fold_args *p,
                   size_t index, vector x, bool whole)
{
    if (is_float(dtype) && op == RONDEL_SUM)
        x = p->divides ? divide(dtype, x, p->by) : multiply(dtype, x, p->by);
    store(dtype, p->result, p->copy, index, scaled(dtype, x, p->postscale),
          whole);
}

INLINE vector accumulate(rondel_dtype dtype, rondel_op op, const fold_args *p,
                         vector total, int source, size_t index, bool whole)
{
    vector x = load(dtype, p->sources[source], index, whole);

    return apply(dtype, op, total, scaled(dtype, x, p->scale));
}

INLINE vector begin(rondel_dtype dtype, const fold_args *p, size_t index,
                    bool whole)
{
    return scaled(dtype, load(dtype, p->sources[0], index, whole),
                  p->first_scale);
}

INLINE void fold_one(rondel_dtype dtype, rondel_op op, const fold_args *p,
                     size_t index, bool whole)
{
    vector x = begin(dtype, p, index, whole);

    for (int source = 1; source < p->source_count; source++)
        x = accumulate(dtype, op, p, x, source, index, whole);
    finish(dtype, op, p, index, x, whole);
}

/* Two vectors at once halve the cost of walking the sources. */
INLINE void fold_two(rondel_dtype dtype, rondel_op op, const fold_args *p,
                     size_t index)
{
    size_t next = index + lanes_of(dtype);
    vector x = begin(dtype, p, index, true), y = begin(dtype, p, next, true);

    for (int source = 1; source < p->source_count; source++) {
        x = accumulate(dtype, op, p, x, source, index, true);
        y = accumulate(dtype, op, p, y, source, next, true);
    }
    finish(dtype, op, p, index, x, true);
    finish(dtype, op, p, next, y, true);
}

INLINE void fold(rondel_dtype dtype, rondel_op op,
                 const rondel_fold_params *params, void *result, void *copy,
                 const void *const *sources, size_t count)
{
    bool divides = params->reciprocal == 0;
    const fold_args p = {
        .first_scale = splat(dtype, params->first_scale),
        .scale = splat(dtype, params->scale),
        .by = splat(dtype, divides ? params->divisor : params->reciprocal),
        .postscale = splat(dtype, params->postscale),
        .divides = divides,
        .source_count = params->source_count,
        .sources = sources,
        .result = result,
        .copy = copy,
    };
    size_t lanes = lanes_of(dtype), i = 0;

    if (is_float(dtype) && op == RONDEL_SUM)
        for (; i + 2 * lanes <= count; i += 2 * lanes)
            fold_two(dtype, op, &p, i);
    for (; i + lanes <= count; i += lanes)
        fold_one(dtype, op, &p, i, true);
    for (; i < count; i++)
        fold_one(dtype, op, &p, i, false);
}

/* A local copy of the arguments for adding two sources. */
typedef struct pair_args {
    vector factor;
    const char *a, *b;
    char *result, *copy;
} pair_args;

/* The hardware prefetcher keeps too few cache lines in flight to hide a trip to
 * memory, or to another core's cache. */
enum { AHEAD_BYTES = 4096 };

INLINE void add_one(rondel_dtype dtype, const pair_args *p, size_t index,
                    bool whole)
{
    vector x = load(dtype, p->a, index, whole);
    vector y = load(dtype, p->b, index, whole);

    store(dtype, p->result, p->copy, index,
          multiply(dtype, add(dtype, x, y), p->factor), whole);
}

/* Adds from `index` to AHEAD_BYTES before the end, and returns where it
 * stopped. Each burst is also copied to `uncached`, unless that is NULL. */
INLINE size_t add_ahead(rondel_dtype dtype, const pair_args *p, char *uncached,
                        size_t index, size_t count)
{
    size_t size = bytes_of(dtype), burst = RONDEL_BURST_BYTES / size;

    for (; index + AHEAD_BYTES / size < count; index += burst) {
        __builtin_prefetch(p->a + index * size + AHEAD_BYTES);
        __builtin_prefetch(p->b + index * size + AHEAD_BYTES);
#pragma GCC unroll 4
        for (size_t i = 0; i < burst; i += lanes_of(dtype))
            add_one(dtype, p, index + i, true);
        if (uncached)
            rondel__copy_burst(uncached + index * size,
                               p->result + index * size);
    }
    return index;
}

INLINE void add_pair(rondel_dtype dtype, const rondel_fold_params *params,
                     void *result, void *copy, const void *const *sources,
                     size_t count, bool uncached)
{
    const pair_args both = {splat(dtype, params->reciprocal), sources[0],
                            sources[1], result, copy};
    size_t i = 0;

    if (uncached) {
        const pair_args one = {both.factor, both.a, both.b, copy, NULL};
        size_t head_bytes = -(uintptr_t)result % RONDEL_BURST_BYTES;

        for (; i < head_bytes / bytes_of(dtype); i++)
            add_one(dtype, &both, i, false);
        i = add_ahead(dtype, &one, result, i, count);
        rondel__copy_fence();
    } else {
        i = add_ahead(dtype, &both, NULL, 0, count);
    }
    for (; i + lanes_of(dtype) <= count; i += lanes_of(dtype))
        add_one(dtype, &both, i, true);
    for (; i < count; i++)
        add_one(dtype, &both, i, false);
}

INLINE void convert(rondel_dtype to_dtype, void *to, rondel_dtype from_dtype,
                    const void *from, size_t count, double scale)
{
    vector factor = splat(RONDEL_FLOAT32, scale);
    size_t lanes = lanes_of(RONDEL_FLOAT32), i = 0;

    for (; i + lanes <= count; i += lanes)
        store(to_dtype, to, NULL, i,
              scaled(to_dtype, load(from_dtype, from, i, true), factor), true);
    for (; i < count; i++)
        store(to_dtype, to, NULL, i,
              scaled(to_dtype, load(from_dtype, from, i, false), factor),
              false);
}

/* ---- Instances ---------------------------------------------------------- */

#define DEFINE_FOLD(T, OP)                                                     \
    static TARGET void fold_##T##_##OP(                                        \
        const rondel_fold_params *params, void *result, void *copy,            \
        const void *const *sources, size_t count)                              \
    {                                                                          \
        fold(RONDEL_##T, RONDEL_##OP, params, result, copy, sources, count);   \
    }

#define DEFINE_PAIR(T, NAME, UNCACHED)                                         \
    static TARGET void NAME##_##T(const rondel_fold_params *params,            \
                                  void *result, void *copy,                    \
                                  const void *const *sources, size_t count)    \
    {                                                                          \
        add_pair(RONDEL_##T, params, result, copy, sources, count, UNCACHED);  \
    }

#define DEFINE_FLOAT(T)                                                        \
    DEFINE_FOLD(T, SUM)                                                        \
    DEFINE_FOLD(T, PRODUCT)                                                    \
    DEFINE_FOLD(T, MIN)                                                        \
    DEFINE_FOLD(T, MAX)                                                        \
    DEFINE_ADASUM(T)                                                           \
    DEFINE_PAIR(T, add_pair, false)                                            \
    DEFINE_PAIR(T, add_pair_uncached, true)

/* Signed sums and products use the unsigned ones. */
#define DEFINE_INTEGERS(T)                                                     \
    DEFINE_FOLD(U##T, SUM)                                                     \
    DEFINE_FOLD(U##T, PRODUCT)                                                 \
    DEFINE_FOLD(U##T, MIN)                                                     \
    DEFINE_FOLD(U##T, MAX)                                                     \
    DEFINE_FOLD(T, MIN)                                                        \
    DEFINE_FOLD(T, MAX)

#define DEFINE_COMPRESSION(T)                                                  \
    static TARGET void compress_##T(void *to, const void *from, size_t count,  \
                                    double scale)                              \
    {                                                                          \
        convert(RONDEL_##T, to, RONDEL_FLOAT32, from, count, scale);           \
    }                                                                          \
    static TARGET void expand_##T(void *to, const void *from, size_t count,    \
                                  double scale)                                \
    {                                                                          \
        convert(RONDEL_FLOAT32, to, RONDEL_##T, from, count, scale);           \
    }

DEFINE_FLOAT(FLOAT32)
DEFINE_FLOAT(FLOAT64)
DEFINE_FLOAT(FLOAT16)
DEFINE_FLOAT(BFLOAT16)
DEFINE_INTEGERS(INT8)
DEFINE_INTEGERS(INT16)
DEFINE_INTEGERS(INT32)
DEFINE_INTEGERS(INT64)
DEFINE_COMPRESSION(FLOAT16)
DEFINE_COMPRESSION(BFLOAT16)

#define FLOAT_ENTRIES(T)                                                       \
    .fold[RONDEL_##T] = {[RONDEL_SUM] = fold_##T##_SUM,                        \
                         [RONDEL_AVERAGE] = fold_##T##_SUM,                    \
                         [RONDEL_MIN] = fold_##T##_MIN,                        \
                         [RONDEL_MAX] = fold_##T##_MAX,                        \
                         [RONDEL_PRODUCT] = fold_##T##_PRODUCT},               \
    .adasum_dot[RONDEL_##T] = adasum_dot_##T,                                  \
    .adasum_combine[RONDEL_##T] = adasum_combine_##T,                          \
    .add_pair[RONDEL_##T] = add_pair_##T,                                      \
    .add_pair_uncached[RONDEL_##T] = add_pair_uncached_##T

#define INTEGER_ENTRIES(T, UNSIGNED)                                           \
    .fold[RONDEL_##T] = {[RONDEL_SUM] = fold_##UNSIGNED##_SUM,                 \
                         [RONDEL_MIN] = fold_##T##_MIN,                        \
                         [RONDEL_MAX] = fold_##T##_MAX,                        \
                         [RONDEL_PRODUCT] = fold_##UNSIGNED##_PRODUCT}

#define COMPRESSION_ENTRIES(T)                                                 \
    .compress[RONDEL_COMPRESS_##T] = compress_##T,                             \
    .expand[RONDEL_COMPRESS_##T] = expand_##T

#define ISA_TABLE(text)                                                        \
    {                                                                          \
        .name = (text), FLOAT_ENTRIES(FLOAT32), FLOAT_ENTRIES(FLOAT64),        \
        FLOAT_ENTRIES(FLOAT16), FLOAT_ENTRIES(BFLOAT16),                       \
        INTEGER_ENTRIES(INT8, UINT8), INTEGER_ENTRIES(UINT8, UINT8),           \
        INTEGER_ENTRIES(INT16, UINT16), INTEGER_ENTRIES(UINT16, UINT16),       \
        INTEGER_ENTRIES(INT32, UINT32), INTEGER_ENTRIES(UINT32, UINT32),       \
        INTEGER_ENTRIES(INT64, UINT64), INTEGER_ENTRIES(UINT64, UINT64),       \
        COMPRESSION_ENTRIES(FLOAT16), COMPRESSION_ENTRIES(BFLOAT16),           \
        .quantize = quantize, .dequantize = dequantize                         \
    }

#endif
