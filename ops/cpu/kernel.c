/* Turns each step of a reduction into parameters and the fold that runs it. */
#include "ops/cpu/kernel.h"

#include "core/util/dtype.h"
#include "core/util/util.h"
#include "ops/cpu/copy.h"
#include "ops/cpu/isa.h"

#include <string.h>

static bool is_integer(rondel_dtype dtype)
{
    return dtype >= RONDEL_INT8;
}

static bool travels_as_mean(const rondel_fold_params *params)
{
    return params->op == RONDEL_AVERAGE && (params->dtype == RONDEL_FLOAT16 ||
                                            params->dtype == RONDEL_BFLOAT16);
}

/* Combining means needs the number of ranks behind each, which is unknown once
 * some have joined. Such an average travels as float32 sums instead. */
static bool travels_wide(const rondel_kernel *kernel)
{
    return kernel->reduction.uncounted > 0 && travels_as_mean(&kernel->params);
}

static void set_divisor(rondel_fold_params *params, int divisor)
{
    bool power_of_two = (divisor & (divisor - 1)) == 0;

    params->divisor = divisor;
    params->reciprocal = power_of_two ? 1.0 / divisor : 0;
}

/* Makes the fold produce partial elements, which cover `ranks` ranks. */
static void stop_at_partial(rondel_fold_params *params,
                            const rondel_kernel *kernel, int ranks)
{
    set_divisor(params, travels_as_mean(params) ? ranks : 1);
    params->postscale = 1;
    params->result_bytes = kernel->partial_bytes;
}

static rondel_fold *choose_fold(const rondel_isa *isa,
                                const rondel_fold_params *params)
{
    bool adds = params->op == RONDEL_SUM || params->op == RONDEL_AVERAGE;
    bool scales = params->first_scale != 1 || params->scale != 1 ||
                  params->postscale != 1;

    if (is_integer(params->dtype)) {
        if (scales || params->op == RONDEL_AVERAGE)
            return rondel__fold_integers;
    } else if (adds && !scales && params->source_count == 2 &&
               params->reciprocal != 0) {
        return isa->add_pair[params->dtype];
    }
    return isa->fold[params->dtype][params->op];
}

/* An integer average needs the exact sum, of up to 2^31 ranks. */
static size_t partial_bytes(const rondel_reduction *reduction,
                            size_t wire_bytes)
{
    if (!is_integer(reduction->dtype) || reduction->op != RONDEL_AVERAGE)
        return wire_bytes;
    return wire_bytes < 8 ? 8 : 16;
}

void rondel__kernel_prepare(rondel_kernel *kernel, const rondel_isa *isa,
                            const rondel_reduction *reduction, int ranks)
{
    rondel_fold_params *params = &kernel->params;
    bool direct = reduction->compression == RONDEL_COMPRESS_NONE;

    kernel->isa = isa;
    kernel->reduction = *reduction;
    kernel->ranks = ranks;
    kernel->direct = direct;
    kernel->uncached = false;
    kernel->tensor_bytes = rondel__dtype_bytes(reduction->dtype);
    kernel->wire_bytes = direct ? kernel->tensor_bytes : sizeof(uint16_t);
    kernel->partial_bytes = partial_bytes(reduction, kernel->wire_bytes);

    params->dtype = rondel__wire_dtype(reduction);
    params->op = reduction->op;
    params->source_count = ranks;
    params->source_bytes = params->result_bytes = kernel->wire_bytes;
    /* Under compression, the scales are applied by packing and unpacking. */
    params->first_scale = params->scale = direct ? reduction->prescale : 1;
    params->postscale = direct ? reduction->postscale : 1;
    set_divisor(params, reduction->op == RONDEL_AVERAGE
                            ? ranks - reduction->uncounted
                            : 1);
    kernel->fold = choose_fold(isa, params);
    if (travels_wide(kernel))
        kernel->partial_bytes = sizeof(float);
}

void rondel__kernel_pack(const rondel_kernel *kernel, void *wire,
                         const void *tensor, size_t count)
{
    const rondel_reduction *reduction = &kernel->reduction;

    if (!kernel->direct)
        kernel->isa->compress[reduction->compression](wire, tensor, count,
                                                      reduction->prescale);
    else if (wire != tensor && count > 0)
        memcpy(wire, tensor, count * kernel->wire_bytes);
}

void rondel__kernel_unpack(const rondel_kernel *kernel, void *tensor,
                           const void *wire, size_t count)
{
    const rondel_reduction *reduction = &kernel->reduction;

    if (!kernel->direct)
        kernel->isa->expand[reduction->compression](tensor, wire, count,
                                                    reduction->postscale);
    else if (kernel->uncached && tensor != wire)
        rondel__copy_uncached(tensor, wire, count * kernel->wire_bytes);
    else if (tensor != wire && count > 0)
        memcpy(tensor, wire, count * kernel->wire_bytes);
}

/* Only the sum of two ranks needs this. With more, most output is unpacked. */
static bool can_bypass_cache(const rondel_kernel *kernel, const void *result,
                             size_t count)
{
    rondel_dtype dtype = kernel->params.dtype;

    return RONDEL_HAS_UNCACHED_STORES && !is_integer(dtype) &&
           kernel->fold == kernel->isa->add_pair[dtype] &&
           count * kernel->wire_bytes >= RONDEL_UNCACHED_RUN_BYTES &&
           (uintptr_t)result % kernel->wire_bytes == 0;
}

