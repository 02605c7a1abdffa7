#include "ops/cuda/round/round.h"

#include "ops/cpu/fpmode.h"
#include "ops/cuda/round/state.h"

#include <string.h>

/* ---- Planning ---- */

static void choose_codec(rondel_gpu_plan *plan)
{
    rondel_reduction *wire = &plan->wire;
    bool half = wire->compression == RONDEL_COMPRESS_FLOAT16;

    plan->pack = plan->unpack = RONDEL_GPU_copy;
    plan->expansion = 1;
    if (wire->compression == RONDEL_COMPRESS_NONE)
        return;
    plan->pack = half ? RONDEL_GPU_narrow_float16 : RONDEL_GPU_narrow_bfloat16;
    plan->unpack = half ? RONDEL_GPU_widen_float16 : RONDEL_GPU_widen_bfloat16;
    plan->pack_scale = wire->prescale;
    plan->unpack_scale = wire->postscale;
    plan->expansion = 2;
    wire->dtype = half ? RONDEL_FLOAT16 : RONDEL_BFLOAT16;
    wire->compression = RONDEL_COMPRESS_NONE;
    wire->prescale = wire->postscale = 1;
}

/* GPU and CPU must give the same bits, so ask the CPU's kernel for these. */
static void set_arithmetic(rondel_gpu_plan *plan,
                           const rondel_backend_context *ctx)
{
    int size = ctx->placement->size;
    rondel_kernel kernel;
    rondel_fpmode mode;

    rondel__fpmode_enter(&mode);
    rondel__kernel_prepare(&kernel, ctx->isa, &plan->wire, size);
    rondel__kernel_identity(&kernel, &plan->identity,
                            sizeof plan->identity / kernel.wire_bytes);
    rondel__fpmode_leave(&mode);
    plan->narrow_partials = kernel.partial_bytes == kernel.wire_bytes;
    plan->divisor = plan->wire.op == RONDEL_AVERAGE
                        ? (uint32_t)(size - plan->wire.uncounted)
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
    /* In an all-to-all no rank knows every flow, so assume the most padding. */
    if (batch->shares && batch->slices)
        return batch->longest + batch->span_count * (RONDEL_WORD_BYTES - 1);
    for (int rank = 0; rank < size; rank++)
        longest = rondel__max(longest, length_of(flows[rank], element_bytes));
    return longest;
}

void rondel__splitter_plan(rondel_cuda *cuda)
{
    rondel_splitter *splitter = &cuda->splitter;
    const rondel_batch *batch = splitter->batch;
    rondel_gpu_plan *plan = &splitter->plan;

    *plan = (rondel_gpu_plan){.collective = batch->collective,
                              .traits = rondel__traits(batch->collective),
                              .root = batch->root,
                              .wire = batch->reduction,
                              .shards = 1,
                              .usable_bytes = cuda->buffers.buffer_bytes};
    choose_codec(plan);
    set_arithmetic(plan, cuda->params.ctx);
    plan->length =
        longest_flow(batch, cuda->size, rondel_dtype_bytes(plan->wire.dtype));
    cuda->path->choose_algorithm(cuda, plan);
    splitter->state = RONDEL_SPLITTER_SPLITTING;
    splitter->offset = 0;
    memset(splitter->cursors, 0,
           2 * (size_t)cuda->size * sizeof *splitter->cursors);
}

/* Rounds the window's size so that every shard starts on a cache line. */
static uint32_t next_window(const rondel_splitter *splitter, int size)
{
    const rondel_gpu_plan *plan = &splitter->plan;
    uint64_t windows =
        (plan->traits->divides ? (uint64_t)size : 1) + plan->inboxes;
    uint64_t grain = (uint64_t)plan->shards * RONDEL_LINE_BYTES;

    return (uint32_t)rondel__min(
        plan->usable_bytes / windows / grain * grain,
        rondel__round_up(plan->length - splitter->offset, grain));
}

/* ---- Packing ---- */

typedef struct packer {
    rondel_round *round;
    rondel_move_list moves, fills;
} packer;

