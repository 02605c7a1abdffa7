/* What a rank that has joined contributes. It is scaled like any contribution,
 * so it is chosen to be the identity after that. */
#include "ops/cpu/kernel.h"

#include <math.h>
#include <string.h>

static const struct {
    uint64_t one, infinity;
} reals[] = {
    [RONDEL_FLOAT32] = {0x3f800000, 0x7f800000},
    [RONDEL_FLOAT64] = {0x3ff0000000000000, 0x7ff0000000000000},
    [RONDEL_FLOAT16] = {0x3c00, 0x7c00},
    [RONDEL_BFLOAT16] = {0x3f80, 0x7f80},
};

static uint64_t real_identity(const rondel_recipe *recipe, uint64_t sign)
{
    double scale =
        recipe->dtype == RONDEL_FLOAT64 ? recipe->scale : (float)recipe->scale;
    uint64_t positive = signbit(scale) ? sign : 0;
    /* A scale of 0 leaves only zeros, and would turn infinity into NaN. */
    uint64_t utmost = scale == 0 ? 0 : reals[recipe->dtype].infinity;

    if (recipe->op == RONDEL_PRODUCT)
        return reals[recipe->dtype].one;
    if (recipe->op == RONDEL_MIN)
        return positive | utmost;
    return (positive ^ sign) | (recipe->op == RONDEL_MAX ? utmost : 0);
}

static uint64_t integer_identity(const rondel_recipe *recipe, uint64_t sign)
{
    uint64_t least = recipe->dtype < RONDEL_UINT8 ? sign : 0;

    if (recipe->op != RONDEL_MIN && recipe->op != RONDEL_MAX)
        return recipe->op == RONDEL_PRODUCT;
    return (recipe->op == RONDEL_MIN) == (recipe->scale >= 0) ? ~least : least;
}

void rondel__kernel_identity(const rondel_kernel *kernel, void *wire,
                             size_t count)
{
    const rondel_recipe *recipe = &kernel->recipe;
    unsigned bits = 8 * (unsigned)kernel->wire_bytes;
    uint64_t sign = UINT64_C(1) << (bits - 1);
    uint64_t word = recipe->dtype < RONDEL_INT8
                        ? real_identity(recipe, sign)
                        : integer_identity(recipe, sign);
    size_t bytes = count * kernel->wire_bytes;
    size_t at = 0;

    /* A word of copies of the element reads the same in either byte order. */
    for (word &= 2 * sign - 1; bits < 64; bits *= 2)
        word |= word << bits;
    for (; at + sizeof word <= bytes; at += sizeof word)
        memcpy((char *)wire + at, &word, sizeof word);
    memcpy((char *)wire + at, &word, bytes - at);
}
