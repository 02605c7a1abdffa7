#include "test/support/reference.h"

#include "test/support/random.h"

#include <assert.h>
#include <math.h>
#include <stdbool.h>
#include <string.h>

__extension__ typedef __int128 int128;
__extension__ typedef unsigned __int128 uint128;

/* ---- Elements ----------------------------------------------------------- */

static const struct format {
    int bits;
    int fraction_bits; /* 0 for integers */
    int bias;          /* of the exponent */
    bool is_signed;
} formats[] = {
    [RONDEL_FLOAT32] = {32, 23, 127, true},
    [RONDEL_FLOAT64] = {64, 52, 1023, true},
    [RONDEL_FLOAT16] = {16, 10, 15, true},
    [RONDEL_BFLOAT16] = {16, 7, 127, true},
    [RONDEL_INT8] = {8, 0, 0, true},
    [RONDEL_INT16] = {16, 0, 0, true},
    [RONDEL_INT32] = {32, 0, 0, true},
    [RONDEL_INT64] = {64, 0, 0, true},
    [RONDEL_UINT8] = {8, 0, 0, false},
    [RONDEL_UINT16] = {16, 0, 0, false},
    [RONDEL_UINT32] = {32, 0, 0, false},
    [RONDEL_UINT64] = {64, 0, 0, false},
    [RONDEL_BOOL] = {8, 0, 0, false},
};

typedef union element {
    uint8_t u8;
    uint16_t u16;
    uint32_t u32;
    uint64_t u64;
    float f32;
    double f64;
} element;

static bool is_float(rondel_dtype dtype)
{
    return formats[dtype].fraction_bits > 0;
}

rondel_dtype reference_parts(rondel_dtype dtype, size_t *count)
{
    if (dtype != RONDEL_COMPLEX64 && dtype != RONDEL_COMPLEX128)
        return dtype;
    *count *= 2;
    return dtype == RONDEL_COMPLEX64 ? RONDEL_FLOAT32 : RONDEL_FLOAT64;
}

uint64_t reference_bits(const void *data, rondel_dtype dtype, size_t index)
{
    size_t bytes = (size_t)formats[dtype].bits / 8;
    element e = {.u64 = 0};

    memcpy(&e, (const char *)data + index * bytes, bytes);
    return bytes == 1 ? e.u8 : bytes == 2 ? e.u16 : bytes == 4 ? e.u32 : e.u64;
}

static void set_bits(void *data, rondel_dtype dtype, size_t index,
                     uint64_t bits)
{
    size_t bytes = (size_t)formats[dtype].bits / 8;
    element e = {.u64 = bits};

    if (bytes == 1)
        e.u8 = (uint8_t)bits;
    else if (bytes == 2)
        e.u16 = (uint16_t)bits;
    else if (bytes == 4)
        e.u32 = (uint32_t)bits;
    memcpy((char *)data + index * bytes, &e, bytes);
}

size_t reference_compare(const void *a, const void *b, rondel_dtype dtype,
                         size_t count)
{
    size_t i = 0;

    if (count == 0 || memcmp(a, b, count * formats[dtype].bits / 8) == 0)
        return count;
    while (reference_bits(a, dtype, i) == reference_bits(b, dtype, i))
        i++;
    return i;
}

double reference_decode16(rondel_dtype dtype, uint16_t bits)
{
    const struct format *f = &formats[dtype];
    int one = 1 << f->fraction_bits;
    int exponent = bits % 0x8000 / one, fraction = bits % one;
    double sign = bits >= 0x8000 ? -1 : 1;

    if (exponent == 2 * f->bias + 1)
        return fraction ? NAN : sign * INFINITY;
    if (exponent == 0)
        return sign * ldexp(fraction, 1 - f->bias - f->fraction_bits);
    return sign * ldexp(one + fraction, exponent - f->bias - f->fraction_bits);
}

