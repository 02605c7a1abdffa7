/* Broadcast between nodes. Each chunk goes down a binomial tree of the nodes'
 * leaders, and each leader then broadcasts it within its node. */
#include "ops/mpi/chunk.h"

static rondel_binomial tree_of_nodes(const rondel_task *task)
{
    const rondel_placement *placement = task->mpi->placement;

    return rondel__binomial(placement->node, task->root_node,
                            placement->node_count);
}

static int leader_on(const rondel_task *task, int node)
{
    return node == task->root_node
               ? task->root
               : rondel__placement_rank(task->mpi->placement, node, 0);
}

static void unpack(rondel_task *task, const char *wire)
{
    const rondel_mpi_state *mpi = task->mpi;

    if (task->root == mpi->placement->rank)
        rondel__cursor_copy(&task->cursor, &mpi->kernel, task->count);
    else
        rondel__cursor_unpack(&task->cursor, &mpi->kernel, wire, task->count);
}

static void forward(rondel_task *task)
{
    rondel_binomial tree = tree_of_nodes(task);

    for (int i = 0; i < tree.child_count; i++)
        rondel__task_send(task, leader_on(task, tree.children[i]), task->wire,
                          task->count);
    task->mpi->local->broadcast(task, unpack);
}

static void begin(rondel_task *task)
{
    const rondel_mpi_state *mpi = task->mpi;
    rondel_cursor inputs = task->cursor;

    if (mpi->placement->local_rank != task->leader) {
        mpi->local->broadcast(task, unpack);
    } else if (mpi->placement->node == task->root_node) {
        rondel__cursor_pack(&inputs, &mpi->kernel, task->wire, task->count);
        forward(task);
    } else {
        rondel__task_receive(task, leader_on(task, tree_of_nodes(task).parent),
                             task->wire, task->count);
        task->next = forward;
    }
}

const rondel_schedule rondel__mpi_broadcast = {
    .load = rondel__task_load_whole, begin, .one_way = true};
