/*
 * The order of reduction between nodes that docs/numerics.md fixes.
 *
 * The owner of a shard reduces its node's contributions, and then combines that
 * with the other nodes' owners along one binary tree.
 */
#ifndef RONDEL_OPS_MPI_REDUCE_TREE_H
#define RONDEL_OPS_MPI_REDUCE_TREE_H

#include "ops/mpi/chunk.h"

/* The tree has 2^n leaves, of which the first `pairs` have two nodes each. */
typedef struct rondel_reduce_tree {
    int pairs;
    int leaf; /* this node's */
} rondel_reduce_tree;

rondel_reduce_tree rondel__reduce_tree_of(const rondel_task *task);

static inline int rondel__leaf_of_node(rondel_reduce_tree tree, int node)
{
    return node < 2 * tree.pairs ? node / 2 : node - tree.pairs;
}

/* Returns the leaf's first node. */
static inline int rondel__node_of_leaf(rondel_reduce_tree tree, int leaf)
{
    return leaf < tree.pairs ? 2 * leaf : leaf + tree.pairs;
}

/* Returns the rank on a node that owns the same shard as this rank. */
static inline int rondel__owner_on(const rondel_task *task, int node)
{
    const rondel_placement *placement = task->mpi->placement;

    return rondel__placement_rank(placement, node, placement->local_rank);
}

/* Reduces the chunk within the node. An owner then has its shard in `partial`
 * and runs `between_nodes`. Other ranks, and a single node, run `finish`. */
void rondel__reduction_begin(rondel_task *task, rondel_task_step *between_nodes,
                             rondel_task_step *finish);

/* Tells whether that has also written this rank's shard to the outputs. */
bool rondel__reduction_writes_outputs(const rondel_mpi_state *mpi);

/* These move partial results between owners, and receive into the inbox. */
void rondel__partial_send(rondel_task *task, int node, rondel_range range);
void rondel__partial_receive(rondel_task *task, int node, rondel_range range);

/* Combines the shards of a pair of nodes on the one that `receives`. That node,
 * and any without a pair, then runs `next`. The other one runs `finish`. */
void rondel__reduce_pair(rondel_task *task, bool receives,
                         rondel_task_step *next);

/* Combines a range with that of the leaves at the task's distance, in the
 * inbox. At the top of the tree, it writes to `wire` and returns true. */
bool rondel__partial_combine(rondel_task *task, rondel_range range);

#endif
