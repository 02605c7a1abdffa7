/* Translates a batch into NCCL's calls on its own tensors, with no packing. */
#include "ops/cuda/paths/nccl.h"
#include "ops/cuda/paths/quantized.h"

#include <math.h>

/* ---- Arithmetic ---- */

static bool is_float(rondel_dtype dtype)
{
    return dtype <= RONDEL_BFLOAT16;
}

bool rondel__nccl_arithmetic(const rondel_cuda *cuda,
                             const rondel_reduction *reduction,
                             rondel_nccl_launch *launch)
{
    static const unsigned types[] = {[RONDEL_FLOAT32] = RONDEL_NCCL_FLOAT32,
                                     [RONDEL_FLOAT64] = RONDEL_NCCL_FLOAT64,
                                     [RONDEL_FLOAT16] = RONDEL_NCCL_FLOAT16,
                                     [RONDEL_BFLOAT16] = RONDEL_NCCL_BFLOAT16,
                                     [RONDEL_INT8] = RONDEL_NCCL_INT8,
                                     [RONDEL_INT32] = RONDEL_NCCL_INT32,
                                     [RONDEL_INT64] = RONDEL_NCCL_INT64,
                                     [RONDEL_UINT8] = RONDEL_NCCL_UINT8,
                                     [RONDEL_UINT32] = RONDEL_NCCL_UINT32,
                                     [RONDEL_UINT64] = RONDEL_NCCL_UINT64};
    static const unsigned ops[] = {[RONDEL_SUM] = RONDEL_NCCL_SUM,
                                   [RONDEL_AVERAGE] = RONDEL_NCCL_AVERAGE,
                                   [RONDEL_MIN] = RONDEL_NCCL_MIN,
                                   [RONDEL_MAX] = RONDEL_NCCL_MAX,
                                   [RONDEL_PRODUCT] = RONDEL_NCCL_PRODUCT};
    rondel_dtype dtype = reduction->dtype;
    rondel_op op = reduction->op;

    launch->type = types[dtype];
    launch->op = ops[op];
    /* NCCL has no 16-bit integers, and would round a 16-bit float at every
     * rank. Its integer averages overflow, its min and max drop NaN, and its
     * products would depend on the order. */
    if (rondel_dtype_bytes(dtype) == 2 &&
        (!is_float(dtype) || cuda->params.ctx->settings->gpu_round_once))
        return false;
    if (is_float(dtype))
        return op == RONDEL_SUM || op == RONDEL_AVERAGE;
    return op != RONDEL_AVERAGE && !rondel__is_scaled(reduction);
}

/* NCCL can multiply the inputs of a sum by one factor of their own type. */
static bool set_factor(const rondel_cuda *cuda,
                       const rondel_reduction *reduction,
                       rondel_nccl_launch *launch)
{
    launch->op = RONDEL_NCCL_SCALED_SUM;
    launch->factor = reduction->prescale * reduction->postscale /
                     (reduction->op == RONDEL_AVERAGE ? cuda->size : 1);
    return rondel_dtype_bytes(reduction->dtype) > 2 &&
           fabs(launch->factor) > 0x1p-100 && fabs(launch->factor) < 0x1p100;
}

static bool set_arithmetic(const rondel_cuda *cuda,
                           const rondel_reduction *reduction,
                           rondel_nccl_launch *launch)
{
    /* NCCL rounds each input of an average or a scaled sum as it multiplies. */
    if (cuda->params.ctx->settings->gpu_round_once &&
        (reduction->op == RONDEL_AVERAGE || rondel__is_scaled(reduction)))
        return false;
    return reduction->compression == RONDEL_COMPRESS_NONE &&
           rondel__nccl_arithmetic(cuda, reduction, launch) &&
           (!rondel__is_scaled(reduction) ||
            set_factor(cuda, reduction, launch));
}

bool rondel__nccl_takes_whole(const rondel_cuda *cuda,
                              const rondel_batch *batch)
{
    rondel_nccl_launch launch;

    return batch->whole && !rondel__is_quantized(cuda, batch) &&
           set_arithmetic(cuda, &batch->reduction, &launch);
}

/* ---- Calls ---- */

