/* Adds up squares for a rondel_norm, as docs/numerics.md specifies. */
#ifndef RONDEL_OPS_CUDA_KERNELS_NORM_CUH
#define RONDEL_OPS_CUDA_KERNELS_NORM_CUH

#include "core/rondel.h"
#include "ops/cuda/kernels/word.cuh"

/* A meter sees every word that one thread writes. This one ignores them. */
struct NoMeter {
    static constexpr bool measures = false;

    __device__ void see(Word /* word */)
    {
    }

    __device__ void report(uint64_t /* norm */)
    {
    }
};

/* Only the squares within a word are added as floats. From there on the sums
 * are integers, so it does not matter which thread sees which word. */
template <typename Format> struct NormMeter {
    static constexpr bool measures = true;
    uint64_t digits[RONDEL_NORM_DIGITS];

    __device__ void see(Word word)
    {
        const auto elements = bits_as<Lanes<typename Format::Bits>>(word);
        float sum = 0;

        RONDEL_UNROLL
        for (unsigned i = 0; i < elements.count; i++) {
            const float x = Format::decode(elements.at[i]);

            sum = add(sum, multiply(x, x));
        }
        add_exactly(Float32::encode(sum));
    }

    /* A float is its significand times 2^(exponent - 150). Read in that way, an
     * infinity or a NaN is at least 2^128, which no finite float reaches. */
    __device__ void add_exactly(uint32_t bits)
    {
        const uint32_t exponent = bits >> 23, place = exponent / 32;
        const uint32_t significand =
            exponent ? (bits & 0x7fffff) | 0x800000 : 2 * bits;
        const uint64_t shifted = uint64_t(significand) << exponent % 32;
        const uint32_t low = uint32_t(shifted), high = uint32_t(shifted >> 32);

        RONDEL_UNROLL
        for (unsigned i = 0; i < RONDEL_NORM_DIGITS; i++)
            digits[i] += i == place ? low : i == place + 1 ? high : 0;
    }

    /* The columns keep the threads from all queueing at one address. */
    __device__ void report(uint64_t norm)
    {
        const uint32_t column = threadIdx.x % RONDEL_NORM_COLUMNS;

        RONDEL_UNROLL
        for (unsigned i = 0; i < RONDEL_NORM_DIGITS; i++)
            if (digits[i] != 0)
                add_atomically(norm + (i * RONDEL_NORM_COLUMNS + column) *
                                          sizeof(uint64_t),
                               digits[i]);
    }
};

#endif
