/* A reference for the rondel_norm of docs/numerics.md. */
#ifndef RONDEL_TEST_NORM_H
#define RONDEL_TEST_NORM_H

#include "test/support/reference.h"
#include "test/support/suite.h"

#include <math.h>
#include <string.h>

static inline float norm_element(const void *data, rondel_dtype dtype,
                                 size_t index)
{
    uint32_t bits = (uint32_t)reference_bits(data, dtype, index);
    float x;

    memcpy(&x, &bits, sizeof x);
    return dtype == RONDEL_FLOAT32
               ? x
               : (float)reference_decode16(dtype, (uint16_t)bits);
}

/* Adds a tensor's squares to the first column. */
static inline void norm_add(rondel_norm *norm, const void *data,
                            rondel_dtype dtype, size_t count)
{
    size_t lanes = 16 / rondel_dtype_bytes(dtype);

    for (size_t first = 0; first < count; first += lanes) {
        float sum = 0;
        double rest;

        for (size_t i = first; i < first + lanes && i < count; i++)
            sum += norm_element(data, dtype, i) * norm_element(data, dtype, i);
        rest = isnan(sum) ? 0x1.8p128 : isinf(sum) ? 0x1p128 : sum;
        for (int digit = RONDEL_NORM_DIGITS - 1; rest > 0; digit--) {
            double whole = floor(ldexp(rest, 150 - 32 * digit));

            norm->digits[digit][0] += (int64_t)whole;
            rest -= ldexp(whole, 32 * digit - 150);
        }
    }
}

/* Two norms are the same if each digit has the same sum over the columns. */
static inline void norm_check(const rondel_norm *found,
                              const rondel_norm *expected)
{
    for (int digit = 0; digit < RONDEL_NORM_DIGITS; digit++) {
        long long error = 0;

        for (int column = 0; column < RONDEL_NORM_COLUMNS; column++)
            error +=
                found->digits[digit][column] - expected->digits[digit][column];
        CHECK(error == 0, "digit %d of the norm is off by %lld", digit, error);
    }
}

#endif
