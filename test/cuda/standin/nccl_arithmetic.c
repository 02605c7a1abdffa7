/* The stand-in NCCL's arithmetic. As on NCCL's ring, every step is rounded to
 * the type, the least and greatest skip a NaN, and an average of floats scales
 * the inputs while one of integers divides the sum. */
#include "test/cuda/standin/nccl.h"

#include <math.h>
#include <string.h>

/* A floating-point format of 8 or 16 bits. */
typedef struct format {
    int mantissa_bits, bias;
    unsigned sign, largest; /* as bits */
    bool has_infinity, saturates;
} format;

static const format formats[NCCL_TYPES] = {
    [NCCL_FLOAT16] = {10, 15, 0x8000, 0x7bff, true, false},
    [NCCL_BFLOAT16] = {7, 127, 0x8000, 0x7f7f, true, false},
    [NCCL_FLOAT8_E4M3] = {3, 7, 0x80, 0x7e, false, true},
    [NCCL_FLOAT8_E5M2] = {2, 15, 0x80, 0x7b, true, true}};

size_t standin_nccl_size_of(unsigned type)
{
    static const size_t sizes[NCCL_TYPES] = {1, 1, 4, 4, 8, 8,
                                             2, 4, 8, 2, 1, 1};

    return sizes[type];
}

static bool is_integer(unsigned type)
{
    return type <= NCCL_UINT64;
}

/* ---- Floats, which are computed as doubles and then rounded ---------------
 */

static double decode(const format *as, unsigned bits)
{
    unsigned magnitude = bits & ~as->sign, one = 1U << as->mantissa_bits;
    int exponent = (int)(magnitude / one);
    double value = ldexp(exponent ? magnitude % one + one : 2 * magnitude,
                         exponent - as->bias - as->mantissa_bits);

    if (magnitude > as->largest)
        value =
            as->has_infinity && magnitude == as->largest + 1 ? INFINITY : NAN;
    return bits & as->sign ? -value : value;
}

static unsigned encode(const format *as, double value)
{
    unsigned sign = signbit(value) ? as->sign : 0;
    unsigned too_large = as->largest + !as->saturates, bits;
    int exponent;

    if (isnan(value))
        return as->sign - 1;
    if (isinf(value) || value == 0)
        return sign | (value == 0 ? 0 : too_large);
    exponent = ilogb(value) > -as->bias ? ilogb(value) : 1 - as->bias;
    bits = ((unsigned)(exponent + as->bias - 1) << as->mantissa_bits) +
           (unsigned)rint(ldexp(fabs(value), as->mantissa_bits - exponent));
    return sign | (bits > as->largest ? too_large : bits);
}

static double load_float(unsigned type, const void *values, size_t i)
{
    if (type == NCCL_FLOAT32)
        return ((const float *)values)[i];
    if (type == NCCL_FLOAT64)
        return ((const double *)values)[i];
    return decode(&formats[type], standin_nccl_size_of(type) == 1
                                      ? ((const uint8_t *)values)[i]
                                      : ((const uint16_t *)values)[i]);
}

static void store_float(unsigned type, void *values, size_t i, double value)
{
    if (type == NCCL_FLOAT32)
        ((float *)values)[i] = (float)value;
    else if (type == NCCL_FLOAT64)
        ((double *)values)[i] = value;
    else if (standin_nccl_size_of(type) == 1)
        ((uint8_t *)values)[i] = (uint8_t)encode(&formats[type], value);
    else
        ((uint16_t *)values)[i] = (uint16_t)encode(&formats[type], value);
}

static double combine_floats(unsigned op, double a, double b)
{
    if (op == NCCL_MAX || op == NCCL_MIN)
        return op == NCCL_MAX ? fmax(a, b) : fmin(a, b);
    return op == NCCL_PROD ? a * b : a + b;
}

/* ---- Integers, which are extended to 64 bits and then truncated -----------
 */

static bool is_signed(unsigned type)
{
    return type == NCCL_INT8 || type == NCCL_INT32 || type == NCCL_INT64;
}

static uint64_t load_integer(unsigned type, const void *values, size_t i)
{
    size_t size = standin_nccl_size_of(type);
    uint64_t value = 0, sign = (uint64_t)is_signed(type) << (8 * size - 1);

    memcpy(&value, (const char *)values + i * size, size);
    return (value ^ sign) - sign;
}

static void store_integer(unsigned type, void *values, size_t i, uint64_t value)
{
    size_t size = standin_nccl_size_of(type);

    memcpy((char *)values + i * size, &value, size);
}

static uint64_t combine_integers(unsigned type, unsigned op, uint64_t a,
                                 uint64_t b)
{
    bool less = is_signed(type) ? (int64_t)a < (int64_t)b : a < b;

    if (op == NCCL_MAX || op == NCCL_MIN)
        return less == (op == NCCL_MIN) ? a : b;
    return op == NCCL_PROD ? a * b : a + b;
}

/* ---- Steps --------------------------------------------------------------- */

/* Without a `stride` of 1, every value is combined with the first term. */
static void combine(unsigned type, unsigned op, void *values, const void *terms,
                    size_t stride, size_t bytes)
{
    size_t count = bytes / standin_nccl_size_of(type);

    for (size_t i = 0; i < count && is_integer(type); i++)
        store_integer(type, values, i,
                      combine_integers(type, op, load_integer(type, values, i),
                                       load_integer(type, terms, i * stride)));
    for (size_t i = 0; i < count && !is_integer(type); i++)
        store_float(type, values, i,
                    combine_floats(op, load_float(type, values, i),
                                   load_float(type, terms, i * stride)));
}

void standin_nccl_prepare(const nccl_call *call, void *input, size_t bytes)
{
    unsigned type = call->about.type, op = call->about.op;
    union {
        double f64;
        float f32;
        uint16_t f16;
    } scalar;

    if (op == NCCL_PREMUL_SUM)
        memcpy(&scalar, &call->scalar, sizeof scalar);
    else if (op == NCCL_AVG && !is_integer(type))
        store_float(type, &scalar, 0, 1.0 / call->comm->size);
    else
        return;
    combine(type, NCCL_PROD, input, &scalar, 0, bytes);
}

void standin_nccl_combine(const nccl_call *call, void *result, const void *term)
{
    combine(call->about.type, call->about.op, result, term, 1,
            call->about.bytes);
}

void standin_nccl_finish(const nccl_call *call, void *result)
{
    unsigned type = call->about.type;
    int size = call->comm->size;

    if (call->about.op != NCCL_AVG || !is_integer(type))
        return;
    for (size_t i = 0; i < call->about.bytes / standin_nccl_size_of(type);
         i++) {
        uint64_t sum = load_integer(type, result, i);

        store_integer(type, result, i,
                      is_signed(type) ? (uint64_t)((int64_t)sum / size)
                                      : sum / (uint64_t)size);
    }
}
