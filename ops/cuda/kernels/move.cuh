/* The kernels that pack tensors into a fusion buffer and unpack them again. */
#ifndef RONDEL_OPS_CUDA_KERNELS_MOVE_CUH
#define RONDEL_OPS_CUDA_KERNELS_MOVE_CUH

#include "ops/cuda/kernels/norm.cuh"
#include "ops/cuda/kernels/word.cuh"

template <typename Unit>
RONDEL_INLINE Word load_units(uint64_t address, uint32_t bytes)
{
    Lanes<Unit> units = {};

    RONDEL_UNROLL
    for (unsigned i = 0; i < units.count; i++)
        if (i * sizeof(Unit) < bytes)
            units.at[i] = load<Unit>(address + i * sizeof(Unit));
    return bits_as<Word>(units);
}

template <typename Unit>
RONDEL_INLINE void store_units(uint64_t address, uint32_t bytes, Word word)
{
    const auto units = bits_as<Lanes<Unit>>(word);

    RONDEL_UNROLL
    for (unsigned i = 0; i < units.count; i++)
        if (i * sizeof(Unit) < bytes)
            store<Unit>(address + i * sizeof(Unit), units.at[i]);
}

/* Loads up to one word with the widest accesses that the address and size
 * allow. Both are known to be multiples of `grain`. */
template <unsigned grain>
RONDEL_INLINE Word load_part(uint64_t address, uint32_t bytes)
{
    const uint32_t low_bits = uint32_t(address) | bytes;

    if (grain >= 4 || low_bits % 4 == 0)
        return load_units<uint32_t>(address, bytes);
    if (grain >= 2 || low_bits % 2 == 0)
        return load_units<uint16_t>(address, bytes);
    return load_units<uint8_t>(address, bytes);
}

template <unsigned grain>
RONDEL_INLINE void store_part(uint64_t address, uint32_t bytes, Word word)
{
    const uint32_t low_bits = uint32_t(address) | bytes;

    if (grain >= 4 || low_bits % 4 == 0)
        store_units<uint32_t>(address, bytes, word);
    else if (grain >= 2 || low_bits % 2 == 0)
        store_units<uint16_t>(address, bytes, word);
    else
        store_units<uint8_t>(address, bytes, word);
}

/* The source or destination words that correspond to one word on the wire. */
template <unsigned count> struct Words {
    Word at[count];
};

template <unsigned count>
RONDEL_INLINE Words<count> load_whole(uint64_t address)
{
    Words<count> words;

    RONDEL_UNROLL
    for (unsigned i = 0; i < count; i++)
        words.at[i] = load<Word>(address + i * sizeof(Word));
    return words;
}

template <unsigned count>
RONDEL_INLINE void store_whole(uint64_t address, const Words<count> &words)
{
    RONDEL_UNROLL
    for (unsigned i = 0; i < count; i++)
        store<Word>(address + i * sizeof(Word), words.at[i]);
}

/* Returns how many of `bytes` fall into the word at `index`. */
RONDEL_INLINE uint32_t bytes_in_word(uint32_t bytes, unsigned index)
{
    const uint32_t before = index * RONDEL_WORD_BYTES;
    const uint32_t left = bytes > before ? bytes - before : 0;

    return left < sizeof(Word) ? left : sizeof(Word);
}

/* A codec converts `from` source words into `to` destination words. `grain` is
 * the size of an element on the wire. */
struct Copy {
    static constexpr unsigned from = 1, to = 1, grain = 1;

    RONDEL_INLINE Words<1> convert(const Words<1> &words, float /* scale */)
    {
        return words;
    }
};

struct Floats {
    uint32_t at[Lanes<uint16_t>::count];
};

template <typename Format> struct Narrow {
    static constexpr unsigned from = 2, to = 1, grain = 2;

    RONDEL_INLINE Words<1> convert(const Words<2> &words, float scale)
    {
        const auto floats = bits_as<Floats>(words);
        Lanes<uint16_t> halves;

        RONDEL_UNROLL
        for (unsigned i = 0; i < halves.count; i++)
            halves.at[i] =
                Format::encode(multiply(Float32::decode(floats.at[i]), scale));
        return bits_as<Words<1>>(halves);
    }
};