void rondel__kernel_reduce(const rondel_kernel *kernel, void *result,
                           void *copy, const void *const *wires, size_t count)
{
    rondel_fold *fold = kernel->fold;

    if (kernel->uncached && copy && can_bypass_cache(kernel, result, count))
        fold = kernel->isa->add_pair_uncached[kernel->params.dtype];
    fold(&kernel->params, result, copy, wires, count);
}

enum { WIDE_BLOCK = 512 }; /* elements that are widened at a time */

static rondel_compression compression_of(const rondel_kernel *kernel)
{
    return kernel->params.dtype == RONDEL_FLOAT16 ? RONDEL_COMPRESS_FLOAT16
                                                  : RONDEL_COMPRESS_BFLOAT16;
}

static void add_wide(const rondel_kernel *kernel, void *sum, const void *low,
                     const void *high, size_t count, bool last)
{
    rondel_fold_params params = kernel->params;

    params.dtype = RONDEL_FLOAT32;
    params.source_count = 2;
    params.source_bytes = params.result_bytes = sizeof(float);
    params.first_scale = params.scale = 1;
    if (!last)
        stop_at_partial(&params, kernel, 1);
    choose_fold(kernel->isa, &params)(&params, sum, NULL,
                                      (const void *[]){low, high}, count);
}

static void reduce_node_wide(const rondel_kernel *kernel, char *partial,
                             const void *const *wires, int local_size,
                             size_t count)
{
    float next[WIDE_BLOCK];

    for (size_t at = 0; at < count; at += WIDE_BLOCK) {
        size_t block = rondel__min(count - at, WIDE_BLOCK);
        char *sum = partial + at * sizeof(float);

        for (int i = 0; i < local_size; i++) {
            kernel->isa->expand[compression_of(kernel)](
                i > 0 ? (char *)next : sum,
                (const char *)wires[i] + at * kernel->wire_bytes, block,
                kernel->params.scale);
            if (i > 0)
                add_wide(kernel, sum, sum, next, block, false);
        }
    }
}

static void finish_wide(const rondel_kernel *kernel, char *wire,
                        const char *low, const char *high, size_t count)
{
    float result[WIDE_BLOCK];

    for (size_t at = 0; at < count; at += WIDE_BLOCK) {
        size_t block = rondel__min(count - at, WIDE_BLOCK);

        add_wide(kernel, result, low + at * sizeof(float),
                 high + at * sizeof(float), block, true);
        kernel->isa->compress[compression_of(kernel)](
            wire + at * kernel->wire_bytes, result, block, 1);
    }
}

void rondel__kernel_reduce_node(const rondel_kernel *kernel, void *partial,
                                const void *const *wires, int local_size,
                                size_t count)
{
    rondel_fold_params params = kernel->params;

    if (travels_wide(kernel)) {
        reduce_node_wide(kernel, partial, wires, local_size, count);
        return;
    }
    params.source_count = local_size;
    stop_at_partial(&params, kernel, local_size);
    choose_fold(kernel->isa, &params)(&params, partial, NULL, wires, count);
}

void rondel__kernel_combine(const rondel_kernel *kernel, void *result,
                            const void *low, int low_ranks, const void *high,
                            int high_ranks, size_t count)
{
    const void *sources[] = {low, high};
    rondel_fold_params params = kernel->params;
    bool means = travels_as_mean(&params);
    bool last = low_ranks + high_ranks == kernel->ranks;

    if (travels_wide(kernel)) {
        if (last)
            finish_wide(kernel, result, low, high, count);
        else
            add_wide(kernel, result, low, high, count, false);
        return;
    }
    params.source_count = 2;
    params.source_bytes = kernel->partial_bytes;
    params.first_scale = means ? low_ranks : 1;
    params.scale = means ? high_ranks : 1;
    if (!last)
        stop_at_partial(&params, kernel, low_ranks + high_ranks);
    choose_fold(kernel->isa, &params)(&params, result, NULL, sources, count);
}

void rondel__kernel_adasum_dot(const rondel_isa *isa, rondel_dtype dtype,
                               rondel_adasum_dots *dots, const void *a,
                               const void *b, size_t count)
{
    isa->adasum_dot[dtype](dots, a, b, count);
}

static double sum_of_lanes(const double *lanes)
{
    double sum = 0;

    for (int i = 0; i < RONDEL_ADASUM_LANES; i++)
        sum += lanes[i];
    return sum;
}

static double adasum_factor(double product, double squares)
{
    return squares < RONDEL_ADASUM_LEAST_SQUARES ? 1
                                                 : 1 - product / squares * 0.5;
}

void rondel__kernel_adasum_combine(const rondel_isa *isa, rondel_dtype dtype,
                                   const rondel_adasum_dots *dots, void *a,
                                   const void *b, size_t count)
{
    double product = sum_of_lanes(dots->ab);
    rondel_adasum_factors factors = {
        adasum_factor(product, sum_of_lanes(dots->aa)),
        adasum_factor(product, sum_of_lanes(dots->bb))};

    isa->adasum_combine[dtype](factors, a, b, count);
}

void rondel__kernel_quantize(const rondel_kernel *kernel, rondel_int8_blocks to,
                             const void *floats, void *residual,
                             bool feeds_back, size_t count)
{
    kernel->isa->quantize(to, floats, residual, feeds_back, count);
}

rondel_int8_sum rondel__kernel_int8_result(const rondel_kernel *kernel)
{
    return (rondel_int8_sum){.sources = 1,
                             .divisor = kernel->params.divisor,
                             .postscale = (float)kernel->params.postscale};
}

void rondel__kernel_dequantize(const rondel_kernel *kernel, void *floats,
                               rondel_int8_blocks from, rondel_int8_sum sum,
                               size_t count)
{
    kernel->isa->dequantize(floats, from, sum, count);
}
