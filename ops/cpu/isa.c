/* Selects the instruction set for the CPU kernels. */
#include "ops/cpu/isa.h"

#include "core/util/status.h"

#if defined(__x86_64__)
#include <cpuid.h>

/* Not every compiler's __builtin_cpu_supports() knows F16C. */
static bool has_f16c(void)
{
    unsigned a, b, c, d;

    return __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
}

static bool has_avx512(void)
{
    return __builtin_cpu_supports("avx512f") &&
           __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512vl");
}
#endif

/* Returns NULL if this processor lacks the set. */
static const rondel_isa *find(rondel_simd simd)
{
#if defined(__x86_64__)
    if (simd == RONDEL_SIMD_AVX512 && has_avx512())
        return &rondel__isa_avx512;
    if (simd == RONDEL_SIMD_AVX2 && __builtin_cpu_supports("avx2") &&
        has_f16c())
        return &rondel__isa_avx2;
#elif defined(__aarch64__)
    if (simd == RONDEL_SIMD_NEON)
        return &rondel__isa_neon;
#endif
    return simd == RONDEL_SIMD_GENERIC ? &rondel__isa_generic : NULL;
}

static const rondel_isa *find_widest(void)
{
    const rondel_isa *isa = find(RONDEL_SIMD_AVX512);

    if (!isa)
        isa = find(RONDEL_SIMD_AVX2);
    if (!isa)
        isa = find(RONDEL_SIMD_NEON);
    return isa ? isa : &rondel__isa_generic;
}

rondel_status rondel__isa_select(rondel_simd simd, const rondel_isa **isa)
{
    static const char *const names[] = {[RONDEL_SIMD_AVX2] = "avx2",
                                        [RONDEL_SIMD_AVX512] = "avx512",
                                        [RONDEL_SIMD_NEON] = "neon"};

    *isa = simd == RONDEL_SIMD_AUTO ? find_widest() : find(simd);
    if (!*isa)
        return rondel__fail(RONDEL_ERR_SETTING,
                            "RONDEL_SIMD is \"%s\", which this processor "
                            "lacks; the widest that it has is \"%s\"",
                            names[simd], find_widest()->name);
    return RONDEL_OK;
}

const char *rondel__isa_name(const rondel_isa *isa)
{
    return isa->name;
}
