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
                                        Word word)
{
    const auto elements = bits_as<typename Totals<Math>::Elements>(word);
    Totals<Math> values;

    RONDEL_UNROLL
    for (unsigned i = 0; i < elements.count; i++)
        values.at[i] = Math::contribute(elements.at[i], args);
    return values;
}

template <typename Math, rondel_op op>
RONDEL_INLINE void combine(Totals<Math> &totals, const Totals<Math> &values)
{
    RONDEL_UNROLL
    for (unsigned i = 0; i < Totals<Math>::Elements::count; i++)
        totals.at[i] = Math::template combine<op>(totals.at[i], values.at[i]);
}

template <typename Math>
RONDEL_INLINE void accumulate(const rondel_reduce_args &args, uint32_t rank,
                              Totals<Math> &totals, const Totals<Math> &values)
{
    if (rank == 0)
        totals = values;
    else if (args.op == RONDEL_MIN)
        combine<Math, RONDEL_MIN>(totals, values);
    else if (args.op == RONDEL_MAX)
        combine<Math, RONDEL_MAX>(totals, values);
    else if (args.op == RONDEL_PRODUCT)
        combine<Math, RONDEL_PRODUCT>(totals, values);
    else
        combine<Math, RONDEL_SUM>(totals, values);
}

template <typename Math>
RONDEL_INLINE Word result(const rondel_reduce_args &args,
                          const Totals<Math> &totals)
{
    typename Totals<Math>::Elements elements;

    RONDEL_UNROLL
    for (unsigned i = 0; i < elements.count; i++)
        elements.at[i] = Math::finish(totals.at[i], args);
    return bits_as<Word>(elements);
}

/* A thread reads one word from every rank in order, and then its next word. */
struct Cursor {
    uint32_t word, rank;

    __device__ uint64_t byte() const
    {
        return word * sizeof(Word);
    }

    __device__ uint64_t source(const rondel_reduce_args &args) const
    {
        return args.from[args.stride ? 0 : rank] + rank * args.stride + byte();
    }

    __device__ void advance(const rondel_reduce_args &args)
    {
        if (++rank < args.ranks)
            return;
        rank = 0;
        word += gridDim.x * RONDEL_BLOCK_THREADS;
    }
};

/* The words that a thread has in flight at once. There are as many with two
 * ranks as with eight, so a few blocks cover the latency of a peer's memory. */
struct Loads {
    static constexpr unsigned count = RONDEL_REDUCE_LOADS;
    Word at[count];

    __device__ Loads(const rondel_reduce_args &args, Cursor next) : at()
    {
        RONDEL_UNROLL
        for (unsigned i = 0; i < count; i++, next.advance(args))
            if (next.word < args.words)
                at[i] = load<Word>(next.source(args));
    }

    /* Registers cannot be indexed by a variable, so the words move up. */
    __device__ Word pop()
    {
        const Word first = at[0];

        RONDEL_UNROLL
        for (unsigned i = 1; i < count; i++)
            at[i - 1] = at[i];
        return first;
    }
};

template <typename Math>
RONDEL_INLINE void reduce(const rondel_reduce_args &args)
{
    Cursor at = {blockIdx.x * RONDEL_BLOCK_THREADS + threadIdx.x, 0};
    Totals<Math> totals = {};

    while (at.word < args.words) {
        Loads loads(args, at);

        RONDEL_NO_UNROLL
        for (unsigned i = 0; i < loads.count && at.word < args.words; i++) {
            accumulate(args, at.rank, totals,
                       contribution<Math>(args, loads.pop()));
            if (at.rank == args.ranks - 1)
                store<Word>(args.to + at.byte(), result(args, totals));
            at.advance(args);
        }
    }
}

#define RONDEL_REDUCE_KERNEL(dtype, ...)                                       \
    RONDEL_KERNEL rondel_reduce_##dtype(const rondel_reduce_args args)         \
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
