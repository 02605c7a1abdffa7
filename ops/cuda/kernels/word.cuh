/* Defines the 16-byte word of elements, and the floating-point formats. */
#ifndef RONDEL_OPS_CUDA_KERNELS_WORD_CUH
#define RONDEL_OPS_CUDA_KERNELS_WORD_CUH

#include "ops/cuda/kernels/kernels.h"

#include <cuda_fp16.h>
#include <string.h>

#define RONDEL_INLINE static __device__ __forceinline__

#ifdef __CUDACC__
#define RONDEL_KERNEL                                                          \
    extern "C" __global__ void __launch_bounds__(RONDEL_BLOCK_THREADS)
#define RONDEL_UNROLL _Pragma("unroll")
#define RONDEL_NO_UNROLL _Pragma("unroll 1")
#else
#define RONDEL_KERNEL extern "C" __global__ void
#define RONDEL_UNROLL
#define RONDEL_NO_UNROLL
#endif

typedef uint4 Word;

template <typename T> struct Lanes {
    static constexpr unsigned count = sizeof(Word) / sizeof(T);
    T at[count];
};

template <typename To, typename From> RONDEL_INLINE To bits_as(const From &from)
{
    static_assert(sizeof(To) == sizeof(From), "the sizes must match");
    To to;

    memcpy(&to, &from, sizeof to);
    return to;
}

/* The compiler never fuses these intrinsics into a multiply-add. */
RONDEL_INLINE float add(float a, float b)
{
    return __fadd_rn(a, b);
}

RONDEL_INLINE double add(double a, double b)
{
    return __dadd_rn(a, b);
}

RONDEL_INLINE float multiply(float a, float b)
{
    return __fmul_rn(a, b);
}

RONDEL_INLINE double multiply(double a, double b)
{
    return __dmul_rn(a, b);
}

RONDEL_INLINE float divide(float a, float b)
{
    return __fdiv_rn(a, b);
}

RONDEL_INLINE double divide(double a, double b)
{
    return __ddiv_rn(a, b);
}

/* A format decodes its bits to the working type, and encodes a result with
 * one rounding and the canonical NaN. */
struct Float32 {
    typedef uint32_t Bits;
    typedef float Work;

    RONDEL_INLINE Work decode(Bits bits)
    {
        return bits_as<Work>(bits);
    }

    RONDEL_INLINE Bits encode(Work x)
    {
        return x != x ? 0x7fc00000 : bits_as<Bits>(x);
    }
};

struct Float64 {
    typedef uint64_t Bits;
    typedef double Work;

    RONDEL_INLINE Work decode(Bits bits)
    {
        return bits_as<Work>(bits);
    }

    RONDEL_INLINE Bits encode(Work x)
    {
        return x != x ? 0x7ff8000000000000 : bits_as<Bits>(x);
    }
};

struct Float16 {
    typedef uint16_t Bits;
    typedef float Work;

    RONDEL_INLINE Work decode(Bits bits)
    {
        return __half2float(__half(__half_raw{bits}));
    }

    RONDEL_INLINE Bits encode(Work x)
    {
        return x != x ? 0x7e00 : __half_raw(__float2half_rn(x)).x;
    }
};

struct Bfloat16 {
    typedef uint16_t Bits;
    typedef float Work;

    RONDEL_INLINE Work decode(Bits bits)
    {
        return bits_as<Work>(uint32_t(bits) << 16);
    }

    /* Only sm_80 and later have an instruction that rounds to bfloat16. */
    RONDEL_INLINE Bits encode(Work x)
    {
        const uint32_t bits = bits_as<uint32_t>(x);

        return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    }
};

#endif