static void add(rondel_nccl_launch *launch, rondel_nccl_kind kind, int peer,
                rondel_span span)
{
    rondel__nccl_launch_add(
        launch, (rondel_nccl_call){kind, peer, (uintptr_t)span.input,
                                   (uintptr_t)span.output, span.count});
}

/* Adds the sends and receives of a gather, a scatter or an all-to-all. */
static void add_parts(rondel_nccl_launch *launch, const rondel_cuda *cuda,
                      const rondel_batch *batch, rondel_span span)
{
    const rondel_traits *traits = rondel__traits(batch->collective);
    uint64_t bytes = span.count / (traits->divides ? (uint64_t)cuda->size : 1);

    for (int peer = 0; peer < cuda->size; peer++) {
        uint64_t offset = (uint64_t)peer * bytes;
        rondel_nccl_call call = {
            RONDEL_NCCL_SEND, peer,
            (uintptr_t)span.input + (traits->divides ? offset : 0),
            (uintptr_t)span.output + (traits->stacks ? offset : 0), bytes};

        if (peer == cuda->rank && call.input == call.output)
            continue;
        if (rondel__has_flow(traits, batch->root, cuda->rank, peer))
            rondel__nccl_launch_add(launch, call);
        call.kind = RONDEL_NCCL_RECEIVE;
        if (rondel__has_flow(traits, batch->root, peer, cuda->rank))
            rondel__nccl_launch_add(launch, call);
    }
}

static void add_even(rondel_nccl_launch *launch, const rondel_cuda *cuda,
                     const rondel_batch *batch, rondel_span span)
{
    switch (batch->collective) {
    case RONDEL_ALLREDUCE:
        add(launch, RONDEL_NCCL_ALLREDUCE, 0, span);
        break;
    case RONDEL_REDUCE:
        add(launch, RONDEL_NCCL_REDUCE, batch->root, span);
        break;
    case RONDEL_BROADCAST:
        add(launch, RONDEL_NCCL_BROADCAST, batch->root, span);
        break;
    case RONDEL_ALLGATHER:
        add(launch, RONDEL_NCCL_ALLGATHER, 0, span);
        break;
    case RONDEL_REDUCE_SCATTER:
        span.count /= (uint64_t)cuda->size;
        add(launch, RONDEL_NCCL_REDUCE_SCATTER, 0, span);
        break;
    default:
        add_parts(launch, cuda, batch, span);
    }
}

/* A span that is in place needs no send to its own rank. */
static void add_flow(rondel_nccl_launch *launch, rondel_nccl_kind kind,
                     int peer, rondel_flow flow)
{
    for (size_t i = 0; i < flow.span_count; i++)
        if (kind < RONDEL_NCCL_SEND ||
            flow.spans[i].input != flow.spans[i].output)
            add(launch, kind, peer, flow.spans[i]);
}

/* NCCL's collectives need equal counts, so each rank is a root in turn. */
static void add_uneven(rondel_nccl_launch *launch, const rondel_cuda *cuda,
                       const rondel_batch *batch, int peer)
{
    int own = cuda->rank;

    if (batch->collective == RONDEL_REDUCE_SCATTER) {
        add_flow(launch, RONDEL_NCCL_REDUCE, peer, batch->shares[peer]);
    } else if (batch->collective == RONDEL_ALLGATHER) {
        add_flow(launch, RONDEL_NCCL_BROADCAST, peer, batch->slices[peer]);
    } else {
        add_flow(launch, RONDEL_NCCL_SEND, peer,
                 rondel__batch_flow(batch, own, own, peer));
        add_flow(launch, RONDEL_NCCL_RECEIVE, peer,
                 rondel__batch_flow(batch, own, peer, own));
    }
}

rondel_nccl_launch rondel__nccl_whole_calls(rondel_cuda *cuda,
                                            const rondel_batch *batch)
{
    rondel_nccl_launch launch = {
        .captured = batch->captured,
        .registered = rondel__nccl_find_window(cuda, batch, false)};

    set_arithmetic(cuda, &batch->reduction, &launch);
    for (size_t i = 0; !batch->uneven && i < batch->span_count; i++)
        add_even(&launch, cuda, batch, batch->spans[i]);
    for (int peer = 0; batch->uneven && peer < cuda->size; peer++)
        add_uneven(&launch, cuda, batch, peer);
    return launch;
}