uint16_t reference_encode16(rondel_dtype dtype, double value)
{
    const struct format *f = &formats[dtype];
    int one = 1 << f->fraction_bits, infinity = (2 * f->bias + 1) * one;
    int sign = signbit(value) ? 0x8000 : 0, lowest = 1 - f->bias;
    int exponent, steps;
    double exact;

    if (isnan(value))
        return (uint16_t)(infinity + one / 2);
    if (fabs(value) >= ldexp(1, f->bias + 1))
        return (uint16_t)(sign + infinity);
    exponent = fabs(value) < ldexp(1, lowest) ? lowest : ilogb(value);
    exact = ldexp(fabs(value), f->fraction_bits - exponent);
    steps = (int)exact;
    if (exact - steps > 0.5 || (exact - steps == 0.5 && steps % 2 == 1))
        steps++;
    /* Each exponent below this one holds `one` values. */
    return (uint16_t)(sign + (exponent - lowest) * one + steps);
}

static double decode(rondel_dtype dtype, uint64_t bits)
{
    if (dtype == RONDEL_FLOAT64)
        return (element){.u64 = bits}.f64;
    if (dtype == RONDEL_FLOAT32)
        return (element){.u32 = (uint32_t)bits}.f32;
    return reference_decode16(dtype, (uint16_t)bits);
}

static uint64_t encode(rondel_dtype dtype, double x)
{
    if (dtype == RONDEL_FLOAT64)
        return isnan(x) ? 0x7ff8000000000000 : (element){.f64 = x}.u64;
    if (dtype == RONDEL_FLOAT32)
        return isnan(x) ? 0x7fc00000 : (element){.f32 = (float)x}.u32;
    return reference_encode16(dtype, x);
}

/* ---- Ranks -------------------------------------------------------------- */

typedef struct rank_layout {
    int ranks;
    const int *hosts;
    uint64_t joined; /* a bit for each rank */
} rank_layout;

static bool is_average(const reference_call *call)
{
    return call->op == RONDEL_AVERAGE || call->op == RONDEL_AVERAGE_ACTIVE;
}

static bool has_joined(const rank_layout *c, int rank)
{
    return c->joined >> rank & 1;
}

/* What a rank adds to the divisor of an average. */
static int weight(const reference_call *call, const rank_layout *c, int rank)
{
    return call->op != RONDEL_AVERAGE_ACTIVE || !has_joined(c, rank);
}

/* ---- Floating point ----------------------------------------------------- */

/* Doubles hold every value. Rounding a double's sum, product or quotient of
 * two floats to float gives what float arithmetic would, since 53 bits are at
 * least 2 * 24 + 2. */
static double working(rondel_dtype dtype, double x)
{
    return dtype == RONDEL_FLOAT64 ? x : (float)x;
}

static double times(rondel_dtype dtype, double x, double scale)
{
    return working(dtype, x * working(dtype, scale));
}

static double apply(const reference_call *call, double a, double b)
{
    bool a_is_lower = a < b || (a == b && signbit(a));

    if (isnan(a) || isnan(b))
        return NAN;
    if (call->op == RONDEL_MIN)
        return a_is_lower ? a : b;
    if (call->op == RONDEL_MAX)
        return a_is_lower ? b : a;
    return working(call->dtype, call->op == RONDEL_PRODUCT ? a * b : a + b);
}

static double identity(const reference_call *call)
{
    if (call->op == RONDEL_MIN || call->op == RONDEL_MAX)
        return call->op == RONDEL_MIN ? INFINITY : -INFINITY;
    return call->op == RONDEL_PRODUCT ? 1 : -0.0;
}

static bool travels_as_mean(const reference_call *call)
{
    return is_average(call) && formats[call->dtype].bits == 16;
}

/* The result of some ranks, not yet rounded for travel. */
typedef struct part {
    double value;
    int ranks;
} part;

static part reduce_host(const reference_call *call, const rank_layout *c,
                        int host, const uint64_t *bits)
{
    rondel_dtype dtype = call->dtype;
    part result = {identity(call), 0};

    for (int rank = 0; rank < c->ranks; rank++) {
        double x;

        if (c->hosts[rank] != host)
            continue;
        x = times(dtype, decode(dtype, bits[rank]), call->prescale);
        if (!has_joined(c, rank))
            result.value = apply(call, result.value, x);
        result.ranks += weight(call, c, rank);
    }
    if (travels_as_mean(call))
        result.value = working(dtype, result.value / result.ranks);
    return result;
}

