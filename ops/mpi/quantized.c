/*
 * Allreduce in 8 bits between nodes.
 *
 * A chunk has the next *window* of every owner's shares (see ops/shares.h). In
 * `wire` they are float32 and equally far apart, so a local rank's shard has
 * one window for each node. That rank sums them over its own node, rounds them
 * and sends each to its owner. The owner adds up what it gets, rounds that, and
 * sends it back to all. So a value is rounded twice, however many nodes there
 * are, which the tree of the exact allreduce could not do.
 */
#include "ops/mpi/reduce_tree.h"

#include <string.h>

static int owner_count(const rondel_mpi_state *mpi)
{
    return mpi->least_local * mpi->placement->node_count;
}

/* ---- Windows ---- */

static size_t blocks_in(size_t count)
{
    return rondel__divide_up(count, RONDEL_INT8_BLOCK);
}

static size_t blocks_per_window(const rondel_mpi_state *mpi, size_t count)
{
    return count / RONDEL_INT8_BLOCK / (size_t)owner_count(mpi);
}

static void plan(rondel_mpi_state *mpi)
{
    int owners = owner_count(mpi);

    mpi->chunks = rondel__divide_up(rondel__longest_shares(mpi->batch, owners),
                                    blocks_per_window(mpi, mpi->chunk_count));
    for (int owner = 0; owner < owners; owner++)
        mpi->shares[owner] = rondel__shares_of(mpi->batch, owner, owners);
}

/* Chunks are loaded in order, so each goes on where the last one ended. */
static bool load(rondel_task *task)
{
    rondel_mpi_state *mpi = task->mpi;
    size_t most = blocks_per_window(mpi, mpi->chunk_count);
    int owners = owner_count(mpi);

    for (int owner = 0; owner < owners; owner++) {
        size_t left = most;
        rondel_span piece;

        task->windows[owner].cursor = mpi->shares[owner];
        while (rondel__shares_next(&mpi->shares[owner], &left, &piece))
            continue;
        task->windows[owner].blocks = most - left;
    }
    task->count = task->windows[0].blocks * RONDEL_INT8_BLOCK * (size_t)owners;
    return true;
}

static rondel_share_window window_of(const rondel_task *task, int node,
                                     int local_rank)
{
    return task
        ->windows[rondel__owner_number(task->mpi->placement, node, local_rank)];
}

/* Returns the window of this rank's shard that another node owns. */
static rondel_share_window own_window(const rondel_task *task, int node)
{
    return window_of(task, node, task->mpi->placement->local_rank);
}

static bool next_piece(rondel_share_window *window, rondel_span *piece)
{
    return rondel__shares_next(&window->cursor, &window->blocks, piece);
}

/* These two return the distance between windows. */
static size_t float_stride(const rondel_task *task)
{
    return task->windows[0].blocks * RONDEL_INT8_BLOCK * sizeof(float);
}

static size_t code_stride(const rondel_task *task)
{
    return task->windows[0].blocks * RONDEL_INT8_BLOCK_BYTES;
}

/* Returns a node's place among rounded windows, as an offset. */
static size_t place_of(const rondel_task *task, int node)
{
    return (size_t)node * code_stride(task);
}

/* A rounded window has all its codes, and then all its exponents. */
static rondel_int8_blocks blocks_at(const char *at, rondel_share_window window)
{
    return (rondel_int8_blocks){
        (int8_t *)at, (uint8_t *)at + window.blocks * RONDEL_INT8_BLOCK};
}

/* `partial` has room for one window of sums, and then for the rounded ones. */
static char *outbox(const rondel_task *task)
{
    return task->partial + float_stride(task);
}

/* The rounded results take the place of this rank's shard. */
static char *results(const rondel_task *task)
{
    return rondel__task_wire(task, rondel__task_own_shard(task));
}

/* ---- Between nodes ---- */

static void send_window(rondel_task *task, int node, const char *from,
                        rondel_share_window window)
{
    rondel__task_send(task, rondel__owner_on(task, node), from,
                      window.blocks * RONDEL_INT8_BLOCK_BYTES);
}

static void receive_window(rondel_task *task, int node, char *to,
                           rondel_share_window window)
{
    rondel__task_receive(task, rondel__owner_on(task, node),
                         to + place_of(task, node),
                         window.blocks * RONDEL_INT8_BLOCK_BYTES);
}

/* Each node starts with the next one, so that not all send to one at once. */
static int node_at(const rondel_task *task, int distance)
{
    const rondel_placement *placement = task->mpi->placement;

    return (placement->node + distance) % placement->node_count;
}

static void sum_nodes(rondel_task *task, rondel_share_window window, char *to)
{
    const rondel_mpi_state *mpi = task->mpi;
    rondel_int8_sum sum = {mpi->placement->node_count, code_stride(task), 1, 1};
    rondel_int8_blocks from = blocks_at(task->inbox, window);
    rondel_int8_blocks result = blocks_at(to, window);
    rondel_span piece;

    while (next_piece(&window, &piece)) {
        rondel__kernel_dequantize(&mpi->kernel, task->partial, from, sum,
                                  piece.count);
        rondel__kernel_quantize(&mpi->kernel, result, task->partial,
                                piece.residual, false, piece.count);
        from = rondel__int8_skip(from, blocks_in(piece.count));
        result = rondel__int8_skip(result, blocks_in(piece.count));
    }
}

