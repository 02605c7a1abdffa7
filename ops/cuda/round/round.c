#include "ops/cuda/round/round.h"

#include "ops/cpu/fpmode.h"
#include "ops/cuda/driver/state.h"

#include <string.h>

/* ---- Planning ---- */

static void choose_codec(rondel_gpu_route *route)
{
    rondel_reduction *wire = &route->wire;
    bool half = wire->compression == RONDEL_COMPRESS_FLOAT16;

    route->pack = route->unpack = RONDEL_GPU_copy;
    route->expansion = 1;
    if (wire->compression == RONDEL_COMPRESS_NONE)
        return;
    route->pack = half ? RONDEL_GPU_narrow_float16 : RONDEL_GPU_narrow_bfloat16;
    route->unpack = half ? RONDEL_GPU_widen_float16 : RONDEL_GPU_widen_bfloat16;
    route->pack_scale = wire->prescale;
    route->unpack_scale = wire->postscale;
    route->expansion = 2;
    wire->dtype = half ? RONDEL_FLOAT16 : RONDEL_BFLOAT16;
    wire->compression = RONDEL_COMPRESS_NONE;
    wire->prescale = wire->postscale = 1;
}

/* Both paths must give the same bits, so the CPU's kernel says how. */
static void learn_arithmetic(rondel_gpu_route *route,
                             const rondel_backend_context *ctx)
{
    int size = ctx->placement->size;
    rondel_kernel kernel;
    rondel_fpmode mode;

    rondel__fpmode_enter(&mode);
    rondel__kernel_prepare(&kernel, ctx->isa, &route->wire, size);
    rondel__kernel_identity(&kernel, &route->identity,
                            sizeof route->identity / kernel.wire_bytes);
    rondel__fpmode_leave(&mode);
    route->narrow_partials = kernel.partial_bytes == kernel.wire_bytes;
    route->divisor = route->wire.op == RONDEL_AVERAGE
                         ? (uint32_t)(size - route->wire.uncounted)
                         : 1;
}

static uint64_t length_of(rondel_flow flow, size_t element_bytes)
{
    uint64_t bytes = 0;

    for (size_t i = 0; i < flow.span_count; i++)
        bytes += rondel__round_up(flow.spans[i].count * element_bytes,
                                  RONDEL_WORD_BYTES);
    return bytes;
}

static uint64_t longest_flow(const rondel_batch *batch, int size,
                             size_t element_bytes)
{
    const rondel_flow *flows = batch->shares ? batch->shares : batch->slices;
    uint64_t longest = 0;

    if (!flows)
        return length_of(rondel__batch_whole(batch), element_bytes);
    /* Of an all-to-all, no rank knows every flow. */
    if (batch->shares && batch->slices)
        return batch->longest + batch->span_count * (RONDEL_WORD_BYTES - 1);
    for (int rank = 0; rank < size; rank++)
        longest = rondel__max(longest, length_of(flows[rank], element_bytes));
    return longest;
}

void rondel__cutter_plan(rondel_cuda *cuda)
{
    rondel_cutter *cutter = &cuda->cutter;
    const rondel_batch *batch = cutter->batch;
    rondel_gpu_route *route = &cutter->route;

    *route = (rondel_gpu_route){.collective = batch->collective,
                                .traits = rondel__traits(batch->collective),
                                .root = batch->root,
                                .wire = batch->reduction,
                                .shards = 1,
                                .room_bytes = cuda->buffers.buffer_bytes};
    choose_codec(route);
    learn_arithmetic(route, cuda->params.ctx);
    route->length =
        longest_flow(batch, cuda->size, rondel_dtype_bytes(route->wire.dtype));
    cuda->path->plan(cuda, route);
    cutter->offset = 0;
    memset(cutter->cursors, 0,
           2 * (size_t)cuda->size * sizeof *cutter->cursors);
}

