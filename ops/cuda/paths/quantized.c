#include "ops/cuda/paths/quantized.h"

#include <stdlib.h>

/* The first and last phases are left out if every node has one rank. */
enum {
    SCATTER_VALUES, /* within the node, to the owners */
    SCATTER_SUMS,   /* between nodes */
    GATHER_RESULTS, /* between nodes */
    SHARE_RESULTS   /* within the node */
};

enum { BLOCK_BYTES = RONDEL_INT8_BLOCK * sizeof(float) };

static const rondel_placement *placement_of(const rondel_cuda *cuda)
{
    return cuda->params.ctx->placement;
}

/* ---- The buffer ---- */

/* The parts of a round's buffer. A *shard* is a local rank's windows, of which
 * it has one for each node. */
typedef struct layout {
    uint32_t nodes, owners, local_rank, node;
    bool is_owner;
    uint32_t blocks, float_bytes, rounded_bytes; /* of one window */

    /* The float32 values of all owners come first. These are offsets. */
    uint32_t shard;     /* this rank's, among those values */
    uint32_t residuals; /* of that shard */
    uint32_t gathered;  /* that shard, from each local rank */
    uint32_t outbox;    /* that shard, summed over the node and rounded */
    uint32_t inbox;     /* this rank's own window, from each node */
    uint32_t results;   /* the rounded sums of all owners */
} layout;

static uint32_t gathered_windows(const rondel_gpu_plan *plan, uint32_t nodes)
{
    return plan->most_local > 1 ? plan->most_local * nodes : 0;
}

static layout layout_of(const rondel_cuda *cuda, const rondel_round *round)
{
    const rondel_placement *placement = placement_of(cuda);
    layout l = {.nodes = (uint32_t)placement->node_count,
                .owners = round->plan.owners,
                .local_rank = (uint32_t)placement->local_rank,
                .node = (uint32_t)placement->node,
                .blocks = round->window_bytes / BLOCK_BYTES,
                .float_bytes = round->window_bytes};

    l.is_owner = l.local_rank * l.nodes < l.owners;
    l.rounded_bytes = RONDEL_INT8_WINDOW_BYTES(l.blocks);
    l.shard = l.local_rank * l.nodes * l.float_bytes;
    l.residuals = l.owners * l.float_bytes;
    l.gathered = l.residuals + l.nodes * l.float_bytes;
    l.outbox =
        l.gathered + gathered_windows(&round->plan, l.nodes) * l.float_bytes;
    l.inbox = l.outbox + l.nodes * l.rounded_bytes;
    l.results = l.inbox + l.nodes * l.rounded_bytes;
    return l;
}

/* A rounded window takes less than half as much room as its values. */
void rondel__quantized_plan(const rondel_cuda *cuda, rondel_gpu_plan *plan,
                            const rondel_gpu_algorithm *algorithm)
{
    const rondel_placement *placement = placement_of(cuda);
    uint32_t nodes = (uint32_t)placement->node_count;

    plan->algorithm = algorithm;
    plan->owners = (uint32_t)rondel__placement_least_local(placement) * nodes;
    plan->most_local = (uint32_t)rondel__placement_most_local(placement);
    plan->length = BLOCK_BYTES * rondel__longest_shares(cuda->splitter.batch,
                                                        (int)plan->owners);
    plan->inboxes = plan->owners + nodes + gathered_windows(plan, nodes) +
                    (2 * nodes + plan->owners) / 2;
}

CUdeviceptr rondel__quantized_result(const rondel_cuda *cuda,
                                     const rondel_round *round, int from)
{
    (void)cuda;
    (void)from;
    return round->buffer;
}

/* ---- Packing ---- */

static bool reserve_pieces(rondel_round *round, size_t count)
{
    rondel_output_piece *pieces;

    if (count <= round->piece_capacity)
        return true;
    pieces = realloc(round->pieces, count * sizeof *pieces);
    if (!pieces)
        return false;
    round->pieces = pieces;
    round->piece_capacity = count;
    return true;
}

/* Packs the outputs' or the residuals' part of a window at `offset`, and notes
 * where it is to be unpacked. Returns the window's blocks. */
