/* The table of kernels for one instruction set. Only this folder uses it. */
#ifndef RONDEL_OPS_CPU_ISA_H
#define RONDEL_OPS_CPU_ISA_H

#include "ops/cpu/kernel.h"

/* Converts elements between float32 and a 16-bit type, scaling in float32. */
typedef void rondel_convert(void *to, const void *from, size_t count,
                            double scale);

struct rondel_isa {
    const char *name;
    /* These are indexed by dtype and op. Those for integers neither scale nor
     * average: see rondel__fold_integers(). */
    rondel_fold *fold[RONDEL_UINT64 + 1][RONDEL_PRODUCT + 1];
    /* These compute only (first + second) * reciprocal, by floating dtype. */
    rondel_fold *add_pair[RONDEL_BFLOAT16 + 1];
    /* These do the same with non-temporal stores to `result`. They need a
     * `copy`, a `result` aligned to its elements, and a burst of data. */
    rondel_fold *add_pair_uncached[RONDEL_BFLOAT16 + 1];
    /* These are indexed by compression. */
    rondel_convert *compress[RONDEL_COMPRESS_BFLOAT16 + 1];
    rondel_convert *expand[RONDEL_COMPRESS_BFLOAT16 + 1];
    /* See rondel__kernel_quantize() and rondel__kernel_dequantize(). */
    void (*quantize)(rondel_int8_blocks to, const void *floats, void *residual,
                     bool feeds_back, size_t count);
    void (*dequantize)(void *floats, rondel_int8_blocks from,
                       rondel_int8_sum sum, size_t count);
    /* These are indexed by floating dtype: see rondel__kernel_adasum_dot(). */
    void (*adasum_dot[RONDEL_BFLOAT16 + 1])(rondel_adasum_dots *dots,
                                            const void *a, const void *b,
                                            size_t count);
    void (*adasum_combine[RONDEL_BFLOAT16 + 1])(rondel_adasum_factors factors,
                                                void *a, const void *b,
                                                size_t count);
};

extern const rondel_isa rondel__isa_generic;
#if defined(__x86_64__)
extern const rondel_isa rondel__isa_avx2, rondel__isa_avx512;
#elif defined(__aarch64__)
extern const rondel_isa rondel__isa_neon;
#endif

/* Runs any fold on integers, one element at a time. */
rondel_fold rondel__fold_integers;

#endif
