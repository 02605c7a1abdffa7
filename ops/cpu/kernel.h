/*
 * Runs the arithmetic of docs/numerics.md on the CPU.
 *
 * Elements take three forms. A *tensor* element is the caller's. A *wire*
 * element is what a rank contributes and what it gets back; it differs from the
 * tensor's only under compression. A *partial* element is the result of some
 * nodes, on its way up the tree.
 *
 * Addresses may have any alignment. A destination may be the same address as a
 * source whose elements have the same size; otherwise they do not overlap. The
 * floating-point mode must be the default: see ops/cpu/fpmode.h.
 */
#ifndef RONDEL_OPS_CPU_KERNEL_H
#define RONDEL_OPS_CPU_KERNEL_H

#include "core/util/settings.h"
#include "ops/cpu/adasum_format.h"
#include "ops/cpu/int8_format.h"

#include <stdbool.h>

#define RONDEL_MAX_PARTIAL_BYTES 16

/* The arithmetic of a reduction, which docs/numerics.md defines. */
typedef struct rondel_reduction {
    rondel_dtype dtype;             /* an integer or floating-point type */
    rondel_op op;                   /* A kernel takes up to RONDEL_PRODUCT. */
    rondel_compression compression; /* to 16 bits, and only of float32 */
    double prescale, postscale;
    int uncounted; /* ranks that an average or Adasum leaves out */
} rondel_reduction;

static inline rondel_dtype rondel__wire_dtype(const rondel_reduction *reduction)
{
    if (reduction->compression == RONDEL_COMPRESS_NONE)
        return reduction->dtype;
    return reduction->compression == RONDEL_COMPRESS_FLOAT16 ? RONDEL_FLOAT16
                                                             : RONDEL_BFLOAT16;
}

/* The kernels of one instruction set. All sets give the same bits. */
typedef struct rondel_isa rondel_isa;

/* Fails, naming RONDEL_SIMD, if this processor lacks the chosen set. */
rondel_status rondel__isa_select(rondel_simd simd, const rondel_isa **isa);
const char *rondel__isa_name(const rondel_isa *isa);

/* Only this folder uses these. A fold combines the sources element by element:
 * it scales each, applies the op, divides, and scales the result. */
typedef struct rondel_fold_params {
    rondel_dtype dtype; /* of wire elements */
    rondel_op op;
    int source_count;
    size_t source_bytes, result_bytes; /* of one element */
    double first_scale, scale;         /* for source 0, and for each other */
    int divisor;
    double reciprocal; /* of the divisor if that is exact, else 0 */
    double postscale;
} rondel_fold_params;

typedef void rondel_fold(const rondel_fold_params *params, void *result,
                         void *copy, const void *const *sources, size_t count);

/* One reduction, ready to run. */
typedef struct rondel_kernel {
    const rondel_isa *isa;
    rondel_reduction reduction;
    int ranks;                                      /* in the whole group */
    size_t tensor_bytes, wire_bytes, partial_bytes; /* of one element */
    bool direct;   /* Tensor elements are wire elements, so packing copies. */
    bool uncached; /* Set it if the outputs are too large for any cache. */

    /* Only this folder uses these, for rondel__kernel_reduce(). */
    rondel_fold_params params;
    rondel_fold *fold;
} rondel_kernel;

void rondel__kernel_prepare(rondel_kernel *kernel, const rondel_isa *isa,
                            const rondel_reduction *reduction, int ranks);

void rondel__kernel_pack(const rondel_kernel *kernel, void *wire,
                         const void *tensor, size_t count);
void rondel__kernel_unpack(const rondel_kernel *kernel, void *tensor,
                           const void *wire, size_t count);

/* Writes elements that change no result. A product's prescale must be 1. */
void rondel__kernel_identity(const rondel_kernel *kernel, void *wire,
                             size_t count);

/* Reduces the wire elements of all ranks, in rank order, to the final wire
 * elements. They go to `result` and, unless it is NULL, to `copy`. If there is
 * a copy, `result` is taken to be an output, and may bypass the cache. */
void rondel__kernel_reduce(const rondel_kernel *kernel, void *result,
                           void *copy, const void *const *wires, size_t count);

/* Reduces the wire elements of one node among several to partial elements. */
void rondel__kernel_reduce_node(const rondel_kernel *kernel, void *partial,
                                const void *const *wires, int local_size,
                                size_t count);

/* Combines partial elements that cover `low_ranks` and `high_ranks` ranks, as
 * one step of the tree. The result is partial too, unless the two cover the
 * whole group: then it is the final wire elements. */
void rondel__kernel_combine(const rondel_kernel *kernel, void *result,
                            const void *low, int low_ranks, const void *high,
                            int high_ranks, size_t count);

/* ---- Adasum, on a multiple of RONDEL_ADASUM_LANES elements ---- */

/* Adds to the dot products of two tensors. The elements start a block. */
void rondel__kernel_adasum_dot(const rondel_isa *isa, rondel_dtype dtype,
                               rondel_adasum_dots *dots, const void *a,
                               const void *b, size_t count);

/* Combines elements into `a`, given the dot products of the whole tensors. */
void rondel__kernel_adasum_combine(const rondel_isa *isa, rondel_dtype dtype,
                                   const rondel_adasum_dots *dots, void *a,
                                   const void *b, size_t count);

/* ---- Blocks of 8-bit codes ---- */

typedef struct rondel_int8_blocks {
    int8_t *codes;
    uint8_t *exponents;
} rondel_int8_blocks;

static inline rondel_int8_blocks rondel__int8_skip(rondel_int8_blocks at,
                                                   size_t blocks)
{
    return (rondel_int8_blocks){at.codes + blocks * RONDEL_INT8_BLOCK,
                                at.exponents + blocks};
}

/* Rounds float32 elements, which start a block. Unless `residual` is NULL, the
 * errors are added to it. With `feeds_back` it is first moved into the
 * elements, so it ends up with these errors alone. */
void rondel__kernel_quantize(const rondel_kernel *kernel, rondel_int8_blocks to,
                             const void *floats, void *residual,
                             bool feeds_back, size_t count);

/* Says which blocks to add from left to right, and how to scale their sum. */
typedef struct rondel_int8_sum {
    int sources;
    size_t stride; /* bytes from one source to the next */
    int divisor;
    float postscale;
} rondel_int8_sum;

/* Returns what turns the rounded sum of all ranks into the result. */
rondel_int8_sum rondel__kernel_int8_result(const rondel_kernel *kernel);

void rondel__kernel_dequantize(const rondel_kernel *kernel, void *floats,
                               rondel_int8_blocks from, rondel_int8_sum sum,
                               size_t count);

#endif