static uint32_t pack_window(rondel_round *round, rondel_move_list *moves,
                            rondel_share_cursor *cursor, uint32_t offset,
                            bool residuals)
{
    size_t most = round->window_bytes / BLOCK_BYTES, left = most;
    rondel_span piece;

    while (rondel__shares_next(cursor, &left, &piece)) {
        uint32_t bytes = (uint32_t)(piece.count * sizeof(float));

        if (residuals)
            piece = (rondel_span){piece.residual, .output = piece.residual};
        if (piece.input)
            rondel__move_list_add(moves, (uintptr_t)piece.input,
                                  round->buffer + offset, bytes);
        if (piece.output)
            round->pieces[round->piece_count++] =
                (rondel_output_piece){(uintptr_t)piece.output, offset, bytes,
                                      .norm = (uintptr_t)piece.norm};
        offset += rondel__round_up(bytes, BLOCK_BYTES);
    }
    return (uint32_t)(most - left);
}

/* Zeros fill the tensors' last blocks, and stand for what this rank lacks. */
void rondel__quantized_pack(rondel_cuda *cuda, rondel_round *round,
                            rondel_move_list *moves)
{
    rondel_splitter *splitter = &cuda->splitter;
    layout l = layout_of(cuda, round);

    if (!reserve_pieces(
            round, (l.owners + l.nodes) *
                       rondel__min(splitter->batch->span_count, l.blocks))) {
        cuda->status = rondel__no_memory("the GPU path");
        return;
    }
    round->phase = round->plan.most_local > 1 ? SCATTER_VALUES : SCATTER_SUMS;
    rondel__stream_memset(moves->stream, round->buffer, 0, l.gathered);
    for (uint32_t i = 0; splitter->offset == 0 && i < l.owners; i++)
        splitter->shares[i] =
            rondel__shares_of(splitter->batch, (int)i, (int)l.owners);
    for (uint32_t node = 0; l.is_owner && node < l.nodes; node++) {
        rondel_share_cursor copy =
            splitter->shares[l.local_rank * l.nodes + node];

        pack_window(round, moves, &copy, l.residuals + node * l.float_bytes,
                    true);
    }
    for (uint32_t i = 0; i < l.owners; i++)
        round->shares[i] = pack_window(round, moves, &splitter->shares[i],
                                       i * l.float_bytes, false);
}

/* ---- Messages ---- */

/* Returns the part of a rounded window that an owner's blocks take. */
static rondel_buffer_range rounded(const layout *l, const rondel_round *round,
                                   uint32_t offset, uint32_t owner)
{
    uint32_t blocks = round->shares[owner];

    return (rondel_buffer_range){
        offset, blocks > 0 ? RONDEL_INT8_CODES_OFFSET(l->blocks) +
                                 blocks * RONDEL_INT8_BLOCK
                           : 0};
}

static rondel_phase_messages
between_nodes(const layout *l, const rondel_round *round, uint32_t node)
{
    uint32_t own = l->local_rank * l->nodes + l->node;
    uint32_t other = l->local_rank * l->nodes + node;
    uint32_t each = l->rounded_bytes;

    if (round->phase == SCATTER_SUMS)
        return (rondel_phase_messages){
            rounded(l, round, l->outbox + node * each, other),
            rounded(l, round, l->inbox + node * each, own)};
    if (node == l->node)
        return (rondel_phase_messages){0};
    return (rondel_phase_messages){
        rounded(l, round, l->results + own * each, own),
        rounded(l, round, l->results + other * each, other)};
}

/* Returns a shard's worth of windows, or none if the local rank owns none. */
static rondel_buffer_range shard(const layout *l, uint32_t start,
                                 uint32_t window_bytes, uint32_t place,
                                 uint32_t local_rank)
{
    uint32_t bytes = l->nodes * window_bytes;

    return (rondel_buffer_range){start + place * bytes,
                                 local_rank * l->nodes < l->owners ? bytes : 0};
}

static rondel_phase_messages
within_node(const layout *l, const rondel_round *round, uint32_t other)
{
    uint32_t own = l->local_rank;

    if (round->phase == SCATTER_VALUES)
        return (rondel_phase_messages){
            shard(l, 0, l->float_bytes, other, other),
            shard(l, l->gathered, l->float_bytes, other, own)};
    if (other == own)
        return (rondel_phase_messages){0};
    return (rondel_phase_messages){
        shard(l, l->results, l->rounded_bytes, own, own),
        shard(l, l->results, l->rounded_bytes, other, other)};
}

