/* Compares the CPU kernels of every instruction set with the reference. */
#include "core/util/util.h"
#include "ops/cpu/kernel.h"
#include "test/kernels/kernel_case.h"
#include "test/support/suite.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { HALF_VALUES = 1 << 16 };

static const struct {
    rondel_dtype dtype;
    rondel_compression compression;
} forms[] = {
    {RONDEL_FLOAT32, RONDEL_COMPRESS_FLOAT16},
    {RONDEL_FLOAT32, RONDEL_COMPRESS_BFLOAT16},
    {.dtype = RONDEL_FLOAT32},
    {.dtype = RONDEL_FLOAT64},
    {.dtype = RONDEL_FLOAT16},
    {.dtype = RONDEL_BFLOAT16},
    {.dtype = RONDEL_INT8},
    {.dtype = RONDEL_INT16},
    {.dtype = RONDEL_INT32},
    {.dtype = RONDEL_INT64},
    {.dtype = RONDEL_UINT8},
    {.dtype = RONDEL_UINT16},
    {.dtype = RONDEL_UINT32},
    {.dtype = RONDEL_UINT64},
};

/* Runs the case with every dtype, compression and op, aliased or not. */
static void run_every_form(kernel_case t, double prescale, double postscale)
{
    static uint64_t seed;

    for (size_t f = 0; f < RONDEL_COUNT_OF(forms); f++) {
        for (int op = RONDEL_SUM; op <= RONDEL_PRODUCT; op++) {
            t.call =
                (reference_call){forms[f].dtype, (rondel_op)op,
                                 forms[f].compression, prescale, postscale};
            for (int aliased = 0; aliased < 2; aliased++) {
                t.aliased = aliased;
                t.seed = ++seed;
                kernel_case_run(&t);
            }
        }
    }
}

static void run_every_scale(kernel_case t)
{
    /* The last ones become 1, 0 or infinity as float32, or saturate. */
    static const double scales[][2] = {
        {1, 1},    {0.3, 1},       {1, -1.7},     {-2.5, 1.0 / 3},
        {-0.0, 1}, {1 + 1e-12, 3}, {1e-60, 1e60}, {1e300, 0.5},
    };

    for (size_t s = 0; s < RONDEL_COUNT_OF(scales); s++)
        run_every_form(t, scales[s][0], scales[s][1]);
}

static void one_host(void)
{
    static const int sizes[] = {1, 2, 3, 4, 7, 16};

    for (size_t i = 0; i < RONDEL_COUNT_OF(sizes); i++)
        run_every_scale((kernel_case){.ranks = sizes[i], .count = 311});
}

static void several_hosts(void)
{
    static const struct {
        int ranks, hosts[CASE_MAX_RANKS];
    } layouts[] = {
        {2, {0, 1}},
        {3, {0, 1, 2}},
        {4, {0, 1, 0, 1}},
        {7, {0, 1, 1, 2, 1, 0, 1}},
        {7, {0, 1, 2, 3, 4, 5, 6}},
        {13, {0, 0, 0, 1, 2, 2, 3, 4, 3, 4, 4, 4, 4}},
    };

    for (size_t i = 0; i < RONDEL_COUNT_OF(layouts); i++)
        run_every_scale((kernel_case){.ranks = layouts[i].ranks,
                                      .hosts = layouts[i].hosts,
                                      .count = 183});
}

/* The counts go a little past one vector of bytes, or four of floats. */
static void every_short_count(void)
{
    for (size_t count = 0; count <= 67; count++) {
        run_every_form((kernel_case){.ranks = 2, .count = count}, 1, 1);
        run_every_form((kernel_case){.ranks = 3, .count = count}, 1, 1);
    }
}

/* From 4 KiB on, a pair's sources are fetched ahead, and its result may bypass
 * the cache. Each seed gives the arrays other alignments. */
static void long_pairs(void)
{
    for (rondel_dtype dtype = RONDEL_FLOAT32; dtype <= RONDEL_BFLOAT16;
         dtype++) {
        size_t edge = 4096 / rondel_dtype_bytes(dtype);

        for (size_t i = 0; i < 400; i++)
            kernel_case_run(&(kernel_case){
                .call = {dtype, RONDEL_AVERAGE, RONDEL_COMPRESS_NONE, 1, 1},
                .ranks = 2,
                .count = edge - 2 + i / 4 + (i % 3 ? 0 : edge),
                .seed = i,
                .aliased = i % 4 == 0,
                .uncached = i % 4 != 1});
    }
}

/* Reduces each value alone, and with its neighbour, which makes a rounding
 * tie. */
static void run_all_values(rondel_dtype dtype)
{
    static uint16_t values[HALF_VALUES + 1];
    const void *inputs[] = {values, values + 1};
    kernel_case t = {.call = {dtype, RONDEL_SUM, RONDEL_COMPRESS_NONE, 1, 1},
                     .ranks = 1,
                     .count = HALF_VALUES,
                     .inputs = inputs};

    for (int i = 0; i < HALF_VALUES; i++)
        values[i] = (uint16_t)i;
    kernel_case_run(&t);
    t.ranks = 2;
    for (int op = RONDEL_SUM; op <= RONDEL_PRODUCT; op++) {
        t.call.op = (rondel_op)op;
        kernel_case_run(&t);
    }
}