static void exchange_results(rondel_task *task)
{
    const rondel_placement *placement = task->mpi->placement;
    rondel_share_window own = own_window(task, placement->node);
    char *result = results(task) + place_of(task, placement->node);

    sum_nodes(task, own, result);
    for (int distance = 1; distance < placement->node_count; distance++) {
        int node = node_at(task, distance);

        receive_window(task, node, results(task), own_window(task, node));
        send_window(task, node, result, own);
    }
    task->next = task->mpi->local->allgather;
}

static void exchange_sums(rondel_task *task)
{
    const rondel_placement *placement = task->mpi->placement;
    rondel_share_window own = own_window(task, placement->node);
    size_t place = place_of(task, placement->node);

    memcpy(task->inbox + place, outbox(task) + place,
           own.blocks * RONDEL_INT8_BLOCK_BYTES);
    for (int distance = 1; distance < placement->node_count; distance++) {
        int node = node_at(task, distance);

        receive_window(task, node, task->inbox, own);
        send_window(task, node, outbox(task) + place_of(task, node),
                    own_window(task, node));
    }
    task->next = exchange_results;
}

/* ---- Within the node ---- */

/* Returns the node's sum of a piece that is `offset` bytes into the shard. */
static const void *sum_ranks(rondel_task *task, rondel_span piece,
                             size_t offset)
{
    const rondel_mpi_state *mpi = task->mpi;
    const rondel_placement *placement = mpi->placement;
    const void *own = piece.input ? piece.input : results(task) + offset;

    if (placement->local_size == 1 && mpi->kernel.reduction.prescale == 1)
        return own;
    for (int local = 0; local < placement->local_size; local++)
        mpi->wires[local] = local == placement->local_rank
                                ? own
                                : mpi->local->shard_from(task, local) + offset;
    rondel__kernel_reduce_node(&mpi->kernel, task->partial, mpi->wires,
                               placement->local_size, piece.count);
    return task->partial;
}

static void round_window(rondel_task *task, int node)
{
    rondel_share_window window = own_window(task, node);
    rondel_int8_blocks to =
        blocks_at(outbox(task) + place_of(task, node), window);
    size_t offset = (size_t)node * float_stride(task);
    rondel_span piece;

    while (next_piece(&window, &piece)) {
        rondel__kernel_quantize(&task->mpi->kernel, to,
                                sum_ranks(task, piece, offset), piece.residual,
                                true, piece.count);
        to = rondel__int8_skip(to, blocks_in(piece.count));
        offset +=
            rondel__round_up(piece.count, RONDEL_INT8_BLOCK) * sizeof(float);
    }
}

static void round_shard(rondel_task *task)
{
    for (int node = 0; node < task->mpi->placement->node_count; node++)
        round_window(task, node);
    exchange_sums(task);
}

/* An owner reads its own shard straight from the inputs. */
static void pack_window(rondel_task *task, int owner, bool is_own)
{
    const rondel_kernel *kernel = &task->mpi->kernel;
    rondel_share_window window = task->windows[owner];
    char *to = task->wire + (size_t)owner * float_stride(task);
    rondel_span piece;

    while (next_piece(&window, &piece)) {
        if (!piece.input)
            rondel__kernel_identity(kernel, to, piece.count);
        else if (!is_own)
            rondel__kernel_pack(kernel, to, piece.input, piece.count);
        to += rondel__round_up(piece.count, RONDEL_INT8_BLOCK) * sizeof(float);
    }
}

static void begin(rondel_task *task)
{
    const rondel_mpi_state *mpi = task->mpi;
    const rondel_placement *placement = mpi->placement;

    for (int owner = 0; owner < owner_count(mpi); owner++)
        pack_window(task, owner,
                    owner / placement->node_count == placement->local_rank);
    mpi->local->scatter(task, placement->local_rank < mpi->least_local
                                  ? round_shard
                                  : mpi->local->allgather);
}

static void unpack_shard(rondel_task *task, int local_rank, const char *wire)
{
    const rondel_kernel *kernel = &task->mpi->kernel;
    rondel_int8_sum result = rondel__kernel_int8_result(kernel);

    for (int node = 0; node < task->mpi->placement->node_count; node++) {
        rondel_share_window window = window_of(task, node, local_rank);
        rondel_int8_blocks from =
            blocks_at(wire + place_of(task, node), window);
        rondel_span piece;

        while (next_piece(&window, &piece)) {
            if (piece.output)
                rondel__kernel_dequantize(kernel, piece.output, from, result,
                                          piece.count);
            from = rondel__int8_skip(from, blocks_in(piece.count));
        }
    }
}

const rondel_schedule rondel__mpi_quantized = {plan, load, begin,
                                               .unpack_shard = unpack_shard};