/* Shards start on a line. */
static uint32_t next_window(const rondel_cutter *cutter, int size)
{
    const rondel_gpu_route *route = &cutter->route;
    uint64_t windows =
        (route->traits->divides ? (uint64_t)size : 1) + route->inboxes;
    uint64_t grain = (uint64_t)route->shards * RONDEL_LINE_BYTES;

    return (uint32_t)rondel__min(
        route->room_bytes / windows / grain * grain,
        rondel__round_up(route->length - cutter->offset, grain));
}

/* ---- Packing ---- */

typedef struct packer {
    rondel_round *round;
    rondel_mover moves, fills;
} packer;

/* One flow's window. */
typedef struct window {
    rondel_flow flow;
    rondel_gpu_cursor *cursor;
    int rank; /* whose share or slice it is */
    bool outgoing, incoming;
} window;

static void pack_piece(packer *self, const window *in, const rondel_span *span,
                       rondel_parcel piece)
{
    rondel_round *round = self->round;
    uint64_t skipped = in->cursor->wire_byte * round->route.expansion;
    uint64_t to =
        round->buffer + rondel__round_outbox(round, in->rank) + piece.offset;
    bool reduces = round->route.traits->reduces;
    bool sends = in->outgoing && (span->input || reduces);

    if (sends)
        rondel__mover_add(span->input ? &self->moves : &self->fills,
                          (uintptr_t)span->input + skipped, to, piece.bytes);
    round->sends |= sends;
    piece.output = (uintptr_t)span->output + skipped;
    if (in->incoming && span->output &&
        (reduces || span->output != span->input))
        round->parcels[round->parcel_count++] = piece;
}

/* Gives the bytes that the flow has in it, padding included. */
static uint32_t pack_window(packer *self, window in)
{
    const rondel_round *round = self->round;
    size_t element_bytes = rondel_dtype_bytes(round->route.wire.dtype);
    rondel_gpu_cursor *at = in.cursor;
    uint32_t offset = 0;

    while (at->span < in.flow.span_count && offset < round->window_bytes) {
        const rondel_span *span = &in.flow.spans[at->span];
        uint64_t left = span->count * element_bytes - at->wire_byte;
        uint32_t bytes =
            (uint32_t)rondel__min(left, round->window_bytes - offset);

        pack_piece(self, &in, span, (rondel_parcel){0, offset, bytes, in.rank});
        offset += rondel__round_up(bytes, RONDEL_WORD_BYTES);
        at->wire_byte += bytes;
        if (bytes == left)
            *at = (rondel_gpu_cursor){.span = at->span + 1};
    }
    return offset;
}

static void pack_windows(packer *self, const rondel_cutter *cutter, int size)
{
    const rondel_batch *batch = cutter->batch;
    rondel_gpu_cursor *cursors = cutter->cursors;

    if (!batch->shares && !batch->slices)
        pack_window(
            self, (window){rondel__batch_whole(batch), cursors, 0, true, true});
    for (int rank = 0; batch->shares && rank < size; rank++)
        self->round->shares[rank] =
            pack_window(self, (window){batch->shares[rank], &cursors[rank],
                                       rank, true, !batch->slices});
    for (int rank = 0; batch->slices && rank < size; rank++)
        self->round->slices[rank] = pack_window(
            self, (window){batch->slices[rank], &cursors[size + rank], rank,
                           !batch->shares, true});
}

/* A receiver waits too: its stream may still be using the outputs. */
static void await_producers(rondel_queue queue, const rondel_batch *batch)
{
    const void *awaited = NULL;

    for (size_t i = 0; i < batch->span_count; i++) {
        void *ready = batch->spans[i].ready;

        if (ready && ready != awaited)
            rondel__queue_wait(queue, ready);
        awaited = ready;
    }
}

