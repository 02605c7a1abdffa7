#include "ops/cuda/round.h"

#include "core/util.h"

/* Up to here, reading every rank's whole buffer is expected to cost less than
 * a second wait for all ranks. */
#define ONE_SHOT_BYTES (256 * RONDEL_KIB)

/* Bounds the work of one poll, and so the depth of the driver's queue: a
 * launch into a full one would block. */
enum { ROUND_PIECES = 2 * RONDEL_MOVE_SEGMENTS };

/* ---- Planning ------------------------------------------------------------ */

static const rondel_gpu_kernel reducers[] = {
    [RONDEL_FLOAT32] = RONDEL_GPU_reduce_float32,
    [RONDEL_FLOAT64] = RONDEL_GPU_reduce_float64,
    [RONDEL_FLOAT16] = RONDEL_GPU_reduce_float16,
    [RONDEL_BFLOAT16] = RONDEL_GPU_reduce_bfloat16,
    [RONDEL_INT8] = RONDEL_GPU_reduce_int8,
    [RONDEL_INT16] = RONDEL_GPU_reduce_int16,
    [RONDEL_INT32] = RONDEL_GPU_reduce_int32,
    [RONDEL_INT64] = RONDEL_GPU_reduce_int64,
    [RONDEL_UINT8] = RONDEL_GPU_reduce_uint8,
    [RONDEL_UINT16] = RONDEL_GPU_reduce_uint16,
    [RONDEL_UINT32] = RONDEL_GPU_reduce_uint32,
    [RONDEL_UINT64] = RONDEL_GPU_reduce_uint64,
};

static rondel_scheme choose_scheme(const rondel_gpu_route *route)
{
    const rondel_batch *batch = route->batch;
    uint64_t most_bytes = batch->count * route->element_bytes +
                          batch->span_count * (RONDEL_WORD_BYTES - 1);

    if (batch->collective == RONDEL_BROADCAST)
        return RONDEL_FROM_ROOT;
    if (most_bytes <=
        rondel__min(ONE_SHOT_BYTES, route->mesh->buffer_bytes / 2))
        return RONDEL_ONE_SHOT;
    return RONDEL_TWO_SHOT;
}

void rondel__gpu_route_plan(rondel_gpu_route *route, const rondel_mesh *mesh,
                            const rondel_batch *batch)
{
    rondel_dtype wire = batch->reduction.dtype;

    *route = (rondel_gpu_route){.mesh = mesh,
                                .batch = batch,
                                .pack = RONDEL_GPU_copy,
                                .unpack = RONDEL_GPU_copy};
    if (batch->reduction.compression == RONDEL_COMPRESS_FLOAT16) {
        wire = RONDEL_FLOAT16;
        route->pack = RONDEL_GPU_narrow_float16;
        route->unpack = RONDEL_GPU_widen_float16;
    } else if (batch->reduction.compression == RONDEL_COMPRESS_BFLOAT16) {
        wire = RONDEL_BFLOAT16;
        route->pack = RONDEL_GPU_narrow_bfloat16;
        route->unpack = RONDEL_GPU_widen_bfloat16;
    }
    route->reduce = reducers[wire];
    route->element_bytes = rondel_dtype_bytes(wire);
    route->expansion = wire == batch->reduction.dtype ? 1 : 2;
    route->scheme = choose_scheme(route);
}

/* ---- Walking a round ----------------------------------------------------- */

/* As much of one span as lies in one round. */
typedef struct piece {
    const rondel_span *span;
    uint64_t input, output; /* addresses */
    uint32_t offset, bytes; /* in the buffer */
} piece;

typedef struct walk {
    rondel_gpu_cursor at;
    uint32_t offset, pieces;
} walk;

static bool next_piece(const rondel_gpu_route *route, walk *walked, piece *next)
{
    uint32_t room = route->mesh->buffer_bytes - walked->offset;
    const rondel_span *span = route->batch->spans + walked->at.span;
    uint64_t skipped = walked->at.wire_byte * route->expansion;
    uint64_t left;

    if (walked->at.span == route->batch->span_count || room == 0 ||
        walked->pieces == ROUND_PIECES)
        return false;
    left = span->count * route->element_bytes - walked->at.wire_byte;
    *next = (piece){.span = span,
                    .input = (uintptr_t)span->input + skipped,
                    .output = (uintptr_t)span->output + skipped,
                    .offset = walked->offset,
                    .bytes = (uint32_t)rondel__min(left, room)};

    walked->pieces++;
    walked->offset += rondel__round_up(next->bytes, RONDEL_WORD_BYTES);
    walked->at.wire_byte += next->bytes;
    if (next->bytes == left)
        walked->at = (rondel_gpu_cursor){.span = walked->at.span + 1};
    return true;
}

/* ---- Gathering segments into launches ------------------------------------ */

/* After a failure it does nothing, so its users check only at the end. */
typedef struct mover {
    const rondel_mesh *mesh;
    rondel_gpu_kernel kernel;
    rondel_status status;
    uint32_t tiles;
    rondel_move_args args;
} mover;

static rondel_status flush(mover *moves)
{
    const rondel_bulletin *bulletin = moves->mesh->bulletin;

    /* Each rank starts elsewhere, so that not all read one peer at a time. */
    moves->args.first_block_tile =
        moves->tiles * bulletin->rank / bulletin->ranks;
    if (moves->status == RONDEL_OK && moves->tiles > 0)
        moves->status = rondel__gpu_launch(moves->mesh->gpu, moves->kernel,
                                           moves->tiles, &moves->args);
    moves->tiles = 0;
    moves->args.segment_count = 0;
    return moves->status;
}

