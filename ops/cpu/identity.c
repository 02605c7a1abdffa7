/* Makes the identity that a rank contributes once it has joined. It is scaled
 * like any contribution, so it is chosen to be the identity after scaling. */
#include "ops/cpu/kernel.h"

#include <math.h>
#include <string.h>

static const struct {
    uint64_t one, infinity;
} floats[] = {
    [RONDEL_FLOAT32] = {0x3f800000, 0x7f800000},
    [RONDEL_FLOAT64] = {0x3ff0000000000000, 0x7ff0000000000000},
    [RONDEL_FLOAT16] = {0x3c00, 0x7c00},
    [RONDEL_BFLOAT16] = {0x3f80, 0x7f80},
};

static uint64_t float_identity(const rondel_fold_params *params, uint64_t sign)
{
    double scale =
        params->dtype == RONDEL_FLOAT64 ? params->scale : (float)params->scale;
    uint64_t positive = signbit(scale) ? sign : 0;
    /* A scale of 0 leaves only zeros, and would turn infinity into NaN. */
    uint64_t extreme = scale == 0 ? 0 : floats[params->dtype].infinity;

    if (params->op == RONDEL_PRODUCT)
        return floats[params->dtype].one;
    if (params->op == RONDEL_MIN)
        return positive | extreme;
    return (positive ^ sign) | (params->op == RONDEL_MAX ? extreme : 0);
}

static uint64_t integer_identity(const rondel_fold_params *params,
                                 uint64_t sign)
{
    uint64_t least = params->dtype < RONDEL_UINT8 ? sign : 0;

    if (params->op != RONDEL_MIN && params->op != RONDEL_MAX)
        return params->op == RONDEL_PRODUCT;
    return (params->op == RONDEL_MIN) == (params->scale >= 0) ? ~least : least;
}

void rondel__kernel_identity(const rondel_kernel *kernel, void *wire,
                             size_t count)
{
    const rondel_fold_params *params = &kernel->params;
    unsigned bits = 8 * (unsigned)kernel->wire_bytes;
    uint64_t sign = UINT64_C(1) << (bits - 1);
    uint64_t word = params->dtype < RONDEL_INT8
                        ? float_identity(params, sign)
                        : integer_identity(params, sign);
    size_t bytes = count * kernel->wire_bytes;
    size_t at = 0;

    /* A word of copies of the element reads the same in either byte order. */
    for (word &= 2 * sign - 1; bits < 64; bits *= 2)
        word |= word << bits;
    for (; at + sizeof word <= bytes; at += sizeof word)
        memcpy((char *)wire + at, &word, sizeof word);
    memcpy((char *)wire + at, &word, bytes - at);
}
