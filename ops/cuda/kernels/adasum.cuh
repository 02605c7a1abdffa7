/* The kernels of Adasum, as docs/numerics.md specifies. Threads cannot
 * cooperate, so each step of the sums is a kernel of its own. */
#ifndef RONDEL_OPS_CUDA_KERNELS_ADASUM_CUH
#define RONDEL_OPS_CUDA_KERNELS_ADASUM_CUH

#include "ops/cuda/kernels/word.cuh"

constexpr uint32_t dot_sums = sizeof(rondel_adasum_dots) / sizeof(double);

RONDEL_INLINE uint32_t thread_index()
{
    return blockIdx.x * RONDEL_BLOCK_THREADS + threadIdx.x;
}

template <typename Format>
RONDEL_INLINE double load_number(uint64_t base, uint32_t index)
{
    typedef typename Format::Bits Bits;

    return Format::decode(load<Bits>(base + index * sizeof(Bits)));
}

/* A 16-bit type is rounded by way of float32. */
template <typename Format>
RONDEL_INLINE void store_number(uint64_t base, uint32_t index, double x)
{
    typedef typename Format::Bits Bits;

    store<Bits>(base + index * sizeof(Bits),
                Format::encode(typename Format::Work(x)));
}

/* One block of a piece, as a range of the window's elements. */
struct AdasumBlock {
    uint32_t piece = 0, start, end;

    __device__ AdasumBlock(const rondel_adasum_args &args, uint32_t block)
    {
        uint32_t high = args.piece_count;

        while (high - piece > 1) {
            const uint32_t middle = (piece + high) / 2;

            if (args.starts[middle].block <= block)
                piece = middle;
            else
                high = middle;
        }
        start = args.starts[piece].offset +
                (block - args.starts[piece].block) * RONDEL_ADASUM_BLOCK;
        end = args.starts[piece + 1].offset;
        if (end - start > RONDEL_ADASUM_BLOCK)
            end = start + RONDEL_ADASUM_BLOCK;
    }
};

/* A thread sums one lane of one block. */
template <typename Format>
RONDEL_INLINE void adasum_dot(const rondel_adasum_args &args)
{
    const uint32_t block = thread_index() / RONDEL_ADASUM_LANES;
    const uint32_t lane = thread_index() % RONDEL_ADASUM_LANES;
    const uint32_t first_sum = block * dot_sums + lane;
    double ab = 0, aa = 0, bb = 0;

    if (block >= args.starts[args.piece_count].block)
        return;

    const AdasumBlock range(args, block);

    for (uint32_t i = range.start + lane; i < range.end;
         i += RONDEL_ADASUM_LANES) {
        const double a = load_number<Format>(args.a, i);
        const double b = load_number<Format>(args.b, i);

        ab = add(ab, multiply(a, b));
        aa = add(aa, multiply(a, a));
        bb = add(bb, multiply(b, b));
    }
    store_number<Float64>(args.block_dots, first_sum, ab);
    store_number<Float64>(args.block_dots, first_sum + RONDEL_ADASUM_LANES, aa);
    store_number<Float64>(args.block_dots, first_sum + 2 * RONDEL_ADASUM_LANES,
                          bb);
}

/* A thread adds up one of the sums over a piece's blocks. */
RONDEL_KERNEL rondel_adasum_total(const rondel_adasum_args args)
{
    const uint32_t piece = thread_index() / dot_sums;
    const uint32_t sum = thread_index() % dot_sums;

    if (piece >= args.piece_count)
        return;

    double total =
        args.continues ? load_number<Float64>(args.dots, thread_index()) : 0;

    for (uint32_t block = args.starts[piece].block;
         block < args.starts[piece + 1].block; block++)
        total = add(total, load_number<Float64>(args.block_dots,
                                                block * dot_sums + sum));
    store_number<Float64>(args.dots, thread_index(), total);
}

RONDEL_INLINE double sum_of_lanes(uint64_t dots, uint32_t first)
{
    double sum = 0;

    RONDEL_NO_UNROLL
    for (uint32_t lane = 0; lane < RONDEL_ADASUM_LANES; lane++)
        sum = add(sum, load_number<Float64>(dots, first + lane));
    return sum;
}

/* A thread computes one of a piece's two factors. */
RONDEL_KERNEL rondel_adasum_factor(const rondel_adasum_args args)
{
    const uint32_t piece = thread_index() / 2, side = thread_index() % 2;

    if (piece >= args.piece_count)
        return;

    const double product = sum_of_lanes(args.dots, piece * dot_sums);
    const double squares = sum_of_lanes(
        args.dots, piece * dot_sums + (1 + side) * RONDEL_ADASUM_LANES);

    store_number<Float64>(
        args.factors, thread_index(),
        squares < RONDEL_ADASUM_LEAST_SQUARES
            ? 1
            : add(1.0, multiply(divide(product, squares), -0.5)));
}

/* Each block of the grid combines one block of a piece. */
template <typename Format>
RONDEL_INLINE void adasum_combine(const rondel_adasum_args &args)
{
    const AdasumBlock range(args, blockIdx.x);
    const double of_a = load_number<Float64>(args.factors, 2 * range.piece);
    const double of_b = load_number<Float64>(args.factors, 2 * range.piece + 1);

    RONDEL_NO_UNROLL
    for (uint32_t i = range.start + threadIdx.x; i < range.end;
         i += RONDEL_BLOCK_THREADS)
        store_number<Format>(
            args.a, i,
            add(multiply(load_number<Format>(args.a, i), of_a),
                multiply(load_number<Format>(args.b, i), of_b)));
}

#define RONDEL_ADASUM_KERNELS(name, Format)                                    \
    RONDEL_KERNEL rondel_adasum_dot_##name(const rondel_adasum_args args)      \
    {                                                                          \
        adasum_dot<Format>(args);                                              \
    }                                                                          \
    RONDEL_KERNEL rondel_adasum_combine_##name(const rondel_adasum_args args)  \
    {                                                                          \
        adasum_combine<Format>(args);                                          \
    }

RONDEL_ADASUM_KERNELS(float32, Float32)
RONDEL_ADASUM_KERNELS(float64, Float64)
RONDEL_ADASUM_KERNELS(float16, Float16)
RONDEL_ADASUM_KERNELS(bfloat16, Bfloat16)

#endif
