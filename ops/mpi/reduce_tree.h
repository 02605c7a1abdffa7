/*
 * What the reductions over MPI share: the order that docs/numerics.md fixes.
 *
 * The owner of a shard reduces its node's contributions, and then combines that
 * with the other nodes' owners along one binary tree.
 */
#ifndef RONDEL_OPS_MPI_REDUCE_TREE_H
#define RONDEL_OPS_MPI_REDUCE_TREE_H

#include "ops/mpi/chunk.h"

/* The tree has a power of two of leaves. The first `pairs` are two nodes each.
 */
typedef struct rondel_bracket {
    int leaves, pairs;
    int leaf; /* this node's */
} rondel_bracket;

rondel_bracket rondel__bracket_of(const rondel_lane *lane);

static inline int rondel__bracket_leaf(rondel_bracket bracket, int node)
{
    return node < 2 * bracket.pairs ? node / 2 : node - bracket.pairs;
}

/* The leaf's first node. */
static inline int rondel__bracket_node(rondel_bracket bracket, int leaf)
{
    return leaf < bracket.pairs ? 2 * leaf : leaf + bracket.pairs;
}

/* The rank of that node which owns the same shard as this one. */
static inline int rondel__owner_on(const rondel_lane *lane, int node)
{
    const rondel_placement *placement = lane->route->placement;

    return rondel__placement_rank(placement, node, placement->local_rank);
}

/* The elements in a full chunk. */
size_t rondel__summation_chunk(const rondel_route *route);

/* Plan a batch that has no flows. */
void rondel__summation_plan(rondel_route *route);

/* Reduce the chunk within the node. Owners go on with `between_nodes`, having
 * their shard in `partial`. Where that is needless, `finish` follows at once.
 */
void rondel__summation_begin(rondel_lane *lane, rondel_stage *between_nodes,
                             rondel_stage *finish);

/* Between owners. A part that is received goes to the inbox. */
void rondel__partial_send(rondel_lane *lane, int node, rondel_part part);
void rondel__partial_receive(rondel_lane *lane, int node, rondel_part part);

/* Combine the inbox with the own shard: that of the other node of a pair, */
void rondel__partial_combine_pair(rondel_lane *lane);

/* or a part from the leaves at the lane's distance. At the top of the tree, the
 * result goes to `wire` and this gives true. */
bool rondel__partial_combine(rondel_lane *lane, rondel_part part);

#endif
