/* Allreduce between nodes. The owners of a shard do recursive halving and
 * doubling, in which the even node of a pair acts for both. A ring would be as
 * fast, but would add each shard in a different order. */
#include "ops/mpi/reduce_tree.h"

static rondel_task_step halving_step;

/* Returns the range that a leaf keeps after halving up to `distance`. */
static rondel_range half_of(const rondel_task *task, int leaf)
{
    rondel_range range = rondel__task_own_shard(task);

    for (int bit = 1; bit <= task->distance; bit *= 2) {
        size_t lower = range.count / 2;

        range = leaf & bit
                    ? (rondel_range){range.start + lower, range.count - lower}
                    : (rondel_range){range.start, lower};
    }
    return range;
}

static void send_to_pair(rondel_task *task)
{
    int node = task->mpi->placement->node;

    if (node < 2 * rondel__reduce_tree_of(task).pairs)
        rondel__task_send_wire(task, rondel__owner_on(task, node + 1),
                               rondel__task_own_shard(task));
    task->finish(task);
}

static void doubling_step(rondel_task *task)
{
    rondel_reduce_tree tree = rondel__reduce_tree_of(task);
    int partner = tree.leaf ^ task->distance;
    int rank = rondel__owner_on(task, rondel__node_of_leaf(tree, partner));

    rondel__task_receive_wire(task, rank, half_of(task, partner));
    rondel__task_send_wire(task, rank, half_of(task, tree.leaf));
    task->distance /= 2;
    task->next = task->distance > 0 ? doubling_step : send_to_pair;
}

static void combine_half(rondel_task *task)
{
    bool last = rondel__partial_combine(
        task, half_of(task, rondel__reduce_tree_of(task).leaf));

    if (!last)
        task->distance *= 2;
    task->next = last ? doubling_step : halving_step;
}

static void halving_step(rondel_task *task)
{
    rondel_reduce_tree tree = rondel__reduce_tree_of(task);
    int partner = tree.leaf ^ task->distance;
    int node = rondel__node_of_leaf(tree, partner);

    rondel__partial_receive(task, node, half_of(task, tree.leaf));
    rondel__partial_send(task, node, half_of(task, partner));
    task->next = combine_half;
}

static void reduce_pair(rondel_task *task)
{
    int node = task->mpi->placement->node;

    if (node % 2 == 1 && node < 2 * rondel__reduce_tree_of(task).pairs)
        rondel__task_receive_wire(task, rondel__owner_on(task, node - 1),
                                  rondel__task_own_shard(task));
    rondel__reduce_pair(task, node % 2 == 0, halving_step);
}

static void begin(rondel_task *task)
{
    rondel__reduction_begin(task, reduce_pair, task->mpi->local->allgather);
}

static void unpack_shard(rondel_task *task, int local_rank, const char *wire)
{
    const rondel_mpi_state *mpi = task->mpi;
    size_t count = rondel__task_shard(task, local_rank).count;

    if (local_rank == mpi->placement->local_rank &&
        rondel__reduction_writes_outputs(mpi))
        rondel__cursor_skip(&task->cursor, count);
    else
        rondel__cursor_unpack(&task->cursor, &mpi->kernel, wire, count);
}

const rondel_schedule rondel__mpi_allreduce = {
    .load = rondel__task_load_whole, begin, unpack_shard};

/* ---- Allreduce of partial results, for the GPU path ---- */

static void plan_partials(rondel_mpi_state *mpi)
{
    mpi->chunk_count /= (size_t)mpi->least_local;
    mpi->chunks = rondel__divide_up(mpi->batch->count, mpi->chunk_count);
}

/* A piece of each owner's tensor is its shard of the chunk. */
static bool load_partials(rondel_task *task)
{
    bool loaded = rondel__task_load_whole(task);

    task->count *= (size_t)task->mpi->least_local;
    return loaded;
}

static void keep_shard(rondel_task *task)
{
    rondel_range own = rondel__task_own_shard(task);

    rondel__cursor_unpack(&task->cursor, &task->mpi->kernel,
                          rondel__task_wire(task, own), own.count);
    task->mpi->local->release(task);
}

static void begin_partials(rondel_task *task)
{
    rondel_range own = rondel__task_own_shard(task);
    rondel_cursor inputs = task->cursor;

    rondel__cursor_pack(&inputs, &task->mpi->kernel, task->partial, own.count);
    task->finish = keep_shard;
    task->distance = 1;
    task->next = own.count > 0 ? reduce_pair : keep_shard;
}

const rondel_schedule rondel__mpi_allreduce_partials = {
    plan_partials, load_partials, .first = begin_partials};
