/* Tests the reference, with which other tests compare the engine, on cases
 * worked out from docs/numerics.md. Also checks that its inputs are varied. */
#include "core/util/util.h"
#include "test/support/reference.h"
#include "test/support/suite.h"

#include <inttypes.h>
#include <math.h>

enum { MOST_RANKS = 8, SAMPLES = 2000 };

/* Reduces one element per rank, and checks the bits of the result. */
#define EXPECT(bits, call, hosts, type, ...)                                   \
    expect(__LINE__, bits, call, hosts, (const type[]){__VA_ARGS__},           \
           sizeof((const type[]){__VA_ARGS__}))

static void expect(unsigned line, uint64_t bits, reference_call call,
                   const int *hosts, const void *values, size_t bytes)
{
    size_t each = rondel_dtype_bytes(call.dtype);
    const void *inputs[MOST_RANKS];
    uint64_t output, got;

    for (size_t rank = 0; rank < bytes / each; rank++)
        inputs[rank] = (const char *)values + rank * each;
    reference_allreduce(&call, (int)(bytes / each), hosts, inputs, &output, 1);
    got = reference_bits(&output, call.dtype, 0);
    suite_check(got == bits, __FILE__, line, "got %#" PRIx64 ", not %#" PRIx64,
                got, bits);
}

static reference_call scaled(rondel_dtype dtype, rondel_op op, double prescale,
                             double postscale)
{
    return (reference_call){dtype, op, RONDEL_COMPRESS_NONE, prescale,
                            postscale};
}

static reference_call plain(rondel_dtype dtype, rondel_op op)
{
    return scaled(dtype, op, 1, 1);
}

static void rounding_to_16_bits(void)
{
    static const struct {
        double value;
        uint16_t float16, bfloat16;
    } cases[] = {
        {1, 0x3c00, 0x3f80},           {-0.0, 0x8000, 0x8000},
        {1 + 0x1p-11, 0x3c00, 0x3f80}, {1 + 0x3p-11, 0x3c02, 0x3f80},
        {1 + 0x1p-8, 0x3c04, 0x3f80},  {1 + 0x3p-8, 0x3c0c, 0x3f82},
        {65519, 0x7bff, 0x4780},       {65520, 0x7c00, 0x4780},
        {0x1p-24, 0x0001, 0x3380},     {0x1p-25, 0x0000, 0x3300},
        {-0x1p-133, 0x8000, 0x8001},   {-INFINITY, 0xfc00, 0xff80},
        {-NAN, 0x7e00, 0x7fc0},
    };

    for (size_t i = 0; i < RONDEL_COUNT_OF(cases); i++) {
        uint16_t a = reference_encode16(RONDEL_FLOAT16, cases[i].value);
        uint16_t b = reference_encode16(RONDEL_BFLOAT16, cases[i].value);

        CHECK(a == cases[i].float16 && b == cases[i].bfloat16,
              "%a became %#x and %#x", cases[i].value, a, b);
    }
}

/* Adding 1 to a float32 of 2^24 changes nothing, but adding 2 does. */
static void order_of_sums(void)
{
    reference_call sum = plain(RONDEL_FLOAT32, RONDEL_SUM);
    const int apart[] = {9, 8, 7, 6, 5}, interleaved[] = {4, 2, 4};
    const uint64_t zero = 0, one = 0x3f800000, two = 0x40000000;
    const float big = 0x1p24F;

    EXPECT(zero, sum, NULL, float, big, 1, -big);
    EXPECT(one, sum, interleaved, float, big, 1, -big);
    EXPECT(zero, sum, apart, float, 1, big, -big);      /* (a b) c */
    EXPECT(one, sum, apart, float, big, 1, 1, -big);    /* (a b) (c d) */
    EXPECT(two, sum, apart, float, big, 1, -big, 1, 1); /* ((a b) c) (d e) */
    EXPECT(one, sum, apart, float, big, 0, 1, 1, -big);
}

static void special_values(void)
{
    reference_call min = plain(RONDEL_FLOAT32, RONDEL_MIN);
    reference_call max = plain(RONDEL_FLOAT32, RONDEL_MAX);

    EXPECT(0x80000000, min, NULL, float, 0.0F, -0.0F, 0.0F);
    EXPECT(0x00000000, max, NULL, float, -0.0F, 0.0F, -0.0F);
    EXPECT(0x7fc00000, min, NULL, float, 1, -NAN, 0);
    EXPECT(0x7fc00000, max, NULL, uint32_t, 0xff800001);
    EXPECT(0x7ff8000000000000, plain(RONDEL_FLOAT64, RONDEL_SUM), NULL, double,
           INFINITY, -INFINITY);
}

static void float16_rounds_as_it_leaves_a_host(void)
{
    reference_call sum = plain(RONDEL_FLOAT16, RONDEL_SUM);
    reference_call average = plain(RONDEL_FLOAT16, RONDEL_AVERAGE);
    const int hosts[] = {0, 0, 1};

    /* 2048 + 1 + 1 */
    EXPECT(0x6801, sum, NULL, uint16_t, 0x6800, 0x3c00, 0x3c00);
    EXPECT(0x6800, sum, hosts, uint16_t, 0x6800, 0x3c00, 0x3c00);
    EXPECT(0x7bff, average, hosts, uint16_t, 0x7bff, 0x7bff, 0x7bff);
    EXPECT(0x0001, average, hosts, uint16_t, 0x0001, 0x0001, 0x0001);
    /* The mean of 1, 1 and 4 is 2. */
    EXPECT(0x4000, average, hosts, uint16_t, 0x3c00, 0x3c00, 0x4400);
}