static part tree_step(const reference_call *call, part low, part high)
{
    rondel_dtype dtype = call->dtype;
    double a = decode(dtype, encode(dtype, low.value));
    double b = decode(dtype, encode(dtype, high.value));
    int m = low.ranks, n = high.ranks;
    double sum;

    if (!travels_as_mean(call))
        return (part){apply(call, a, b), m + n};
    sum = working(dtype, times(dtype, a, m) + times(dtype, b, n));
    return (part){working(dtype, sum / (m + n)), m + n};
}

static part reduce_tree(const reference_call *call, part *parts, size_t count)
{
    size_t power = 1, pairs;

    while (2 * power <= count)
        power *= 2;
    pairs = count - power;
    for (size_t i = 0; i < power; i++)
        parts[i] = i < pairs ? tree_step(call, parts[2 * i], parts[2 * i + 1])
                             : parts[i + pairs];
    for (; power > 1; power /= 2)
        for (size_t i = 0; i < power / 2; i++)
            parts[i] = tree_step(call, parts[2 * i], parts[2 * i + 1]);
    return parts[0];
}

static bool is_first_on_host(const int *hosts, int rank)
{
    for (int lower = 0; lower < rank; lower++)
        if (hosts[lower] == hosts[rank])
            return false;
    return true;
}

static uint64_t reduce_in_tree(const reference_call *call, const rank_layout *c,
                               const uint64_t *bits)
{
    part parts[REFERENCE_MAX_RANKS], all;
    size_t host_count = 0;

    for (int rank = 0; rank < c->ranks; rank++)
        if (is_first_on_host(c->hosts, rank))
            parts[host_count++] = reduce_host(call, c, c->hosts[rank], bits);
    all = reduce_tree(call, parts, host_count);
    if (is_average(call) && !travels_as_mean(call))
        all.value = working(call->dtype, all.value / all.ranks);
    return encode(call->dtype, times(call->dtype, all.value, call->postscale));
}

/* A 16-bit average of the active ranks is one of float32, rounded at the end.
 */
static uint64_t reduce_floats(const reference_call *call, const rank_layout *c,
                              const uint64_t *bits)
{
    reference_call wide = *call;
    uint64_t widened[REFERENCE_MAX_RANKS];

    if (call->op != RONDEL_AVERAGE_ACTIVE || !c->joined ||
        !travels_as_mean(call))
        return reduce_in_tree(call, c, bits);
    wide.dtype = RONDEL_FLOAT32;
    for (int rank = 0; rank < c->ranks; rank++)
        widened[rank] = encode(wide.dtype, decode(call->dtype, bits[rank]));
    return encode(call->dtype,
                  decode(wide.dtype, reduce_in_tree(&wide, c, widened)));
}

static uint64_t reduce_compressed(const reference_call *call,
                                  const rank_layout *c, const uint64_t *bits)
{
    const rondel_dtype wide = RONDEL_FLOAT32;
    rondel_dtype narrow = call->compression == RONDEL_COMPRESS_FLOAT16
                              ? RONDEL_FLOAT16
                              : RONDEL_BFLOAT16;
    reference_call inner = {narrow, call->op, RONDEL_COMPRESS_NONE, 1, 1};
    uint64_t rounded[REFERENCE_MAX_RANKS];
    double x;

    for (int rank = 0; rank < c->ranks; rank++) {
        x = times(wide, decode(wide, bits[rank]), call->prescale);
        rounded[rank] = encode(narrow, x);
    }
    x = decode(narrow, reduce_floats(&inner, c, rounded));
    return encode(wide, times(wide, x, call->postscale));
}

/* ---- Integers ----------------------------------------------------------- */

static int128 highest(rondel_dtype dtype)
{
    return ((int128)1 << (formats[dtype].bits - formats[dtype].is_signed)) - 1;
}

static int128 wrap(rondel_dtype dtype, uint128 x)
{
    int128 modulus = (int128)1 << formats[dtype].bits;
    int128 rest = (int128)(x % (uint128)modulus);

    return rest > highest(dtype) ? rest - modulus : rest;
}

