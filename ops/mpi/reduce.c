/* Reduce and reduce-scatter between nodes. Each shard goes up the tree towards
 * the root's node, so every other node sends it just once. In a reduce-scatter
 * the ranks take turns as the root, which evens out what the nodes receive. */
#include "ops/mpi/reduce_tree.h"

static rondel_task_step tree_step;

static void combine_leaves(rondel_task *task)
{
    bool last = rondel__partial_combine(task, rondel__task_own_shard(task));

    task->distance *= 2;
    task->next = last ? task->finish : tree_step;
}

/* Of two subtrees that combine, the one on the root's side continues. */
static void tree_step(rondel_task *task)
{
    rondel_reduce_tree tree = rondel__reduce_tree_of(task);
    int root_leaf = rondel__leaf_of_node(tree, task->root_node);
    int partner = tree.leaf ^ task->distance;
    int node = rondel__node_of_leaf(tree, partner) +
               (partner < tree.pairs ? task->root_node % 2 : 0);

    if ((tree.leaf ^ root_leaf) & task->distance) {
        rondel__partial_send(task, node, rondel__task_own_shard(task));
        task->next = task->finish;
    } else {
        rondel__partial_receive(task, node, rondel__task_own_shard(task));
        task->next = combine_leaves;
    }
}

static void reduce_pair(rondel_task *task)
{
    int node = task->mpi->placement->node;

    rondel__reduce_pair(task, node % 2 == task->root_node % 2, tree_step);
}

static void unpack(rondel_task *task)
{
    const rondel_mpi_state *mpi = task->mpi;

    if (task->root == mpi->placement->rank)
        rondel__cursor_unpack(&task->cursor, &mpi->kernel, task->wire,
                              task->count);
    mpi->local->release(task);
}

static void gather_to_root(rondel_task *task)
{
    const rondel_mpi_state *mpi = task->mpi;

    if (mpi->placement->node == task->root_node)
        mpi->local->gather(task, rondel__task_shard, unpack);
    else
        mpi->local->release(task);
}

static void begin(rondel_task *task)
{
    rondel__reduction_begin(task, reduce_pair, gather_to_root);
}

const rondel_schedule rondel__mpi_reduce = {
    .load = rondel__task_load_whole, begin, .one_way = true};

static void plan_shares(rondel_mpi_state *mpi)
{
    mpi->chunks = rondel__divide_up(mpi->batch->longest, mpi->chunk_count) *
                  (uint64_t)mpi->placement->size;
}

static bool load_share(rondel_task *task)
{
    const rondel_mpi_state *mpi = task->mpi;
    uint64_t size = (uint64_t)mpi->placement->size;

    rondel__task_set_root(task, mpi->order[task->chunk % size]);
    return rondel__task_take(task, mpi->batch->shares[task->root],
                             task->chunk / size);
}

const rondel_schedule rondel__mpi_reduce_scatter = {plan_shares, load_share,
                                                    begin, .one_way = true};