static void compression_scales_in_float32(void)
{
    reference_call call = {RONDEL_FLOAT32, RONDEL_SUM, RONDEL_COMPRESS_FLOAT16,
                           0x1p-20, 0x1p20};

    /* Beyond float16's range, and rounded down to 2^20 on each rank. */
    EXPECT(0x4a000000, call, NULL, float, 0x1.001p20F, 0x1.001p20F);
}

static void integers(void)
{
    EXPECT(0x80, plain(RONDEL_INT8, RONDEL_SUM), NULL, int8_t, 127, 1);
    EXPECT(0x10, plain(RONDEL_UINT8, RONDEL_PRODUCT), NULL, uint8_t, 16, 17);
    EXPECT(0xfd, plain(RONDEL_INT8, RONDEL_AVERAGE), NULL, int8_t, -3, -4);
    EXPECT(0xff, plain(RONDEL_INT8, RONDEL_MIN), NULL, int8_t, 1, -1);
    EXPECT(UINT64_MAX - 1, plain(RONDEL_UINT64, RONDEL_AVERAGE), NULL, uint64_t,
           UINT64_MAX, UINT64_MAX - 1);
    EXPECT(0x7e, scaled(RONDEL_INT8, RONDEL_SUM, 1.5, 1), NULL, int8_t, 99, -1);
    EXPECT(0xc0, scaled(RONDEL_INT8, RONDEL_SUM, 1, 0.5), NULL, int8_t, 127, 1);
    EXPECT(0, scaled(RONDEL_UINT8, RONDEL_MAX, 1, -1), NULL, uint8_t, 5);
    EXPECT(INT64_MAX, scaled(RONDEL_INT64, RONDEL_SUM, 1e300, 1), NULL, int64_t,
           INT64_MAX);
}

static void booleans_and_complex_numbers(void)
{
    reference_call average = {RONDEL_COMPLEX64, RONDEL_AVERAGE,
                              RONDEL_COMPRESS_BFLOAT16, 1, 1};
    const float a[] = {1, 1001}, b[] = {2, -3};
    float mean[2];

    EXPECT(1, plain(RONDEL_BOOL, RONDEL_SUM), NULL, uint8_t, 1, 0, 1);
    EXPECT(0, plain(RONDEL_BOOL, RONDEL_PRODUCT), NULL, uint8_t, 1, 0, 1);
    reference_allreduce(&average, 2, NULL, (const void *[]){a, b}, mean, 1);
    CHECK(mean[0] == 1.5F && mean[1] == 499, "got %g and %g", mean[0], mean[1]);
}

/* Ranks 1 and 2 have joined, which leaves rank 0 as if it were alone. */
static void joined_ranks_change_nothing(void)
{
    static const rondel_op ops[] = {RONDEL_SUM, RONDEL_MIN, RONDEL_MAX,
                                    RONDEL_PRODUCT, RONDEL_AVERAGE_ACTIVE};
    static uint64_t alone[SAMPLES], joined[SAMPLES];
    const int hosts[] = {0, 0, 1};

    for (rondel_dtype d = RONDEL_FLOAT32; d <= RONDEL_UINT64; d++)
        for (size_t i = 0; i < RONDEL_COUNT_OF(ops); i++) {
            reference_call call = scaled(d, ops[i], -2, 1);

            reference_expect(&call, 1, NULL, 1, alone, SAMPLES);
            reference_expect_joined(&call, 3, hosts, 6, 1, joined, SAMPLES);
            CHECK(reference_compare(alone, joined, d, SAMPLES) == SAMPLES,
                  "%s of %s", rondel_op_name(ops[i]), rondel_dtype_name(d));
        }
}

static void seeded_values_are_varied(void)
{
    static float x[3][SAMPLES];
    int nan = 0, infinite = 0, zero = 0, denormal = 0, order_shows = 0;

    for (int rank = 0; rank < 3; rank++)
        reference_fill(x[rank], RONDEL_FLOAT32, SAMPLES, 1, rank);
    for (int i = 0; i < SAMPLES; i++) {
        float a = x[0][i], b = x[1][i], c = x[2][i];

        nan += isnan(a) != 0;
        infinite += isinf(a) != 0;
        zero += a == 0 && b == 0 && !signbit(a) && signbit(b);
        denormal += fpclassify(a) == FP_SUBNORMAL;
        order_shows += isfinite(a + b + c) && (a + b) + c != a + (b + c);
    }
    CHECK(nan > 0 && infinite > 0 && zero > 0 && denormal > 0,
          "%d NaNs, %d infinities, %d opposite zeros, %d denormals", nan,
          infinite, zero, denormal);
    CHECK(order_shows > SAMPLES / 10, "order shows in %d sums", order_shows);
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(rounding_to_16_bits),
        TEST(order_of_sums),
        TEST(special_values),
        TEST(float16_rounds_as_it_leaves_a_host),
        TEST(compression_scales_in_float32),
        TEST(integers),
        TEST(booleans_and_complex_numbers),
        TEST(joined_ranks_change_nothing),
        TEST(seeded_values_are_varied),
        {0},
    };

    return suite_run("reference", tests, argc, argv, false);
}
