/* What kernel.c asks of an instruction set. Private to this folder. */
#ifndef RONDEL_OPS_CPU_ISA_H
#define RONDEL_OPS_CPU_ISA_H

#include "ops/cpu/kernel.h"

/* Convert elements between float32 and a 16-bit type, scaling in float32. */
typedef void rondel_convert(void *to, const void *from, size_t count,
                            double scale);

struct rondel_isa {
    const char *name;
    /* By dtype and op. Those for integers ignore the recipe's scales and do not
     * average: see rondel__fold_integers(). */
    rondel_fold *fold[RONDEL_UINT64 + 1][RONDEL_PRODUCT + 1];
    /* By floating dtype: (first + second) * reciprocal, and nothing else. */
    rondel_fold *add_pair[RONDEL_BFLOAT16 + 1];
    /* The same, with `result` written past the cache. It needs a `copy`, a
     * `result` that is aligned to its elements, and at least a burst. */
    rondel_fold *add_pair_uncached[RONDEL_BFLOAT16 + 1];
    /* By compression. */
    rondel_convert *compress[RONDEL_COMPRESS_BFLOAT16 + 1];
    rondel_convert *expand[RONDEL_COMPRESS_BFLOAT16 + 1];
};

extern const rondel_isa rondel__isa_generic;
#if defined(__x86_64__)
extern const rondel_isa rondel__isa_avx2, rondel__isa_avx512;
#elif defined(__aarch64__)
extern const rondel_isa rondel__isa_neon;
#endif

/* Any recipe on integers, one element at a time. */
rondel_fold rondel__fold_integers;

#endif
