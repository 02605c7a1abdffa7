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

const rondel_isa rondel__isa_neon = ISA_TABLE("neon");

#endif
