/* The kernels that reduce fusion buffers, as docs/numerics.md specifies. */
#ifndef RONDEL_OPS_CUDA_KERNELS_REDUCE_CUH
#define RONDEL_OPS_CUDA_KERNELS_REDUCE_CUH

#include "core/rondel.h"
#include "ops/cuda/kernels/word.cuh"

/* Floating and Integral each scale an element into the working type, combine
 * two such values, and round the total back to an element. */
template <typename Format> struct Floating {
    typedef typename Format::Bits Element;
    typedef typename Format::Work Work;

    RONDEL_INLINE Work contribute(Element x, const rondel_reduce_args &args)
    {
        return multiply(Format::decode(x), Work(args.prescale));
    }

    /* Tells whether a is below b, where -0 counts as below +0. */
    RONDEL_INLINE bool below(Work a, Work b)
    {
        return a < b || (a == b && signbit(a));
    }

    template <rondel_op op> RONDEL_INLINE Work combine(Work a, Work b)
    {
        if (op == RONDEL_MIN)
            return a != a || below(a, b) ? a : b;
        if (op == RONDEL_MAX)
            return a != a || below(b, a) ? a : b;
        return op == RONDEL_PRODUCT ? multiply(a, b) : add(a, b);
    }

    RONDEL_INLINE Element finish(Work x, const rondel_reduce_args &args)
    {
        if (args.op == RONDEL_AVERAGE)
            x = divide(x, Work(args.divisor));
        return Format::encode(multiply(x, Work(args.postscale)));
    }
};

/* Wide holds the exact sum of all ranks' values. */
template <typename T, typename Wide> struct Integral {
    typedef T Element;
    typedef Wide Work;

    static constexpr bool is_signed = T(-1) < T(1);
    static constexpr T highest = T(~0ULL >> (64 - 8 * sizeof(T) + is_signed));
    static constexpr T lowest = T(~highest);

    RONDEL_INLINE T scale(T x, double factor)
    {
        if (factor == 1)
            return x;

        const double product = multiply(double(x), factor);

        if (product >= double(highest))
            return highest;
        return product <= double(lowest) ? lowest : T(product);
    }

    RONDEL_INLINE Work contribute(T x, const rondel_reduce_args &args)
    {
        return scale(x, args.prescale);
    }

    template <rondel_op op> RONDEL_INLINE Work combine(Work a, Work b)
    {
        if (op == RONDEL_MIN)
            return T(a) < T(b) ? a : b;
        if (op == RONDEL_MAX)
            return T(a) > T(b) ? a : b;
        return op == RONDEL_PRODUCT ? T(uint64_t(a) * uint64_t(b)) : a + b;
    }

    RONDEL_INLINE T finish(Work x, const rondel_reduce_args &args)
    {
        if (args.op == RONDEL_AVERAGE)
            x /= Work(args.divisor);
        return scale(T(x), args.postscale);
    }
};

template <typename Math> struct Totals {
    typedef Lanes<typename Math::Element> Elements;
    typename Math::Work at[Elements::count];
};

template <typename Math>
RONDEL_INLINE Totals<Math> contribution(const rondel_reduce_args &args,
                                        uint32_t rank, uint64_t byte)
{
    const uint64_t source =
        args.from[args.stride ? 0 : rank] + rank * args.stride;
    const auto elements =
        bits_as<typename Totals<Math>::Elements>(load<Word>(source + byte));
    Totals<Math> values;

    RONDEL_UNROLL
    for (unsigned i = 0; i < elements.count; i++)
        values.at[i] = Math::contribute(elements.at[i], args);
    return values;
}

template <typename Math, rondel_op op>
RONDEL_INLINE void accumulate(Totals<Math> &totals, const Totals<Math> &values)
{
    RONDEL_UNROLL
    for (unsigned i = 0; i < Totals<Math>::Elements::count; i++)
        totals.at[i] = Math::template combine<op>(totals.at[i], values.at[i]);
}

template <typename Math>
RONDEL_INLINE Totals<Math> fold(const rondel_reduce_args &args, uint64_t byte)
{
    auto totals = contribution<Math>(args, 0, byte);

    for (uint32_t rank = 1; rank < args.ranks; rank++) {
        const auto values = contribution<Math>(args, rank, byte);

        if (args.op == RONDEL_MIN)
            accumulate<Math, RONDEL_MIN>(totals, values);
        else if (args.op == RONDEL_MAX)
            accumulate<Math, RONDEL_MAX>(totals, values);
        else if (args.op == RONDEL_PRODUCT)
            accumulate<Math, RONDEL_PRODUCT>(totals, values);
        else
            accumulate<Math, RONDEL_SUM>(totals, values);
    }
    return totals;
}

template <typename Math>
RONDEL_INLINE void reduce(const rondel_reduce_args &args)
{
    const uint32_t word = blockIdx.x * RONDEL_BLOCK_THREADS + threadIdx.x;
    const uint64_t byte = word * sizeof(Word);

    if (word >= args.words)
        return;

    const auto totals = fold<Math>(args, byte);
    typename Totals<Math>::Elements results;

    RONDEL_UNROLL
    for (unsigned i = 0; i < results.count; i++)
        results.at[i] = Math::finish(totals.at[i], args);
    store<Word>(args.to + byte, bits_as<Word>(results));
}

#define RONDEL_REDUCE_KERNEL(dtype, ...)                                       \
    extern "C" __global__ void rondel_reduce_##dtype(                          \
        const rondel_reduce_args args)                                         \
    {                                                                          \
        reduce<__VA_ARGS__>(args);                                             \
    }

RONDEL_REDUCE_KERNEL(float32, Floating<Float32>)
RONDEL_REDUCE_KERNEL(float64, Floating<Float64>)
RONDEL_REDUCE_KERNEL(float16, Floating<Float16>)
RONDEL_REDUCE_KERNEL(bfloat16, Floating<Bfloat16>)
RONDEL_REDUCE_KERNEL(int8, Integral<int8_t, int32_t>)
RONDEL_REDUCE_KERNEL(int16, Integral<int16_t, int32_t>)
RONDEL_REDUCE_KERNEL(int32, Integral<int32_t, int64_t>)
RONDEL_REDUCE_KERNEL(int64, Integral<int64_t, __int128>)
RONDEL_REDUCE_KERNEL(uint8, Integral<uint8_t, uint32_t>)
RONDEL_REDUCE_KERNEL(uint16, Integral<uint16_t, uint32_t>)
RONDEL_REDUCE_KERNEL(uint32, Integral<uint32_t, uint64_t>)
RONDEL_REDUCE_KERNEL(uint64, Integral<uint64_t, unsigned __int128>)

#endif