static int128 scale_integer(rondel_dtype dtype, int128 x, double scale)
{
    int128 high = highest(dtype), low = wrap(dtype, (uint128)high + 1);

    if (scale == 1)
        return x;
    x = (int128)fmax(-1e30, fmin(1e30, (double)x * scale));
    return x > high ? high : x < low ? low : x;
}

static int128 apply_to_integers(const reference_call *call, int128 a, int128 b)
{
    if (is_average(call))
        return a + b;
    if (call->op == RONDEL_SUM)
        return call->dtype == RONDEL_BOOL
                   ? a || b
                   : wrap(call->dtype, (uint128)a + (uint128)b);
    if (call->op == RONDEL_PRODUCT)
        return wrap(call->dtype, (uint128)a * (uint128)b);
    return (call->op == RONDEL_MIN ? b < a : b > a) ? b : a;
}

/* Integer results depend on neither order nor placement. */
static uint64_t reduce_integers(const reference_call *call,
                                const rank_layout *c, const uint64_t *bits)
{
    rondel_dtype dtype = call->dtype;
    int128 result = 0;
    int active = 0, divisor = 0;

    for (int rank = 0; rank < c->ranks; rank++) {
        int128 x = wrap(dtype, bits[rank]);

        x = scale_integer(dtype, x, call->prescale);
        if (!has_joined(c, rank))
            result = active++ ? apply_to_integers(call, result, x) : x;
        divisor += weight(call, c, rank);
    }
    assert(divisor > 0);
    if (is_average(call))
        result /= divisor;
    return (uint64_t)scale_integer(dtype, result, call->postscale);
}

/* ---- Test values -------------------------------------------------------- */

typedef enum kind { ORDINARY, ZERO, TINY, LIMIT, TIE, ARBITRARY, KINDS } kind;

static uint64_t make_integer(rondel_dtype dtype, kind k, uint64_t *state)
{
    uint64_t bits = random_next(state), near = random_below(state, 4) - 1;
    int width = formats[dtype].bits;

    switch (k) {
    case ZERO:
    case TINY:
        return near;
    case LIMIT:
        return (uint64_t)highest(dtype) + near;
    case TIE: /* where doubles run out of bits, or the widest that fits */
        return (UINT64_C(1) << (width == 64 ? 53 : width - 2)) + near;
    case ARBITRARY:
        return bits;
    default:
        bits >>= 64 - width + random_below(state, (uint64_t)width);
        return formats[dtype].is_signed && near % 2 ? -bits : bits;
    }
}

/* A fraction that makes the next rounding a tie: that of compression, or that
 * of a sum with a neighbour. */
static uint64_t tie_fraction(rondel_dtype dtype, uint64_t fraction,
                             uint64_t *state)
{
    uint64_t half = random_below(state, 2) ? 1 << 12 : 1 << 15;

    if (dtype == RONDEL_FLOAT32 && random_below(state, 2))
        return fraction - fraction % (2 * half) + half;
    return fraction % 4;
}

static uint64_t make_float(rondel_dtype dtype, kind k, uint64_t *state)
{
    const struct format *f = &formats[dtype];
    uint64_t one = UINT64_C(1) << f->fraction_bits, bias = (uint64_t)f->bias;
    uint64_t sign = random_below(state, 2) << (f->bits - 1);
    uint64_t fraction = random_below(state, one), pick = random_below(state, 4);
    uint64_t infinity = (2 * bias + 1) * one;

    switch (k) {
    case ZERO:
        return sign;
    case TINY:
        return sign + (pick == 0 ? 1 : pick == 1 ? one + fraction : fraction);
    case LIMIT:
        return sign + infinity - pick;
    case TIE:
        return sign + bias * one + tie_fraction(dtype, fraction, state);
    case ARBITRARY: /* a NaN, or anything at all */
        return pick == 0 ? sign + infinity + (fraction | 1)
                         : random_next(state);
    default:
        return sign + (bias - 6 + random_below(state, 11)) * one + fraction;
    }
}

static bool exact_values;

void reference_use_exact_values(bool exact)
{
    exact_values = exact;
}

