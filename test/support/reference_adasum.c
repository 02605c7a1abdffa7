#include "test/support/reference_adasum.h"

#include "test/support/random.h"
#include "test/support/suite.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK = 4096, LANES = 16 };

static double working(rondel_dtype dtype, double x)
{
    return dtype == RONDEL_FLOAT64 ? x : (float)x;
}

static double rounded(rondel_dtype dtype, double x)
{
    x = working(dtype, x);
    if (dtype == RONDEL_FLOAT64 || dtype == RONDEL_FLOAT32)
        return x;
    return reference_decode16(dtype, reference_encode16(dtype, x));
}

static double get(const void *data, rondel_dtype dtype, size_t index)
{
    uint64_t bits = reference_bits(data, dtype, index);
    double wide;
    float single;

    memcpy(&wide, &bits, sizeof wide);
    memcpy(&single, &(uint32_t){(uint32_t)bits}, sizeof single);
    if (dtype == RONDEL_FLOAT64)
        return wide;
    return dtype == RONDEL_FLOAT32 ? single
                                   : reference_decode16(dtype, (uint16_t)bits);
}

static void put(void *data, rondel_dtype dtype, size_t index, double x)
{
    size_t bytes = rondel_dtype_bytes(dtype);
    char *at = (char *)data + index * bytes;

    x = isnan(x) ? NAN : x;
    if (dtype == RONDEL_FLOAT64)
        memcpy(at, &x, bytes);
    else if (dtype == RONDEL_FLOAT32)
        memcpy(at, &(float){(float)x}, bytes);
    else
        memcpy(at, &(uint16_t){reference_encode16(dtype, (float)x)}, bytes);
}

static double dot(const double *a, const double *b, size_t count)
{
    double total = 0;

    for (size_t lane = 0; lane < LANES; lane++) {
        double of_lane = 0;

        for (size_t start = 0; start < count; start += BLOCK) {
            double of_block = 0;

            for (size_t i = start + lane; i < count && i < start + BLOCK;
                 i += LANES)
                of_block += a[i] * b[i];
            of_lane += of_block;
        }
        total += of_lane;
    }
    return total;
}

static double factor(double product, double squares)
{
    return squares < 0x1p-511 ? 1 : 1 - product / squares / 2;
}

/* Replaces `a` by the two combined, and frees `b`. */
static double *combine(rondel_dtype dtype, double *a, double *b, size_t count)
{
    double product = dot(a, b, count);
    double of_a = factor(product, dot(a, a, count));
    double of_b = factor(product, dot(b, b, count));

    for (size_t i = 0; i < count; i++)
        a[i] = rounded(dtype, of_a * a[i] + of_b * b[i]);
    free(b);
    return a;
}

static rondel_dtype wire_of(const reference_call *call)
{
    if (call->dtype != RONDEL_FLOAT32 || !call->compression)
        return call->dtype;
    return call->compression == RONDEL_COMPRESS_FLOAT16 ? RONDEL_FLOAT16
                                                        : RONDEL_BFLOAT16;
}

void reference_adasum(const reference_call *call, int ranks,
                      const void *const *inputs, void *output, size_t count)
{
    rondel_dtype dtype = call->dtype, wire = wire_of(call);
    double *values[REFERENCE_MAX_RANKS];
    size_t size = (size_t)ranks, leaves = 1, pairs;

    REQUIRE(ranks > 0 && ranks <= REFERENCE_MAX_RANKS);
    for (size_t rank = 0; rank < size; rank++) {
        values[rank] = calloc(count + 1, sizeof(double));
        REQUIRE(values[rank] != NULL);
        for (size_t i = 0; i < count; i++)
            values[rank][i] = rounded(wire, get(inputs[rank], dtype, i) *
                                                working(dtype, call->prescale));
    }
    while (2 * leaves <= size)
        leaves *= 2;
    pairs = size - leaves;
    for (size_t i = 0; i < leaves; i++)
        values[i] = i < pairs
                        ? combine(wire, values[2 * i], values[2 * i + 1], count)
                        : values[i + pairs];
    for (; leaves > 1; leaves /= 2)
        for (size_t i = 0; i < leaves / 2; i++)
            values[i] = combine(wire, values[2 * i], values[2 * i + 1], count);
    for (size_t i = 0; i < count; i++)
        put(output, dtype, i, values[0][i] * working(dtype, call->postscale));
    free(values[0]);
}

static double between_0_and_1(uint64_t *state)
{
    return (double)(random_next(state) >> 11) * 0x1p-53;
}

void reference_fill_adasum(void *data, rondel_dtype dtype, size_t count,
                           uint64_t seed, int rank)
{
    static const double specials[] = {NAN, -INFINITY};
    uint64_t common = seed, own = seed * 64 + (uint64_t)rank + 1;
    uint64_t kind = rank == (int)(seed / 16 % 3) ? seed % 16 : 15;
    double scale = kind == 0 ? 0 : kind == 1 ? 1e-40 : 1 + rank;

    if (kind == 2)
        scale = 1e-90;
    for (size_t i = 0; i < count; i++)
        put(data, dtype, i,
            scale * (between_0_and_1(&common) - between_0_and_1(&own)));
    if (count > 0 && (kind == 3 || kind == 4))
        put(data, dtype, count - 1, specials[kind - 3]);
}
