/* The kernels that round float32 to 8 bits and back, as docs/numerics.md
 * specifies. A scale is a power of two, so scaling is exact. */
#ifndef RONDEL_OPS_CUDA_KERNELS_INT8_CUH
#define RONDEL_OPS_CUDA_KERNELS_INT8_CUH

#include "ops/cuda/kernels/move.cuh"

/* One thread has a whole block, so that threads need not cooperate. */
struct Block {
    static constexpr unsigned count = RONDEL_INT8_BLOCK;
    static constexpr unsigned words = count * sizeof(float) / sizeof(Word);
    float at[count];
};

struct Codes {
    static constexpr unsigned words = Block::count / sizeof(Word);
    int8_t at[Block::count];
};

constexpr uint32_t magnitude_bits = 0x7fffffff, infinity_bits = 0x7f800000;

/* Where a block's exponent and codes are. */
struct Rounded {
    uint64_t exponent, codes;

    __device__ Rounded(const rondel_int8_args &args, uint32_t window,
                       uint32_t block)
    {
        exponent =
            args.rounded + window * RONDEL_INT8_WINDOW_BYTES(args.blocks);
        codes = exponent + RONDEL_INT8_CODES_OFFSET(args.blocks) +
                block * Block::count;
        exponent += block;
    }
};

RONDEL_INLINE float power_of_two(uint32_t biased_exponent)
{
    return bits_as<float>(biased_exponent << 23);
}

RONDEL_INLINE Block load_block(uint64_t address)
{
    return bits_as<Block>(load_whole<Block::words>(address));
}

RONDEL_INLINE void add_block(Block &block, const Block &other)
{
    RONDEL_UNROLL
    for (unsigned i = 0; i < block.count; i++)
        block.at[i] = add(block.at[i], other.at[i]);
}

/* Returns the bits of a magnitude, cut to the codes' range. A value that is not
 * finite counts as 0. */
RONDEL_INLINE uint32_t size_of(float x)
{
    const uint32_t size = bits_as<uint32_t>(x) & magnitude_bits;
    const uint32_t limit = RONDEL_INT8_LIMIT_BITS;

    return size >= infinity_bits ? 0 : size < limit ? size : limit;
}

RONDEL_INLINE uint32_t exponent_of(const Block &block)
{
    uint32_t largest = 0;

    RONDEL_UNROLL
    for (unsigned i = 0; i < block.count; i++)
        largest =
            size_of(block.at[i]) > largest ? size_of(block.at[i]) : largest;
    return RONDEL_INT8_EXPONENT(largest);
}

/* Returns the code, and leaves the error in `x`. Adding `rounder` rounds to an
 * integer, which the low bits of the sum then hold. */
RONDEL_INLINE int8_t encode(float &x, uint32_t exponent)
{
    const float rounder = 0x1.8p23F;
    const uint32_t bits = bits_as<uint32_t>(x), sign = bits & ~magnitude_bits;
    const float within = bits_as<float>(sign | size_of(x));
    const float rounded =
        add(multiply(within, power_of_two(254 - exponent)), rounder);

    if (bits - sign >= infinity_bits) {
        x = 0;
        if (bits - sign > infinity_bits)
            return RONDEL_INT8_NAN;
        return sign ? -RONDEL_INT8_INFINITY : RONDEL_INT8_INFINITY;
    }
    x = __fsub_rn(x, multiply(add(rounded, -rounder), power_of_two(exponent)));
    return int8_t(bits_as<uint32_t>(rounded));
}

RONDEL_KERNEL rondel_quantize(const rondel_int8_args args)
{
    const uint32_t index = blockIdx.x * RONDEL_BLOCK_THREADS + threadIdx.x;
    const uint64_t residual = args.residual + index * sizeof(Block);

    if (index >= args.windows * args.blocks)
        return;

    const Rounded to(args, index / args.blocks, index % args.blocks);
    Block block = load_block(args.floats + index * sizeof(Block));
    Codes codes;

    if (args.feeds_back)
        add_block(block, load_block(residual));

    const uint32_t exponent = exponent_of(block);

    RONDEL_UNROLL
    for (unsigned i = 0; i < block.count; i++)
        codes.at[i] = encode(block.at[i], exponent);
    store<uint8_t>(to.exponent, uint8_t(exponent));
    store_whole(to.codes, bits_as<Words<Codes::words>>(codes));
    if (!args.feeds_back)
        add_block(block, load_block(residual));
    store_whole(residual, bits_as<Words<Block::words>>(block));
}

/* Multiplying by infinity gives both infinities, and from 0 it gives NaN. */
RONDEL_INLINE float decode(int32_t code, uint32_t exponent)
{
    const bool special =
        code >= RONDEL_INT8_INFINITY || code <= -RONDEL_INT8_INFINITY;

    return multiply(float(code == RONDEL_INT8_NAN ? 0 : code),
                    power_of_two(special ? 255 : exponent));
}

/* Each thread writes one word. */
RONDEL_KERNEL rondel_dequantize(const rondel_int8_args args)
{
    const uint32_t index = blockIdx.x * RONDEL_BLOCK_THREADS + threadIdx.x;
    const uint32_t block = index / Block::words, word = index % Block::words;
    Lanes<float> sum = {};
    Lanes<uint32_t> result;

    if (block >= args.windows * args.blocks)
        return;
    RONDEL_NO_UNROLL
    for (uint32_t source = 0; source < args.sources; source++) {
        const Rounded from(args, block / args.blocks + source,
                           block % args.blocks);
        const uint32_t exponent = load<uint8_t>(from.exponent);
        const uint32_t codes = load<uint32_t>(from.codes + word * sum.count);

        RONDEL_UNROLL
        for (unsigned i = 0; i < sum.count; i++)
            sum.at[i] =
                add(sum.at[i], decode(int8_t(codes >> 8 * i), exponent));
    }
    RONDEL_UNROLL
    for (unsigned i = 0; i < sum.count; i++)
        result.at[i] = Float32::encode(multiply(
            divide(sum.at[i], float(args.divisor)), float(args.postscale)));
    store<Word>(args.floats + index * sizeof(Word), bits_as<Word>(result));
}

#endif
