/* Allgather between nodes. A chunk has the same fraction of every rank's flow,
 * in order of position. Each node's leader gathers the node's pieces, and
 * doubles what it has in each exchange with another leader. So a piece enters a
 * node once, and the steps grow with the logarithm of the number of nodes. */
#include "ops/mpi/chunk.h"

/* Each piece is rounded up, so a chunk has a spare byte for every rank. */
static void plan(rondel_mpi_state *mpi)
{
    int size = mpi->placement->size;
    uint64_t total = 0;

    for (int rank = 0; rank < size; rank++)
        total += mpi->batch->slices[rank].count;
    mpi->chunk_count = mpi->buffer_bytes - (size_t)size;
    mpi->chunks = rondel__divide_up(total, mpi->chunk_count);
}

static rondel_flow flow_at(const rondel_task *task, int position)
{
    const rondel_mpi_state *mpi = task->mpi;

    return mpi->batch->slices[mpi->placement->rank_at[position]];
}

static uint64_t full_piece(const rondel_task *task, rondel_flow flow)
{
    return rondel__divide_up(flow.count, task->mpi->chunks);
}

/* Local ranks take turns as the leader, to share the cost of the network. */
static bool load(rondel_task *task)
{
    const rondel_mpi_state *mpi = task->mpi;

    task->count = 0;
    for (int at = 0; at < mpi->placement->size; at++) {
        rondel_flow flow = flow_at(task, at);

        task->count += rondel__piece_count(flow.count, full_piece(task, flow),
                                           task->chunk);
        task->starts[at + 1] = (uint32_t)task->count;
    }
    task->leader = (int)(task->chunk % (uint64_t)mpi->least_local);
    task->distance = 1;
    return task->count > 0;
}

static rondel_range pieces(const rondel_task *task, int from, int to)
{
    return (rondel_range){task->starts[from],
                          task->starts[to] - task->starts[from]};
}

static rondel_range local_piece(const rondel_task *task, int local_rank)
{
    const rondel_placement *placement = task->mpi->placement;
    int at = placement->node_start[placement->node] + local_rank;

    return pieces(task, at, at + 1);
}

/* The piece must not be empty. */
static rondel_cursor cursor_at(const rondel_task *task, int position)
{
    rondel_flow flow = flow_at(task, position);

    return rondel__cursor_at(flow, task->chunk * full_piece(task, flow));
}

static void unpack(rondel_task *task, const char *wire)
{
    const rondel_mpi_state *mpi = task->mpi;
    int own = rondel__placement_position(mpi->placement);

    for (int at = 0; at < mpi->placement->size; at++) {
        rondel_range piece = pieces(task, at, at + 1);
        rondel_cursor cursor;

        if (piece.count == 0)
            continue;
        cursor = cursor_at(task, at);
        if (at == own)
            rondel__cursor_copy(&cursor, &mpi->kernel, piece.count);
        else
            rondel__cursor_unpack(&cursor, &mpi->kernel, wire + piece.start,
                                  piece.count);
    }
}

/* Sends or receives the pieces of `count` nodes, wrapping past the last. */
static void move_nodes(rondel_task *task, int partner, int first, int count,
                       void (*move)(rondel_task *, int, rondel_range))
{
    const rondel_placement *placement = task->mpi->placement;
    const int *start = placement->node_start;
    int rank = rondel__placement_rank(placement, partner, task->leader);
    int beyond = first + count - placement->node_count;

    move(task, rank,
         pieces(task, start[first],
                start[beyond > 0 ? placement->node_count : first + count]));
    if (beyond > 0)
        move(task, rank, pieces(task, 0, start[beyond]));
}

/* The leader has the pieces of `distance` nodes, starting with its own. */
static void doubling_step(rondel_task *task)
{
    const rondel_placement *placement = task->mpi->placement;
    int nodes = placement->node_count;
    int distance = task->distance;
    int count = distance < nodes - distance ? distance : nodes - distance;
    int ahead = (placement->node + distance) % nodes;

    if (count <= 0 || placement->local_rank != task->leader) {
        task->mpi->local->broadcast(task, unpack);
        return;
    }
    move_nodes(task, ahead, ahead, count, rondel__task_receive_wire);
    move_nodes(task, (placement->node + nodes - distance) % nodes,
               placement->node, count, rondel__task_send_wire);
    task->distance *= 2;
    task->next = doubling_step;
}

static void begin(rondel_task *task)
{
    const rondel_mpi_state *mpi = task->mpi;
    rondel_range own = local_piece(task, mpi->placement->local_rank);

    if (own.count > 0) {
        rondel_cursor inputs =
            cursor_at(task, rondel__placement_position(mpi->placement));

        rondel__cursor_pack(&inputs, &mpi->kernel, rondel__task_wire(task, own),
                            own.count);
    }
    mpi->local->gather(task, local_piece, doubling_step);
}

const rondel_schedule rondel__mpi_allgather = {plan, load, begin,
                                               .one_way = true};
