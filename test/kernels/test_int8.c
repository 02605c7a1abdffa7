/* Compares the 8-bit kernels of every instruction set with the reference. */
#include "ops/cpu/kernel.h"
#include "test/support/reference_int8.h"
#include "test/support/suite.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SOURCES = 3, BLOCKS = 400, MOST = BLOCKS * RONDEL_INT8_BLOCK };

typedef struct source {
    int8_t codes[MOST];
    uint8_t exponents[BLOCKS];
} source;

/* The copy is misaligned, and ends where its allocation does. */
static char *copy_of(const float *values, size_t count)
{
    char *block = malloc(1 + count * sizeof(float));

    REQUIRE(block != NULL);
    return memcpy(block + 1, values, count * sizeof(float));
}

static void expect_rounding(float *values, float *residual, bool feeds_back,
                            size_t count)
{
    for (size_t at = 0; at < count; at += REFERENCE_BLOCK) {
        size_t left =
            count - at < REFERENCE_BLOCK ? count - at : REFERENCE_BLOCK;
        float errors[REFERENCE_BLOCK];

        for (size_t i = 0; residual && feeds_back && i < left; i++)
            values[at + i] += residual[at + i];
        reference_round_block(values + at, errors, left);
        for (size_t i = 0; residual && i < left; i++)
            residual[at + i] =
                feeds_back ? errors[i] : errors[i] + residual[at + i];
    }
}

/* The first source has no residual, and only the second feeds its own back. */
static void round_source(const rondel_kernel *kernel, source *to, int index,
                         float *values, size_t count)
{
    static float residual[MOST];
    char *input, *kept;

    reference_fill_blocks(values, count, count, index);
    for (size_t i = 0; i < count; i++)
        residual[i] = isfinite(values[i]) && i % 3 ? values[i] / 300 : 0;
    input = copy_of(values, count);
    kept = copy_of(residual, count);
    rondel__kernel_quantize(kernel,
                            (rondel_int8_blocks){to->codes, to->exponents},
                            input, index > 0 ? kept : NULL, index == 1, count);
    expect_rounding(values, index > 0 ? residual : NULL, index == 1, count);
    CHECK(memcmp(kept, residual, count * sizeof(float)) == 0,
          "%s: residual %d of %zu elements differs",
          rondel__isa_name(kernel->isa), index, count);
    free(input - 1);
    free(kept - 1);
}

static void check_count(const rondel_kernel *kernel, size_t count)
{
    static source sources[SOURCES];
    static float values[MOST], sums[MOST];

    for (int index = 0; index < SOURCES; index++) {
        rondel_int8_sum sum = {index + 1, sizeof(source), index + 1,
                               index ? -0.3F : 1};
        char *result;

        round_source(kernel, &sources[index], index, values, count);
        result = copy_of(values, count);
        memset(result, 0x55, count * sizeof(float));
        rondel__kernel_dequantize(
            kernel, result,
            (rondel_int8_blocks){sources->codes, sources->exponents}, sum,
            count);
        for (size_t i = 0; i < count; i++) {
            sums[i] = index > 0 ? sums[i] + values[i] : values[i];
            values[i] = sums[i] / (float)sum.divisor * sum.postscale;
            values[i] = isnan(values[i]) ? NAN : values[i];
        }
        CHECK(memcmp(result, values, count * sizeof(float)) == 0,
              "%s: the sum of %d times %zu elements differs",
              rondel__isa_name(kernel->isa), index + 1, count);
        free(result - 1);
    }
}

static void every_set_matches_the_reference(void)
{
    for (int simd = RONDEL_SIMD_GENERIC; simd <= RONDEL_SIMD_NEON; simd++) {
        rondel_kernel kernel;

        if (rondel__isa_select((rondel_simd)simd, &kernel.isa) != RONDEL_OK)
            continue;
        for (size_t count = 1; count <= 100; count++)
            check_count(&kernel, count);
        check_count(&kernel, MOST);
    }
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {TEST(every_set_matches_the_reference), {0}};

    return suite_run("int8", tests, argc, argv, false);
}
