#include "test/support/reference_int8.h"

#include "test/support/random.h"

#include <float.h>
#include <math.h>

static double scale_of(const float *values, size_t count)
{
    double scale = 0x1p-126;

    for (size_t i = 0; i < count; i++)
        while (isfinite(values[i]) && fabsf(values[i]) > 126 * scale &&
               scale < 0x1p121)
            scale *= 2;
    return scale;
}

void reference_round_block(float *values, float *errors, size_t count)
{
    double scale = scale_of(values, count);

    for (size_t i = 0; i < count; i++) {
        int code;

        errors[i] = 0;
        if (!isfinite(values[i]))
            continue;
        code = (int)fmax(-126, fmin(126, rint(values[i] / scale)));
        errors[i] = (float)(values[i] - code * scale);
        values[i] = (float)(code * scale);
    }
}

static float value_of(uint64_t kind, int exponent, uint64_t *state)
{
    static const float extremes[] = {INFINITY, -INFINITY, NAN,        -NAN,
                                     FLT_MAX,  -FLT_MAX,  0x1.f8p127F};
    float unit = (float)random_below(state, 1 << 24) * 0x1p-23F - 1;
    uint64_t pick = random_below(state, 64);

    switch (kind) {
    case 0:
        return copysignf(0, unit);
    case 1:
        return ldexpf(unit, -118 - (int)pick / 2);
    case 2:
        return ldexpf(rintf(unit * 252) / 2, exponent);
    case 3: /* The scale changes just above 126. */
        return ldexpf(pick == 0 ? nextafterf(126, 127) : copysignf(126, unit),
                      exponent);
    case 4:
        return pick < 7 ? extremes[pick] : unit;
    case 5:
        return ldexpf(unit, 128 - (int)pick / 8);
    default:
        return ldexpf(unit, exponent - (int)pick / 8);
    }
}

void reference_fill_blocks(float *values, size_t count, uint64_t seed, int rank)
{
    uint64_t shared = seed, own = seed * 64 + (uint64_t)rank;
    uint64_t kind = 0;
    int exponent = 0;

    for (size_t i = 0; i < count; i++) {
        if (i % REFERENCE_BLOCK == 0) {
            kind = random_below(&shared, 12);
            exponent = (int)random_below(&shared, 240) - 125;
        }
        values[i] = value_of(kind, exponent, &own);
    }
}