double reference_prescale(double wanted)
{
    if (!exact_values || wanted == 0)
        return wanted;
    return copysign(exp2(fmax(-100, fmin(100, floor(log2(fabs(wanted)))))),
                    wanted);
}

/* From 1/8 to 16, with ten bits after the leading one. */
static uint64_t make_exact(rondel_dtype dtype, uint64_t *state)
{
    const struct format *f = &formats[dtype];
    uint64_t exponent = (uint64_t)f->bias - 3 + random_below(state, 7);

    return random_below(state, 2) << (f->bits - 1) |
           (exponent << 10 | random_below(state, 1 << 10))
               << (f->fraction_bits - 10);
}

static uint64_t make_value(rondel_dtype dtype, uint64_t seed, size_t index,
                           int rank)
{
    uint64_t shared = random_next(&seed) ^ index;
    uint64_t pick = random_below(&shared, UINT64_C(3) * KINDS);
    uint64_t own = random_next(&shared) ^ (uint64_t)rank;
    uint64_t mask = UINT64_MAX >> (64 - formats[dtype].bits);
    kind k = pick < KINDS ? (kind)pick : ORDINARY;

    if (dtype == RONDEL_BOOL)
        return k == ZERO ? 0 : k == LIMIT ? 1 : random_below(&own, 2);
    if (exact_values && (dtype == RONDEL_FLOAT32 || dtype == RONDEL_FLOAT64))
        return make_exact(dtype, &own);
    /* At some elements each rank has a kind of its own. */
    if (pick == KINDS)
        k = (kind)random_below(&own, KINDS);
    return mask & (is_float(dtype) ? make_float(dtype, k, &own)
                                   : make_integer(dtype, k, &own));
}

void reference_fill(void *data, rondel_dtype dtype, size_t count, uint64_t seed,
                    int rank)
{
    dtype = reference_parts(dtype, &count);
    for (size_t i = 0; i < count; i++)
        set_bits(data, dtype, i, make_value(dtype, seed, i, rank));
}

/* ---- Tensors ------------------------------------------------------------ */

static uint64_t reduce(const reference_call *call, rank_layout c,
                       const uint64_t *bits)
{
    static const int one_host[REFERENCE_MAX_RANKS];

    if (!c.hosts)
        c.hosts = one_host;
    if (!is_float(call->dtype))
        return reduce_integers(call, &c, bits);
    if (call->dtype == RONDEL_FLOAT32 &&
        call->compression != RONDEL_COMPRESS_NONE)
        return reduce_compressed(call, &c, bits);
    return reduce_floats(call, &c, bits);
}

/* The inputs are seeded if there are none. */
static void reduce_tensor(reference_call call, rank_layout c,
                          const void *const *inputs, uint64_t seed,
                          void *output, size_t count)
{
    uint64_t bits[REFERENCE_MAX_RANKS];

    assert(c.ranks >= 1 && c.ranks <= REFERENCE_MAX_RANKS);
    if (call.dtype != RONDEL_FLOAT32)
        call.compression = RONDEL_COMPRESS_NONE;
    call.dtype = reference_parts(call.dtype, &count);
    for (size_t i = 0; i < count; i++) {
        for (int rank = 0; rank < c.ranks; rank++)
            bits[rank] = inputs ? reference_bits(inputs[rank], call.dtype, i)
                                : make_value(call.dtype, seed, i, rank);
        set_bits(output, call.dtype, i, reduce(&call, c, bits));
    }
}

void reference_allreduce(const reference_call *call, int ranks,
                         const int *hosts, const void *const *inputs,
                         void *output, size_t count)
{
    reduce_tensor(*call, (rank_layout){ranks, hosts, 0}, inputs, 0, output,
                  count);
}

void reference_expect(const reference_call *call, int ranks, const int *hosts,
                      uint64_t seed, void *output, size_t count)
{
    reference_expect_joined(call, ranks, hosts, 0, seed, output, count);
}

void reference_expect_joined(const reference_call *call, int ranks,
                             const int *hosts, uint64_t joined, uint64_t seed,
                             void *output, size_t count)
{
    reduce_tensor(*call, (rank_layout){ranks, hosts, joined}, NULL, seed,
                  output, count);
}