rondel_phase_messages rondel__quantized_messages(const rondel_cuda *cuda,
                                                 const rondel_round *round,
                                                 int peer)
{
    const rondel_placement *placement = placement_of(cuda);
    int node = rondel__placement_node_of(placement, peer);
    int local_rank = placement->position_of[peer] - placement->node_start[node];
    layout l = layout_of(cuda, round);

    if (round->phase == SCATTER_VALUES || round->phase == SHARE_RESULTS) {
        if (node == placement->node)
            return within_node(&l, round, (uint32_t)local_rank);
    } else if (l.is_owner && local_rank == placement->local_rank) {
        return between_nodes(&l, round, (uint32_t)node);
    }
    return (rondel_phase_messages){0};
}

/* ---- Kernels ---- */

static void launch(rondel_cuda *cuda, rondel_round *round, const char *name,
                   void (*enqueue)(rondel_gpu_stream, rondel_int8_args *),
                   rondel_int8_args args)
{
    rondel_gpu_stream stream = rondel__exchange_stream(cuda);

    args.floats += round->buffer;
    args.rounded += round->buffer;
    args.residual += round->buffer;
    args.blocks = round->window_bytes / BLOCK_BYTES;
    rondel__timer_begin(round->timer, stream, name);
    enqueue(stream, &args);
    rondel__timer_end(round->timer, stream);
}

static void round_shard(rondel_cuda *cuda, rondel_round *round, const layout *l)
{
    bool gathered = round->plan.most_local > 1;
    rondel_reduce_args sum = rondel__round_reduction(
        round, placement_of(cuda)->local_size, l->nodes * l->float_bytes);

    sum.op = RONDEL_SUM;
    sum.postscale = 1;
    sum.from[0] = round->buffer + (gathered ? l->gathered : l->shard);
    sum.stride = (uint64_t)l->nodes * l->float_bytes;
    sum.to = round->buffer + l->shard;
    if (gathered || sum.prescale != 1)
        rondel__round_reduce(cuda, round, &sum);
    launch(cuda, round, "quantize", rondel__stream_quantize,
           (rondel_int8_args){.floats = l->shard,
                              .rounded = l->outbox,
                              .residual = l->residuals,
                              .windows = l->nodes,
                              .feeds_back = true});
}

static void sum_nodes(rondel_cuda *cuda, rondel_round *round, const layout *l)
{
    uint32_t own = l->local_rank * l->nodes + l->node;
    uint32_t sum = l->shard + l->node * l->float_bytes;

    launch(cuda, round, "dequantize", rondel__stream_dequantize,
           (rondel_int8_args){.floats = sum,
                              .rounded = l->inbox,
                              .windows = 1,
                              .sources = l->nodes,
                              .divisor = 1,
                              .postscale = 1});
    launch(
        cuda, round, "quantize", rondel__stream_quantize,
        (rondel_int8_args){.floats = sum,
                           .rounded = l->results + own * l->rounded_bytes,
                           .residual = l->residuals + l->node * l->float_bytes,
                           .windows = 1});
}

rondel_progress rondel__quantized_begin_phase(rondel_cuda *cuda,
                                              rondel_round *round)
{
    layout l = layout_of(cuda, round);

    if (l.is_owner && round->phase == SCATTER_SUMS)
        round_shard(cuda, round, &l);
    if (l.is_owner && round->phase == GATHER_RESULTS)
        sum_nodes(cuda, round, &l);
    return RONDEL_DONE;
}

rondel_progress rondel__quantized_end_phase(rondel_cuda *cuda,
                                            rondel_round *round)
{
    layout l = layout_of(cuda, round);

    if (round->phase <
        (round->plan.most_local > 1 ? SHARE_RESULTS : GATHER_RESULTS)) {
        round->phase++;
        round->step = 0;
        return RONDEL_MOVED;
    }
    launch(cuda, round, "dequantize", rondel__stream_dequantize,
           (rondel_int8_args){.rounded = l.results,
                              .windows = l.owners,
                              .sources = 1,
                              .divisor = round->plan.divisor,
                              .postscale = round->plan.wire.postscale});
    return RONDEL_DONE;
}