void rondel__round_pack(rondel_cuda *cuda, rondel_round *round)
{
    rondel_cutter *cutter = &cuda->cutter;
    const rondel_gpu_route *route = &cutter->route;
    rondel_queue queue = rondel__cuda_queue(cuda, RONDEL_STAGE_PACK);
    packer self = {
        .round = round,
        .moves = {queue, route->pack, .args.scale = route->pack_scale},
        .fills = {queue, RONDEL_GPU_fill, .args.pattern = route->identity}};

    round->route = *route;
    round->window_bytes = next_window(cutter, cuda->size);
    round->parcel_count = round->step = 0;
    round->sends = false;
    if (cutter->offset == 0)
        await_producers(queue, cutter->batch);
    rondel__stopwatch_begin(&round->stopwatch, queue, "pack");
    pack_windows(&self, cutter, cuda->size);
    rondel__mover_flush(&self.moves);
    rondel__mover_flush(&self.fills);
    rondel__stopwatch_end(&round->stopwatch, queue);
    cutter->offset += round->window_bytes;
    round->last = cutter->offset >= route->length;
}

/* ---- Unpacking ---- */

/* Fetch each part of a parcel from the rank that reduced it. */
static void gather(rondel_mover *moves, const rondel_cuda *cuda,
                   const rondel_round *round, rondel_parcel rest)
{
    uint32_t shard = rondel__round_shard_bytes(round);

    while (rest.bytes > 0) {
        int owner = (int)(rest.offset / shard);
        uint32_t bytes =
            (uint32_t)rondel__min(rest.bytes, shard - rest.offset % shard);

        rondel__mover_add(moves,
                          round->route.scheme->result(cuda, round, owner) +
                              rest.offset,
                          rest.output, bytes);
        rest.output += (uint64_t)bytes * round->route.expansion;
        rest.offset += bytes;
        rest.bytes -= bytes;
    }
}

void rondel__round_unpack(rondel_cuda *cuda, rondel_round *round)
{
    const rondel_placement *placement = cuda->params.ctx->placement;
    const rondel_scheme *scheme = round->route.scheme;
    rondel_mover moves = {
        rondel__cuda_queue(cuda, RONDEL_STAGE_UNPACK), round->route.unpack,
        (uint32_t)(256 * placement->local_rank / placement->local_size),
        .args.scale = round->route.unpack_scale};

    if (round->parcel_count == 0)
        return;
    rondel__stopwatch_begin(&round->stopwatch, moves.queue, "unpack");
    for (size_t i = 0; i < round->parcel_count; i++) {
        rondel_parcel parcel = round->parcels[i];

        if (scheme->gathers)
            gather(&moves, cuda, round, parcel);
        else
            rondel__mover_add(&moves,
                              scheme->result(cuda, round, parcel.from) +
                                  parcel.offset,
                              parcel.output, parcel.bytes);
    }
    rondel__mover_flush(&moves);
    rondel__stopwatch_end(&round->stopwatch, moves.queue);
}

/* ---- For the schemes ---- */

rondel_reduce_args rondel__round_reduction(const rondel_round *round, int ranks,
                                           uint32_t bytes)
{
    const rondel_reduction *wire = &round->route.wire;

    return (rondel_reduce_args){.prescale = wire->prescale,
                                .postscale = wire->postscale,
                                .op = wire->op,
                                .ranks = (uint32_t)ranks,
                                .divisor = round->route.divisor,
                                .words = bytes / RONDEL_WORD_BYTES};
}

void rondel__round_reduce(rondel_cuda *cuda, rondel_round *round,
                          rondel_reduce_args *args)
{
    rondel_queue queue = rondel__cuda_queue(cuda, RONDEL_STAGE_EXCHANGE);

    if (args->words == 0)
        return;
    rondel__stopwatch_begin(&round->stopwatch, queue, "reduce");
    rondel__queue_reduce(queue, round->route.wire.dtype, args);
    rondel__stopwatch_end(&round->stopwatch, queue);
}

uint32_t rondel__round_flow(const rondel_round *round, int rank, int from,
                            int to)
{
    const rondel_traits *traits = round->route.traits;

    if (!rondel__has_flow(traits, round->route.root, from, to))
        return 0;
    return rondel__flow_is_share(traits, rank, from) ? round->shares[to]
                                                     : round->slices[from];
}
