/* Declares the kernels' names and arguments for both host and device code. */
#ifndef RONDEL_OPS_CUDA_KERNELS_KERNELS_H
#define RONDEL_OPS_CUDA_KERNELS_KERNELS_H

#include "ops/cpu/adasum_format.h"
#include "ops/cpu/int8_format.h"

#include <stdint.h>

/* Each kernel is named rondel_<name> in the module. Move kernels take a
 * rondel_move_args, and those that measure also add the squares of what they
 * write to a norm. Reductions take a rondel_reduce_args, and are listed in the
 * order of rondel_dtype. The kernels for 8 bits take a rondel_int8_args, and
 * those of Adasum a rondel_adasum_args. */
#define RONDEL_CUDA_MOVES(X)                                                   \
    X(copy)                                                                    \
    X(fill)                                                                    \
    X(narrow_float16)                                                          \
    X(narrow_bfloat16)                                                         \
    X(widen_float16)                                                           \
    X(widen_bfloat16)                                                          \
    X(measure_copy_float32)                                                    \
    X(measure_copy_float16)                                                    \
    X(measure_copy_bfloat16)                                                   \
    X(measure_widen_float16)                                                   \
    X(measure_widen_bfloat16)
#define RONDEL_CUDA_REDUCTIONS(X)                                              \
    X(reduce_float32)                                                          \
    X(reduce_float64)                                                          \
    X(reduce_float16)                                                          \
    X(reduce_bfloat16)                                                         \
    X(reduce_int8)                                                             \
    X(reduce_int16)                                                            \
    X(reduce_int32)                                                            \
    X(reduce_int64)                                                            \
    X(reduce_uint8)                                                            \
    X(reduce_uint16)                                                           \
    X(reduce_uint32)                                                           \
    X(reduce_uint64)
#define RONDEL_CUDA_INT8(X) X(quantize) X(dequantize)
#define RONDEL_CUDA_ADASUM(X)                                                  \
    X(adasum_dot_float32)                                                      \
    X(adasum_dot_float64)                                                      \
    X(adasum_dot_float16)                                                      \
    X(adasum_dot_bfloat16)                                                     \
    X(adasum_total)                                                            \
    X(adasum_factor)                                                           \
    X(adasum_combine_float32)                                                  \
    X(adasum_combine_float64)                                                  \
    X(adasum_combine_float16)                                                  \
    X(adasum_combine_bfloat16)
#define RONDEL_CUDA_KERNELS(X)                                                 \
    RONDEL_CUDA_MOVES(X)                                                       \
    RONDEL_CUDA_REDUCTIONS(X) RONDEL_CUDA_INT8(X) RONDEL_CUDA_ADASUM(X)

enum {
    RONDEL_WORD_BYTES = 16, /* A "word" is the widest memory access. */
    RONDEL_BLOCK_THREADS = 512,
    RONDEL_TILE_STEPS = 4, /* words that one thread moves in a tile */
    RONDEL_TILE_BYTES =
        RONDEL_WORD_BYTES * RONDEL_BLOCK_THREADS * RONDEL_TILE_STEPS,
    RONDEL_REDUCE_LOADS = 8, /* in flight for each thread */
    /* These two keep a kernel's arguments under 4,096 bytes. */
    RONDEL_MOVE_PIECES = 160,
    RONDEL_CUDA_MAX_RANKS = 64
};

/* One piece of a tensor that is moved to or from a fusion buffer. Its address
 * in the buffer is a multiple of RONDEL_WORD_BYTES. A kernel that measures only
 * reads a piece whose two addresses are the same. */
typedef struct rondel_move_piece {
    uint64_t from, to;
    uint32_t wire_bytes; /* never 0 */
    uint32_t first_tile; /* the number of tiles in earlier pieces */
} rondel_move_piece;

/* Each piece is cut into tiles, and each block moves an equal run of the tiles.
 * The kernel converts the scale to float, because the host runs in the caller's
 * rounding mode. */
typedef struct rondel_move_args {
    double scale;     /* applied before narrowing, or after widening */
    uint64_t pattern; /* what a fill writes, without reading `from` */
    uint32_t piece_count;
    uint32_t first_block_tile; /* later tiles follow, and wrap around */
    uint64_t norm; /* the rondel_norm of a kernel that measures, or 0 */
    rondel_move_piece pieces[RONDEL_MOVE_PIECES];
} rondel_move_args;

/* The threads of the grid take the words in turn. `to` may be one of the
 * sources. */
typedef struct rondel_reduce_args {
    double prescale, postscale;
    uint32_t op; /* rondel_op */
    uint32_t ranks;
    uint32_t divisor; /* of an average */
    uint32_t words;
    uint64_t to;
    uint64_t stride; /* if not 0, source i is at from[0] + i * stride */
    uint64_t from[RONDEL_CUDA_MAX_RANKS];
} rondel_reduce_args;

/* A rounded window has its blocks' exponents, and from the next word on their
 * codes. */
#define RONDEL_INT8_CODES_OFFSET(blocks)                                       \
    (((blocks) + RONDEL_WORD_BYTES - 1) / RONDEL_WORD_BYTES * RONDEL_WORD_BYTES)
#define RONDEL_INT8_WINDOW_BYTES(blocks)                                       \
    (RONDEL_INT8_CODES_OFFSET(blocks) + (blocks)*RONDEL_INT8_BLOCK)

/* Each address has `windows` windows of whole blocks, one after the other. */
typedef struct rondel_int8_args {
    uint64_t floats, rounded;
    uint32_t windows, blocks;

    /* For quantize: see rondel__kernel_quantize(). */
    uint64_t residual;
    uint32_t feeds_back;

    /* For dequantize. With several sources it adds as many rounded windows,
     * and `windows` must be 1. */
    uint32_t sources, divisor;
    double postscale;
} rondel_int8_args;

/* Two windows, in which the pieces of tensors follow each other. */
typedef struct rondel_adasum_args {
    uint64_t a, b;       /* The result replaces `a`. */
    uint64_t block_dots; /* a rondel_adasum_dots for each block */
    uint64_t dots;       /* and for each piece */
    uint64_t factors;    /* a rondel_adasum_factors for each piece */
    uint32_t piece_count;
    uint32_t continues; /* `dots` has the sums of a tensor's earlier windows. */
    /* Each piece's first element and block. The last entry has their ends. */
    struct {
        uint32_t offset, block;
    } starts[RONDEL_ADASUM_PIECES + 1];
} rondel_adasum_args;

#endif