/* One flow's window. */
typedef struct window {
    rondel_flow flow;
    rondel_gpu_cursor *cursor;
    int rank; /* whose share or slice it is */
    bool outgoing, incoming;
} window;

static void pack_piece(packer *self, const window *in, const rondel_span *span,
                       rondel_output_piece piece)
{
    rondel_round *round = self->round;
    uint64_t skipped = in->cursor->wire_byte * round->plan.expansion;
    uint64_t to =
        round->buffer + rondel__round_outbox(round, in->rank) + piece.offset;
    bool reduces = round->plan.traits->reduces;
    bool sends = in->outgoing && (span->input || reduces);

    if (sends)
        rondel__move_list_add(span->input ? &self->moves : &self->fills,
                              (uintptr_t)span->input + skipped, to,
                              piece.bytes);
    round->sends |= sends;
    piece.output = (uintptr_t)span->output + skipped;
    if (in->incoming && span->output &&
        (reduces || span->output != span->input))
        round->pieces[round->piece_count++] = piece;
}

/* Returns the bytes that the flow has in the window, padding included. */
static uint32_t pack_window(packer *self, window in)
{
    const rondel_round *round = self->round;
    size_t element_bytes = rondel_dtype_bytes(round->plan.wire.dtype);
    rondel_gpu_cursor *at = in.cursor;
    uint32_t offset = 0;

    while (at->span < in.flow.span_count && offset < round->window_bytes) {
        const rondel_span *span = &in.flow.spans[at->span];
        uint64_t left = span->count * element_bytes - at->wire_byte;
        uint32_t bytes =
            (uint32_t)rondel__min(left, round->window_bytes - offset);

        pack_piece(self, &in, span,
                   (rondel_output_piece){0, offset, bytes, in.rank,
                                         (uintptr_t)span->norm});
        offset += rondel__round_up(bytes, RONDEL_WORD_BYTES);
        at->wire_byte += bytes;
        if (bytes == left)
            *at = (rondel_gpu_cursor){.span = at->span + 1};
    }
    return offset;
}