static void all_16_bit_values(void)
{
    run_all_values(RONDEL_FLOAT16);
    run_all_values(RONDEL_BFLOAT16);
}

/* Takes every float32 whose low 12 bits are 0, and the one on each side of it.
 * That covers all values of both 16-bit types, and all ties between them. */
static void compression_at_every_tie(void)
{
    static uint32_t values[3 << 20];
    const void *inputs[] = {values};
    kernel_case t = {
        .call = {RONDEL_FLOAT32, RONDEL_SUM, RONDEL_COMPRESS_FLOAT16, 1, 1},
        .ranks = 1,
        .count = RONDEL_COUNT_OF(values),
        .inputs = inputs};

    for (uint32_t i = 0; i < RONDEL_COUNT_OF(values); i++)
        values[i] = (i / 3 << 12) + i % 3 - 1;
    kernel_case_run(&t);
    t.call.compression = RONDEL_COMPRESS_BFLOAT16;
    kernel_case_run(&t);
}

/* Zeros that end where a forbidden page begins must still reduce to zeros. */
static void reduce_before(char *end, const rondel_isa *isa,
                          const rondel_reduction *reduction, int ranks)
{
    enum { COUNT = 67 };
    static const uint64_t zeros[COUNT];
    uint64_t output[COUNT];
    rondel_kernel k;
    const void *wires[3];

    rondel__kernel_prepare(&k, isa, reduction, ranks);
    wires[0] = wires[1] = wires[2] = end - COUNT * k.wire_bytes;
    memset(output, 1, sizeof output);
    rondel__kernel_pack(&k, output, end - COUNT * k.tensor_bytes, COUNT);
    rondel__kernel_unpack(&k, output, wires[0], COUNT);
    rondel__kernel_reduce(&k, output, NULL, wires, COUNT);
    CHECK(memcmp(output, zeros, COUNT * k.tensor_bytes) == 0,
          "%s did not give zeros", rondel__isa_name(isa));
}

static void tails_read_nothing_beyond_the_end(void)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *pages =
        mmap(NULL, 2 * page, PROT_READ, MAP_PRIVATE | MAP_ANON, -1, 0);
    const rondel_isa *isa;

    REQUIRE(pages != MAP_FAILED);
    REQUIRE(mprotect(pages + page, page, PROT_NONE) == 0);
    for (int simd = RONDEL_SIMD_GENERIC; simd <= RONDEL_SIMD_NEON; simd++) {
        if (rondel__isa_select((rondel_simd)simd, &isa) != RONDEL_OK)
            continue;
        for (size_t f = 0; f < RONDEL_COUNT_OF(forms); f++) {
            for (int op = RONDEL_SUM; op <= RONDEL_PRODUCT; op++) {
                rondel_reduction r = {forms[f].dtype,
                                      (rondel_op)op,
                                      forms[f].compression,
                                      1,
                                      1,
                                      0};

                reduce_before(pages + page, isa, &r, 2);
                reduce_before(pages + page, isa, &r, 3);
            }
        }
    }
    munmap(pages, 2 * page);
}

static void choosing_a_set(void)
{
    static const char *const names[] = {[RONDEL_SIMD_GENERIC] = "generic",
                                        [RONDEL_SIMD_AVX2] = "avx2",
                                        [RONDEL_SIMD_AVX512] = "avx512",
                                        [RONDEL_SIMD_NEON] = "neon"};
    const rondel_isa *isa, *widest = NULL;
    int lacking = 0;

    for (int simd = RONDEL_SIMD_GENERIC; simd <= RONDEL_SIMD_NEON; simd++) {
        rondel_status status = rondel__isa_select((rondel_simd)simd, &isa);

        if (status == RONDEL_OK) {
            CHECK_CONTAINS(rondel__isa_name(isa), names[simd]);
            widest = isa;
        } else {
            CHECK_STATUS(status, RONDEL_ERR_SETTING);
            CHECK_CONTAINS(rondel_last_error(), "RONDEL_SIMD");
            CHECK_CONTAINS(rondel_last_error(), names[simd]);
            lacking++;
        }
    }
    CHECK(lacking > 0, "no processor has both AVX2 and NEON");
    CHECK_OK(rondel__isa_select(RONDEL_SIMD_AUTO, &isa));
    CHECK(isa == widest, "auto chose %s", rondel__isa_name(isa));
#if defined(__aarch64__)
    CHECK_CONTAINS(rondel__isa_name(isa), "neon");
#endif
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(choosing_a_set),
        TEST(one_host),
        TEST(several_hosts),
        TEST(every_short_count),
        TEST(long_pairs),
        TEST(all_16_bit_values),
        TEST(compression_at_every_tie),
        TEST(tails_read_nothing_beyond_the_end),
        {0},
    };

    return suite_run("kernels", tests, argc, argv, false);
}