static void move(mover *moves, uint64_t from, uint64_t to, uint32_t wire_bytes)
{
    if (moves->args.segment_count == RONDEL_MOVE_SEGMENTS)
        flush(moves);
    moves->args.segments[moves->args.segment_count++] =
        (rondel_segment){from, to, wire_bytes, moves->tiles};
    moves->tiles += rondel__divide_up(wire_bytes, RONDEL_TILE_BYTES);
}

static void await_event(mover *moves, CUevent event)
{
    const rondel_gpu *gpu = moves->mesh->gpu;

    if (moves->status == RONDEL_OK)
        moves->status =
            RONDEL_CU(gpu->driver, cuStreamWaitEvent, gpu->stream, event, 0);
}

/* ---- The three stages ---------------------------------------------------- */

rondel_status rondel__round_pack(const rondel_gpu_route *route,
                                 rondel_round *round)
{
    int rank = route->mesh->bulletin->rank;
    bool sends =
        route->scheme != RONDEL_FROM_ROOT || rank == route->batch->root;
    CUdeviceptr buffer = rondel__mesh_buffer(route->mesh, rank, round->number);
    mover moves = {.mesh = route->mesh,
                   .kernel = route->pack,
                   .args.scale = route->batch->reduction.prescale};
    walk walked = {.at = round->begin};
    const void *awaited = NULL;
    piece next;

    while (next_piece(route, &walked, &next)) {
        /* A receiver waits too: its stream may still be using the output. */
        if (next.span->ready != awaited)
            await_event(&moves, next.span->ready);
        awaited = next.span->ready;
        if (sends)
            move(&moves, next.input, buffer + next.offset, next.bytes);
    }
    round->end = walked.at;
    round->bytes = walked.offset;
    return flush(&moves);
}

/* Of each shard but the last ones, which may be shorter or empty. */
static uint32_t shard_bytes(const rondel_gpu_route *route,
                            const rondel_round *round)
{
    uint64_t even =
        rondel__divide_up(round->bytes, route->mesh->bulletin->ranks);

    return (uint32_t)rondel__round_up(even, RONDEL_LINE_BYTES);
}

rondel_status rondel__round_reduce(const rondel_gpu_route *route,
                                   const rondel_round *round)
{
    const rondel_mesh *mesh = route->mesh;
    const rondel_reduction *reduction = &route->batch->reduction;
    bool compressed = reduction->compression != RONDEL_COMPRESS_NONE;
    uint64_t begin = 0, end = round->bytes, result = round->bytes;
    rondel_reduce_args args = {.prescale = compressed ? 1 : reduction->prescale,
                               .postscale =
                                   compressed ? 1 : reduction->postscale,
                               .op = reduction->op,
                               .ranks = (uint32_t)mesh->bulletin->ranks};

    if (route->scheme == RONDEL_TWO_SHOT) {
        result = begin =
            (uint64_t)mesh->bulletin->rank * shard_bytes(route, round);
        end = rondel__min(begin + shard_bytes(route, round), end);
    }
    if (begin >= end)
        return RONDEL_OK;
    args.words = (uint32_t)((end - begin) / RONDEL_WORD_BYTES);
    args.to =
        rondel__mesh_buffer(mesh, mesh->bulletin->rank, round->number) + result;
    for (int rank = 0; rank < mesh->bulletin->ranks; rank++)
        args.from[rank] =
            rondel__mesh_buffer(mesh, rank, round->number) + begin;
    return rondel__gpu_launch(
        mesh->gpu, route->reduce,
        (uint32_t)rondel__divide_up(args.words, RONDEL_BLOCK_THREADS), &args);
}

/* Fetch each part of a piece from the rank that reduced it. */
static void gather(mover *moves, const rondel_gpu_route *route,
                   const rondel_round *round, piece rest)
{
    uint32_t shard = shard_bytes(route, round);

    while (rest.bytes > 0) {
        int owner = (int)(rest.offset / shard);
        uint32_t bytes =
            (uint32_t)rondel__min(rest.bytes, shard - rest.offset % shard);

        move(moves,
             rondel__mesh_buffer(route->mesh, owner, round->number) +
                 rest.offset,
             rest.output, bytes);
        rest.output += bytes * route->expansion;
        rest.offset += bytes;
        rest.bytes -= bytes;
    }
}

rondel_status rondel__round_unpack(const rondel_gpu_route *route,
                                   const rondel_round *round)
{
    const rondel_mesh *mesh = route->mesh;
    int rank = mesh->bulletin->rank, root = route->batch->root;
    mover moves = {.mesh = mesh,
                   .kernel = route->unpack,
                   .args.scale = route->batch->reduction.postscale};
    walk walked = {.at = round->begin};
    piece next;

    while (next_piece(route, &walked, &next)) {
        if (route->scheme == RONDEL_TWO_SHOT)
            gather(&moves, route, round, next);
        else if (route->scheme == RONDEL_ONE_SHOT)
            move(&moves,
                 rondel__mesh_buffer(mesh, rank, round->number) + round->bytes +
                     next.offset,
                 next.output, next.bytes);
        else if (rank != root || next.input != next.output)
            move(&moves,
                 rondel__mesh_buffer(mesh, root, round->number) + next.offset,
                 next.output, next.bytes);
    }
    return flush(&moves);
}
