/* The kernels for 64-bit Arm, which always has NEON. */
#include "ops/cpu/isa.h"

#if defined(__aarch64__)

#define VECTOR_BYTES 16
#define TARGET

#include "ops/cpu/loops.h"

#include <arm_neon.h>

INLINE vu32 widen_bits(halves x)
{
    return (vu32)vmovl_u16((uint16x4_t)x);
}

INLINE halves narrow_bits(vu32 x)
{
    return (halves)vmovn_u32((uint32x4_t)x);
}

INLINE vf32 widen_float16(halves x)
{
    return (vf32)vcvt_f32_f16((float16x4_t)x);
}

INLINE halves narrow_float16(vf32 x)
{
    return (halves)vcvt_f16_f32((float32x4_t)x);
}

INLINE vi32 load_codes(const int8_t *codes)
{
    int8x8_t bytes = (int8x8_t)vdup_n_u32(*(const unaligned32 *)codes);

    return (vi32)vmovl_s16(vget_low_s16(vmovl_s8(bytes)));
}

INLINE void store_codes(int8_t *codes, const vi32 lanes[BLOCK_VECTORS])
{
    for (size_t i = 0; i < BLOCK_VECTORS; i += 2)
        vst1_s8(codes + i * LANES,
                vmovn_s16(vcombine_s16(vmovn_s32((int32x4_t)lanes[i]),
                                       vmovn_s32((int32x4_t)lanes[i + 1]))));
}

INLINE vi32 larger(vi32 a, vi32 b)
{
    return (vi32)vmaxq_s32((int32x4_t)a, (int32x4_t)b);
}

INLINE int32_t largest_lane(vi32 x)
{
    return vmaxvq_s32((int32x4_t)x);
}

const rondel_isa rondel__isa_neon = ISA_TABLE("neon");

#endif
