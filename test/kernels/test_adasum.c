/* Adasum's kernels of every instruction set, against the reference. */
#include "ops/cpu/kernel.h"
#include "test/support/reference_adasum.h"
#include "test/support/suite.h"

#include <string.h>

enum { MOST = 3 * RONDEL_ADASUM_BLOCK + 48 };

/* The dot products take the first block by itself, as they do a window. */
static void combine(const rondel_isa *isa, rondel_dtype dtype, char *a,
                    const char *b, size_t count)
{
    size_t head = count < RONDEL_ADASUM_BLOCK ? count : RONDEL_ADASUM_BLOCK;
    size_t bytes = head * rondel_dtype_bytes(dtype);
    rondel_adasum_dots dots = {0};

    rondel__kernel_adasum_dot(isa, dtype, &dots, a, b, head);
    rondel__kernel_adasum_dot(isa, dtype, &dots, a + bytes, b + bytes,
                              count - head);
    rondel__kernel_adasum_combine(isa, dtype, &dots, a, b, count);
}

static void check_case(const rondel_isa *isa, rondel_dtype dtype, uint64_t seed)
{
    static const size_t counts[] = {16, 48, 4096, 4112, MOST};
    static char a[MOST * sizeof(double)], b[sizeof a], expected[sizeof a];
    const reference_call call = {dtype, .prescale = 1, .postscale = 1};
    size_t count = counts[seed % COUNT_OF(counts)], at;

    reference_fill_adasum(a, dtype, count, seed, 0);
    reference_fill_adasum(b, dtype, count, seed, 1);
    reference_adasum(&call, 2, (const void *[]){a, b}, expected, count);
    combine(isa, dtype, a, b, count);
    at = reference_compare(a, expected, dtype, count);
    CHECK(at == count, "%s, %s, seed %d: element %zu of %zu differs",
          rondel__isa_name(isa), rondel_dtype_name(dtype), (int)seed, at,
          count);
}

static void on_every_set(void (*check)(const rondel_isa *isa))
{
    static const rondel_simd sets[] = {RONDEL_SIMD_GENERIC, RONDEL_SIMD_AVX2,
                                       RONDEL_SIMD_AVX512, RONDEL_SIMD_NEON};
    const rondel_isa *isa;

    for (size_t i = 0; i < COUNT_OF(sets); i++)
        if (rondel__isa_select(sets[i], &isa) == RONDEL_OK)
            check(isa);
}

static void check_bits(const rondel_isa *isa)
{
    for (int dtype = RONDEL_FLOAT32; dtype <= RONDEL_BFLOAT16; dtype++)
        for (uint64_t seed = 0; seed < 32; seed++)
            check_case(isa, dtype, seed);
}

static void check_pair(const rondel_isa *isa, const float pair[3][2])
{
    float a[RONDEL_ADASUM_LANES] = {0}, b[RONDEL_ADASUM_LANES] = {0};

    memcpy(a, pair[0], sizeof pair[0]);
    memcpy(b, pair[1], sizeof pair[1]);
    combine(isa, RONDEL_FLOAT32, (char *)a, (char *)b, RONDEL_ADASUM_LANES);
    CHECK(a[0] == pair[2][0] && a[1] == pair[2][1], "(%g, %g), not (%g, %g)",
          a[0], a[1], pair[2][0], pair[2][1]);
}

static void check_known(const rondel_isa *isa)
{
    static const float pairs[][3][2] = {
        {{3, 0}, {0, 5}, {3, 5}},          /* Orthogonal tensors add. */
        {{3, 5}, {3, 5}, {3, 5}},          /* Equal ones average, */
        {{2, 4}, {4, 8}, {3, 6}},          /* and so do parallel ones. */
        {{0, 0}, {3, 5}, {3, 5}},          /* Zeros change nothing. */
        {{1, 0}, {1, 1}, {1.25F, 0.75F}}}; /* The factors are 1/2 and 3/4. */

    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        check_pair(isa, pairs[i]);
}

static void every_set_gives_the_references_bits(void)
{
    on_every_set(check_bits);
}

static void known_results(void)
{
    on_every_set(check_known);
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(every_set_gives_the_references_bits), TEST(known_results), {0}};

    return suite_run("Adasum's kernels", tests, argc, argv, false);
}
