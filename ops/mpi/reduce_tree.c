#include "ops/mpi/reduce_tree.h"

/* ---- Within the node ---- */

/* Tells whether an owner reduces its own part straight from the inputs. */
static bool reads_inputs(const rondel_mpi_state *mpi)
{
    return mpi->kernel.direct && !mpi->batch->lacks_inputs &&
           (mpi->placement->node_count > 1 ||
            mpi->batch->collective == RONDEL_ALLREDUCE);
}

bool rondel__reduction_writes_outputs(const rondel_mpi_state *mpi)
{
    return reads_inputs(mpi) && mpi->placement->node_count == 1;
}

static void pack(rondel_task *task)
{
    const rondel_kernel *kernel = &task->mpi->kernel;
    rondel_range gap = reads_inputs(task->mpi) ? rondel__task_own_shard(task)
                                               : (rondel_range){0};
    rondel_range rest = {gap.start + gap.count,
                         task->count - gap.start - gap.count};
    rondel_cursor inputs = task->cursor;

    rondel__cursor_pack(&inputs, kernel, task->wire, gap.start);
    rondel__cursor_skip(&inputs, gap.count);
    rondel__cursor_pack(&inputs, kernel, rondel__task_wire(task, rest),
                        rest.count);
}

static void reduce_node(rondel_task *task)
{
    const rondel_mpi_state *mpi = task->mpi;
    const rondel_placement *placement = mpi->placement;
    rondel_range own = rondel__task_own_shard(task);
    rondel_cursor tensors = task->cursor;

    for (int local = 0; local < placement->local_size; local++)
        mpi->wires[local] = local == placement->local_rank
                                ? rondel__task_wire(task, own)
                                : mpi->local->shard_from(task, local);
    task->next = placement->node_count > 1 ? task->between_nodes : task->finish;
    rondel__cursor_skip(&tensors, own.start);
    if (rondel__reduction_writes_outputs(mpi)) {
        rondel__cursor_reduce(&tensors, &mpi->kernel, mpi->wires,
                              placement->local_rank,
                              rondel__task_wire(task, own), own.count);
    } else if (placement->node_count == 1) {
        rondel__kernel_reduce(&mpi->kernel, rondel__task_wire(task, own), NULL,
                              mpi->wires, own.count);
    } else if (reads_inputs(mpi)) {
        rondel__cursor_reduce_node(&tensors, &mpi->kernel, mpi->wires,
                                   placement->local_size, placement->local_rank,
                                   task->partial, own.count);
    } else {
        rondel__kernel_reduce_node(&mpi->kernel, task->partial, mpi->wires,
                                   placement->local_size, own.count);
    }
}

void rondel__reduction_begin(rondel_task *task, rondel_task_step *between_nodes,
                             rondel_task_step *finish)
{
    const rondel_mpi_state *mpi = task->mpi;

    task->between_nodes = between_nodes;
    task->finish = finish;
    task->distance = 1;
    pack(task);
    mpi->local->scatter(
        task, rondel__task_own_shard(task).count > 0 ? reduce_node : finish);
}

/* ---- Between nodes ---- */

rondel_reduce_tree rondel__reduce_tree_of(const rondel_task *task)
{
    const rondel_placement *placement = task->mpi->placement;
    rondel_reduce_tree tree = {0};
    int leaves = 1;

    while (leaves <= placement->node_count / 2)
        leaves *= 2;
    tree.pairs = placement->node_count - leaves;
    tree.leaf = rondel__leaf_of_node(tree, placement->node);
    return tree;
}

static char *partial_at(const rondel_task *task, rondel_range range)
{
    return task->partial + (range.start - rondel__task_own_shard(task).start) *
                               task->mpi->kernel.partial_bytes;
}

void rondel__partial_send(rondel_task *task, int node, rondel_range range)
{
    rondel__task_send(task, rondel__owner_on(task, node),
                      partial_at(task, range),
                      range.count * task->mpi->kernel.partial_bytes);
}

void rondel__partial_receive(rondel_task *task, int node, rondel_range range)
{
    rondel__task_receive(task, rondel__owner_on(task, node), task->inbox,
                         range.count * task->mpi->kernel.partial_bytes);
}

/* Combines the nodes from `low` to `middle` with those from there to `high`. */
static bool combine(rondel_task *task, rondel_range range, int low, int middle,
                    int high)
{
    const rondel_placement *placement = task->mpi->placement;
    const int *start = placement->node_start;
    bool upper = placement->node >= middle;
    bool last = high - low == placement->node_count;
    char *mine = partial_at(task, range);

    rondel__kernel_combine(
        &task->mpi->kernel, last ? rondel__task_wire(task, range) : mine,
        upper ? task->inbox : mine, start[middle] - start[low],
        upper ? mine : task->inbox, start[high] - start[middle], range.count);
    return last;
}

static void combine_pair(rondel_task *task)
{
    int low = task->mpi->placement->node / 2 * 2;

    combine(task, rondel__task_own_shard(task), low, low + 1, low + 2);
    task->next = task->between_nodes;
}

void rondel__reduce_pair(rondel_task *task, bool receives,
                         rondel_task_step *next)
{
    int node = task->mpi->placement->node;

    task->next = task->between_nodes = next;
    if (node >= 2 * rondel__reduce_tree_of(task).pairs)
        return;
    (receives ? rondel__partial_receive : rondel__partial_send)(
        task, node ^ 1, rondel__task_own_shard(task));
    task->next = receives ? combine_pair : task->finish;
}

bool rondel__partial_combine(rondel_task *task, rondel_range range)
{
    rondel_reduce_tree tree = rondel__reduce_tree_of(task);
    int base = tree.leaf - tree.leaf % (2 * task->distance);

    return combine(task, range, rondel__node_of_leaf(tree, base),
                   rondel__node_of_leaf(tree, base + task->distance),
                   rondel__node_of_leaf(tree, base + 2 * task->distance));
}