static void pack_windows(packer *self, const rondel_splitter *splitter,
                         int size)
{
    const rondel_batch *batch = splitter->batch;
    rondel_gpu_cursor *cursors = splitter->cursors;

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

/* A rank that only receives waits too: its stream may still use the outputs. */
static void wait_for_producers(rondel_gpu_stream stream,
                               const rondel_batch *batch)
{
    const void *awaited = NULL;

    for (size_t i = 0; i < batch->span_count; i++) {
        void *ready = batch->spans[i].ready;

        if (ready && ready != awaited)
            rondel__stream_wait(stream, ready);
        awaited = ready;
    }
}

void rondel__round_pack(rondel_cuda *cuda, rondel_round *round)
{
    rondel_splitter *splitter = &cuda->splitter;
    const rondel_gpu_plan *plan = &splitter->plan;
    rondel_gpu_stream stream = rondel__cuda_stream(cuda, RONDEL_STAGE_PACK);
    packer self = {
        .round = round,
        .moves = {stream, plan->pack, .args.scale = plan->pack_scale},
        .fills = {stream, RONDEL_GPU_fill, .args.pattern = plan->identity}};

    round->plan = *plan;
    round->window_bytes = next_window(splitter, cuda->size);
    round->piece_count = round->step = 0;
    round->sends = round->exchanging = false;
    round->last = true;
    if (splitter->offset == 0)
        wait_for_producers(stream, splitter->batch);
    if (plan->algorithm->whole)
        return;
    rondel__timer_begin(round->timer, stream, "pack");
    if (plan->algorithm->pack)
        plan->algorithm->pack(cuda, round, &self.moves);
    else
        pack_windows(&self, splitter, cuda->size);
    rondel__move_list_flush(&self.moves);
    rondel__move_list_flush(&self.fills);
    rondel__timer_end(round->timer, stream);
    splitter->offset += round->window_bytes;
    round->last = splitter->offset >= plan->length;
}

/* ---- Unpacking ---- */

static bool reads_peers(const rondel_cuda *cuda)
{
    return cuda->path->shares_buffers && cuda->peer_flags.local_size > 1;
}

/* Fetches each part of a piece from the rank that reduced that shard. */
static void gather(rondel_move_list *moves, const rondel_cuda *cuda,
                   const rondel_round *round, rondel_output_piece rest)
{
    uint32_t shard = rondel__round_shard_bytes(round);

    while (rest.bytes > 0) {
        int owner = (int)(rest.offset / shard);
        uint32_t bytes =
            (uint32_t)rondel__min(rest.bytes, shard - rest.offset % shard);

        rondel__move_list_add(
            moves,
            round->plan.algorithm->result(cuda, round, owner) + rest.offset,
            rest.output, bytes);
        rest.output += (uint64_t)bytes * round->plan.expansion;
        rest.offset += bytes;
        rest.bytes -= bytes;
    }
}

/* Tensors that went to NCCL whole are not unpacked, so a norm takes a pass that
 * only reads them. */
static void measure_whole(rondel_move_list *moves, const rondel_batch *batch)
{
    const uint64_t most_bytes = 1024 * RONDEL_MIB; /* of one piece */

    for (size_t i = 0; i < batch->span_count; i++) {
        const rondel_span *span = &batch->spans[i];
        uint64_t at = (uintptr_t)span->output;
        uint64_t end = at + span->count * rondel_dtype_bytes(moves->dtype);

        rondel__move_list_set_norm(moves, (uintptr_t)span->norm);
        for (; span->norm && at < end; at += most_bytes)
            rondel__move_list_add(moves, at, at,
                                  (uint32_t)rondel__min(end - at, most_bytes));
    }
    rondel__move_list_flush(moves);
}

void rondel__round_unpack(rondel_cuda *cuda, rondel_round *round)
{
    const rondel_placement *placement = cuda->params.ctx->placement;
    const rondel_gpu_algorithm *algorithm = round->plan.algorithm;
    rondel_move_list moves = {
        rondel__cuda_stream(cuda, RONDEL_STAGE_UNPACK),
        round->plan.unpack,
        (uint32_t)(256 * placement->local_rank / placement->local_size),
        algorithm->unpacks_from_peers && reads_peers(cuda),
        round->plan.wire.dtype,
        .args.scale = round->plan.unpack_scale};

    if (algorithm->whole)
        measure_whole(&moves, cuda->splitter.batch);
    if (round->piece_count == 0)
        return;
    rondel__timer_begin(round->timer, moves.stream, "unpack");
    for (size_t i = 0; i < round->piece_count; i++) {
        rondel_output_piece piece = round->pieces[i];

        rondel__move_list_set_norm(&moves, piece.norm);
        if (algorithm->gathers)
            gather(&moves, cuda, round, piece);
        else
            rondel__move_list_add(&moves,
                                  algorithm->result(cuda, round, piece.from) +
                                      piece.offset,
                                  piece.output, piece.bytes);
    }
    rondel__move_list_flush(&moves);
    rondel__timer_end(round->timer, moves.stream);
}

/* ---- Helpers for the algorithms ---- */

rondel_reduce_args rondel__round_reduction(const rondel_round *round, int ranks,
                                           uint32_t bytes)
{
    const rondel_reduction *wire = &round->plan.wire;

    return (rondel_reduce_args){.prescale = wire->prescale,
                                .postscale = wire->postscale,
                                .op = wire->op,
                                .ranks = (uint32_t)ranks,
                                .divisor = round->plan.divisor,
                                .words = bytes / RONDEL_WORD_BYTES};
}

void rondel__round_reduce(rondel_cuda *cuda, rondel_round *round,
                          rondel_reduce_args *args)
{
    rondel_gpu_stream stream = rondel__exchange_stream(cuda);

    if (args->words == 0)
        return;
    rondel__timer_begin(round->timer, stream, "reduce");
    (reads_peers(cuda) ? rondel__stream_reduce_peers : rondel__stream_reduce)(
        stream, round->plan.wire.dtype, args);
    rondel__timer_end(round->timer, stream);
}