template <typename Format> struct Widen {
    static constexpr unsigned from = 1, to = 2, grain = 2;

    RONDEL_INLINE Words<2> convert(const Words<1> &words, float scale)
    {
        const auto halves = bits_as<Lanes<uint16_t>>(words);
        Floats floats;

        RONDEL_UNROLL
        for (unsigned i = 0; i < halves.count; i++)
            floats.at[i] =
                Float32::encode(multiply(Format::decode(halves.at[i]), scale));
        return bits_as<Words<2>>(floats);
    }
};

/* The part of a tile that one thread moves. */
struct ThreadWork {
    rondel_move_piece piece;
    uint32_t first_byte; /* on the wire, from the start of the piece */
    float scale;

    __device__ uint64_t byte_at(unsigned step) const
    {
        return first_byte + step * RONDEL_BLOCK_THREADS * RONDEL_WORD_BYTES;
    }
};

/* Shows words to the meter, and tells whether they must be stored too. */
template <typename Meter, unsigned count>
RONDEL_INLINE bool measure(const ThreadWork &work, const Words<count> &words,
                           Meter &meter)
{
    RONDEL_UNROLL
    for (unsigned i = 0; i < count; i++)
        meter.see(words.at[i]);
    return !Meter::measures || work.piece.from != work.piece.to;
}

/* All loads come before the first store, so that they are in flight at once. */
template <typename Codec, typename Meter>
RONDEL_INLINE void move_whole_words(const ThreadWork &work, Meter &meter)
{
    Words<Codec::from> words[RONDEL_TILE_STEPS] = {};

    RONDEL_UNROLL
    for (unsigned step = 0; step < RONDEL_TILE_STEPS; step++) {
        const uint64_t byte = work.byte_at(step);

        if (byte + sizeof(Word) <= work.piece.wire_bytes)
            words[step] =
                load_whole<Codec::from>(work.piece.from + byte * Codec::from);
    }
    RONDEL_UNROLL
    for (unsigned step = 0; step < RONDEL_TILE_STEPS; step++) {
        const uint64_t byte = work.byte_at(step);

        if (byte + sizeof(Word) > work.piece.wire_bytes)
            break;

        const auto converted = Codec::convert(words[step], work.scale);

        if (measure(work, converted, meter))
            store_whole(work.piece.to + byte * Codec::to, converted);
    }
}

/* Moves one word of a misaligned tensor, or a tensor's partial last word. */
template <typename Codec, typename Meter>
RONDEL_INLINE void move_partial_word(const ThreadWork &work, uint64_t byte,
                                     Meter &meter)
{
    const uint32_t bytes = bytes_in_word(work.piece.wire_bytes - byte, 0);
    const uint64_t from = work.piece.from + byte * Codec::from;
    const uint64_t to = work.piece.to + byte * Codec::to;
    Words<Codec::from> words;

    RONDEL_UNROLL
    for (unsigned i = 0; i < Codec::from; i++)
        words.at[i] = load_part<Codec::grain * Codec::from>(
            from + i * sizeof(Word), bytes_in_word(bytes * Codec::from, i));

    const auto converted = Codec::convert(words, work.scale);

    if (!measure(work, converted, meter))
        return;
    RONDEL_UNROLL
    for (unsigned i = 0; i < Codec::to; i++)
        store_part<Codec::grain * Codec::to>(
            to + i * sizeof(Word), bytes_in_word(bytes * Codec::to, i),
            converted.at[i]);
}

template <typename Codec, typename Meter>
RONDEL_INLINE void move_tile(const ThreadWork &work, Meter &meter)
{
    const uint32_t end = work.piece.wire_bytes;
    uint32_t first_partial_byte = 0;

    if ((work.piece.from | work.piece.to) % sizeof(Word) == 0) {
        move_whole_words<Codec>(work, meter);
        first_partial_byte = end - end % sizeof(Word);
    }
    RONDEL_NO_UNROLL
    for (unsigned step = 0;
         step < RONDEL_TILE_STEPS && work.byte_at(step) < end; step++)
        if (work.byte_at(step) >= first_partial_byte)
            move_partial_word<Codec>(work, work.byte_at(step), meter);
}

