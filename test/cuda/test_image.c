/* Tests the PTX and the fatbin in the library, which are the code that a GPU
 * would run. */
#include "core/util/util.h"
#include "ops/cuda/driver/gpu.h"
#include "test/cuda/fatbin.h"
#include "test/support/suite.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NAME(name) "rondel_" #name,
static const char *const kernels[] = {RONDEL_CUDA_KERNELS(NAME)};

/* Returns one kernel's PTX, which the caller frees. */
static char *read_kernel(const char *name)
{
    char *kernel, heading[80];
    const char *begin, *end;

    snprintf(heading, sizeof heading, ".entry %s(", name);
    begin = strstr(rondel__gpu_image.ptx, heading);
    REQUIRE(begin != NULL);
    end = strstr(begin + 1, ".entry ");
    kernel = strndup(begin, end ? (size_t)(end - begin) : strlen(begin));
    REQUIRE(kernel != NULL);
    return kernel;
}

static void every_cubin_has_every_kernel(void)
{
    fatbin_entry entry;
    int cubins = 0;

    for (int i = 0; fatbin_entry_at(rondel__gpu_image.fatbin, i, &entry); i++) {
        if (!entry.is_cubin)
            continue;
        cubins++;
        printf("sm_%u ", entry.arch);
        for (size_t k = 0; k < RONDEL_COUNT_OF(kernels); k++)
            CHECK(fatbin_has_kernel(&entry, kernels[k]), "sm_%u lacks %s",
                  entry.arch, kernels[k]);
        CHECK(!fatbin_has_kernel(&entry, "rondel_reduce"), "a false match");
    }
    CHECK(cubins > 0, "the image has no machine code");
}

/* CUDA 11.4, the oldest driver that the engine loads, knows PTX up to 7.4. */
static void every_driver_can_compile_the_ptx(void)
{
    CHECK_CONTAINS(rondel__gpu_image.ptx, "\n.version 7.0\n.target sm_50\n");
}

/* Dequantizing makes a word out of four codes. In Adasum, neighbouring threads
 * take neighbouring numbers, since each sums one lane. */
static void kernels_move_sixteen_bytes_at_a_time(void)
{
    for (size_t k = 0; k < RONDEL_COUNT_OF(kernels); k++) {
        char *ptx = read_kernel(kernels[k]);
        bool loads = strcmp(kernels[k], "rondel_fill") != 0 &&
                     strcmp(kernels[k], "rondel_dequantize") != 0;

        CHECK(strstr(kernels[k], "adasum") ||
                  ((!loads || strstr(ptx, "ld.global.cg.v4.u32")) &&
                   strstr(ptx, "st.global.cg.v4.u32")),
              "%s lacks a 16-byte load or store", kernels[k]);
        CHECK(!strstr(ptx, ".local"), "%s uses local memory", kernels[k]);
        free(ptx);
    }
}

/* The assembler may fuse an add or a multiply that names no rounding mode. */
static void arithmetic_is_exact_and_never_fused(void)
{
    static const char *const banned[] = {"fma.",  "mad.rn",     "mad.f",
                                         "add.f", "sub.f",      "mul.f",
                                         ".ftz",  "div.approx", "div.full"};
    char *ptx;

    for (size_t i = 0; i < RONDEL_COUNT_OF(banned); i++)
        CHECK(!strstr(rondel__gpu_image.ptx, banned[i]), "the PTX has \"%s\"",
              banned[i]);

    ptx = read_kernel("rondel_reduce_float32");
    CHECK(strstr(ptx, "add.rn.f32") && strstr(ptx, "mul.rn.f32") &&
              strstr(ptx, "div.rn.f32"),
          "the float32 reduction lacks its arithmetic");
    free(ptx);
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {TEST(every_cubin_has_every_kernel),
                                TEST(every_driver_can_compile_the_ptx),
                                TEST(kernels_move_sixteen_bytes_at_a_time),
                                TEST(arithmetic_is_exact_and_never_fused),
                                {0}};

    return suite_run("image", tests, argc, argv, false);
}
