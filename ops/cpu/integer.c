/* Averages and scales integers. That needs a division, wide sums or doubles,
 * and no gradient takes this path, so it is scalar code on every processor. */
#include "ops/cpu/isa.h"

#include <string.h>

__extension__ typedef __int128 int128;

typedef union element {
    int8_t i8;
    int16_t i16;
    int32_t i32;
    int64_t i64;
    int128 i128;
} element;

typedef struct range {
    int128 lowest, highest;
    double floor, ceiling; /* Products beyond these saturate. */
} range;

static range range_of(rondel_dtype dtype)
{
    uint64_t half = UINT64_C(1) << (8 * rondel_dtype_bytes(dtype) - 1);
    double limit = (double)half;

    if (dtype >= RONDEL_UINT8)
        return (range){0, 2 * (int128)half - 1, 0, 2 * limit};
    return (range){-(int128)half, half - 1, -limit, limit};
}

/* Returns the value in the range that has the same low bits. */
static inline int128 wrap(const range *type, uint64_t bits)
{
    uint64_t lowest = (uint64_t)type->lowest;
    uint64_t mask = (uint64_t)type->highest - lowest;

    return type->lowest + ((bits - lowest) & mask);
}

static inline int128 load(const void *source, size_t bytes, size_t index)
{
    const char *at = (const char *)source + index * bytes;
    element e;

    switch (bytes) {
    case 1:
        return memcpy(&e, at, 1), e.i8;
    case 2:
        return memcpy(&e, at, 2), e.i16;
    case 4:
        return memcpy(&e, at, 4), e.i32;
    case 8:
        return memcpy(&e, at, 8), e.i64;
    default:
        return memcpy(&e, at, 16), e.i128;
    }
}

static inline void store(void *target, size_t bytes, size_t index, int128 x)
{
    char *at = (char *)target + index * bytes;

    if (bytes == 1)
        memcpy(at, &(int8_t){(int8_t)x}, 1);
    else if (bytes == 2)
        memcpy(at, &(int16_t){(int16_t)x}, 2);
    else if (bytes == 4)
        memcpy(at, &(int32_t){(int32_t)x}, 4);
    else if (bytes == 8)
        memcpy(at, &(int64_t){(int64_t)x}, 8);
    else
        memcpy(at, &x, 16);
}

/* Conversions go through 64 bits, which processors do in hardware. */
static inline int128 scale(const range *type, int128 x, double factor)
{
    bool is_signed = type->lowest < 0;
    double product;

    if (factor == 1)
        return x;
    product = factor * (is_signed ? (double)(int64_t)x : (double)(uint64_t)x);
    if (product <= type->floor)
        return type->lowest;
    if (product >= type->ceiling)
        return type->highest;
    return is_signed ? (int128)(int64_t)product : (int128)(uint64_t)product;
}

static inline int128 apply(const range *type, rondel_op op, int128 a, int128 b)
{
    switch (op) {
    case RONDEL_AVERAGE:
        return a + b;
    case RONDEL_MIN:
        return a < b ? a : b;
    case RONDEL_MAX:
        return a > b ? a : b;
    case RONDEL_PRODUCT:
        return wrap(type, (uint64_t)a * (uint64_t)b);
    default:
        return wrap(type, (uint64_t)a + (uint64_t)b);
    }
}

static inline int128 divide(int128 x, int divisor)
{
    if (divisor == 1)
        return x;
    return x == (int64_t)x ? (int64_t)x / divisor : x / divisor;
}

void rondel__fold_integers(const rondel_fold_params *params, void *result,
                           void *copy, const void *const *sources, size_t count)
{
    const rondel_fold_params r = *params; /* Stores cannot alias a copy. */
    const range type = range_of(r.dtype);
    /* Wide partial elements are signed, whatever the dtype. */
    bool wide = r.source_bytes > rondel_dtype_bytes(r.dtype);

    for (size_t i = 0; i < count; i++) {
        int128 total = 0;

        for (int s = 0; s < r.source_count; s++) {
            int128 x = load(sources[s], r.source_bytes, i);

            if (!wide)
                x = scale(&type, wrap(&type, (uint64_t)x), r.scale);
            total = s == 0 ? x : apply(&type, r.op, total, x);
        }
        total = scale(&type, divide(total, r.divisor), r.postscale);
        store(result, r.result_bytes, i, total);
        if (copy)
            store(copy, r.result_bytes, i, total);
    }
}