/* It may write whole words, because its destination is a fusion buffer. */
RONDEL_INLINE void fill_tile(const ThreadWork &work, uint64_t pattern)
{
    const Lanes<uint64_t> word = {{pattern, pattern}};

    for (unsigned step = 0; step < RONDEL_TILE_STEPS; step++)
        if (work.byte_at(step) < work.piece.wire_bytes)
            store<Word>(work.piece.to + work.byte_at(step),
                        bits_as<Word>(word));
}

RONDEL_INLINE ThreadWork find_work(const rondel_move_args &args, uint32_t tile)
{
    uint32_t low = 0, high = args.piece_count;

    while (high - low > 1) {
        const uint32_t middle = (low + high) / 2;

        if (args.pieces[middle].first_tile <= tile)
            low = middle;
        else
            high = middle;
    }
    tile -= args.pieces[low].first_tile;
    return {args.pieces[low],
            tile * RONDEL_TILE_BYTES + threadIdx.x * RONDEL_WORD_BYTES,
            float(args.scale)};
}

/* A block takes consecutive tiles, so the blocks of a small grid are spread
 * over all the pieces, and read from all peers at once. */
template <typename Visit>
RONDEL_INLINE void for_each_tile(const rondel_move_args &args, Visit visit)
{
    const rondel_move_piece &last = args.pieces[args.piece_count - 1];
    const uint32_t tiles =
        last.first_tile + (last.wire_bytes - 1) / RONDEL_TILE_BYTES + 1;
    const uint32_t run = (tiles - 1) / gridDim.x + 1;
    const uint32_t first = blockIdx.x * run;

    RONDEL_NO_UNROLL
    for (uint32_t i = first; i < first + run && i < tiles; i++) {
        const uint32_t tile = i + args.first_block_tile;

        visit(find_work(args, tile < tiles ? tile : tile - tiles));
    }
}

RONDEL_KERNEL rondel_fill(const rondel_move_args args)
{
    for_each_tile(
        args, [&](const ThreadWork &work) { fill_tile(work, args.pattern); });
}

template <typename Codec, typename Meter>
RONDEL_INLINE void move(const rondel_move_args &args)
{
    Meter meter = {};

    for_each_tile(
        args, [&](const ThreadWork &work) { move_tile<Codec>(work, meter); });
    if (args.norm)
        meter.report(args.norm);
}

#define RONDEL_MOVE_KERNEL(name, Codec, Meter)                                 \
    RONDEL_KERNEL rondel_##name(const rondel_move_args args)                   \
    {                                                                          \
        move<Codec, Meter>(args);                                              \
    }

RONDEL_MOVE_KERNEL(copy, Copy, NoMeter)
RONDEL_MOVE_KERNEL(narrow_float16, Narrow<Float16>, NoMeter)
RONDEL_MOVE_KERNEL(narrow_bfloat16, Narrow<Bfloat16>, NoMeter)
RONDEL_MOVE_KERNEL(widen_float16, Widen<Float16>, NoMeter)
RONDEL_MOVE_KERNEL(widen_bfloat16, Widen<Bfloat16>, NoMeter)
RONDEL_MOVE_KERNEL(measure_copy_float32, Copy, NormMeter<Float32>)
RONDEL_MOVE_KERNEL(measure_copy_float16, Copy, NormMeter<Float16>)
RONDEL_MOVE_KERNEL(measure_copy_bfloat16, Copy, NormMeter<Bfloat16>)
RONDEL_MOVE_KERNEL(measure_widen_float16, Widen<Float16>, NormMeter<Float32>)
RONDEL_MOVE_KERNEL(measure_widen_bfloat16, Widen<Bfloat16>, NormMeter<Float32>)

#endif
