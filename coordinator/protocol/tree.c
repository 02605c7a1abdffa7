#include "coordinator/protocol/tree.h"

#include "core/util/status.h"

#include <stdlib.h>

/* The ranks of a node and the nodes of a job form trees of the same shape. The
 * first item of a range is its root, and the rest divides evenly into
 * subtrees. */
static rondel_range subtree(rondel_range whole, int index)
{
    int64_t rest = whole.count - 1;
    int from = (int)(rest * index / RONDEL_TREE_FANOUT);
    int to = (int)(rest * (index + 1) / RONDEL_TREE_FANOUT);

    return (rondel_range){whole.first + 1 + from, to - from};
}

/* The subtree whose root is `item`. Sets *parent unless that is the whole. */
static rondel_range descend(rondel_range whole, int item, int *parent)
{
    while (whole.first != item) {
        int index = 0;
        rondel_range part = subtree(whole, index);

        while (item >= part.first + part.count)
            part = subtree(whole, ++index);
        *parent = whole.first;
        whole = part;
    }
    return whole;
}

static void add_branch(rondel_tree *tree, const rondel_placement *placement,
                       int from, int to)
{
    if (from < to)
        tree->branches[tree->branch_count++] =
            (rondel_branch){placement->rank_at[from], {from, to - from}};
}

static void link_ranks(rondel_tree *tree, const rondel_placement *placement)
{
    rondel_range node = {placement->node_start[placement->node],
                         placement->local_size};
    int position = rondel__placement_position(placement);
    int parent = -1;
    rondel_range mine = descend(node, position, &parent);

    if (parent >= 0)
        tree->parent = placement->rank_at[parent];
    add_branch(tree, placement, position, position + 1);
    for (int i = 0; i < RONDEL_TREE_FANOUT; i++) {
        rondel_range part = subtree(mine, i);

        add_branch(tree, placement, part.first, part.first + part.count);
    }
}

static void link_nodes(rondel_tree *tree, const rondel_placement *placement)
{
    rondel_range job = {0, placement->node_count};
    int parent = -1;
    rondel_range mine = descend(job, placement->node, &parent);

    if (parent >= 0)
        tree->parent = rondel__placement_rank(placement, parent, 0);
    for (int i = 0; i < RONDEL_TREE_FANOUT; i++) {
        rondel_range part = subtree(mine, i);

        add_branch(tree, placement, placement->node_start[part.first],
                   placement->node_start[part.first + part.count]);
    }
}

static rondel_status allocate(rondel_tree *tree,
                              const rondel_placement *placement,
                              int most_branches)
{
    *tree = (rondel_tree){
        .placement = placement,
        .rank = placement->rank,
        .parent = -1,
        .branches = calloc((size_t)most_branches, sizeof(rondel_branch))};
    return tree->branches ? RONDEL_OK : rondel__no_memory("the tree of ranks");
}

rondel_status rondel__tree_init(rondel_tree *tree,
                                const rondel_placement *placement)
{
    rondel_status status =
        allocate(tree, placement, 1 + 2 * RONDEL_TREE_FANOUT);

    if (status != RONDEL_OK)
        return status;
    link_ranks(tree, placement);
    if (placement->local_rank == 0)
        link_nodes(tree, placement);
    return RONDEL_OK;
}

rondel_status rondel__tree_init_replicated(rondel_tree *tree,
                                           const rondel_placement *placement)
{
    rondel_status status = allocate(tree, placement, placement->size);

    tree->replicated = true;
    for (int at = 0; status == RONDEL_OK && at < placement->size; at++)
        add_branch(tree, placement, at, at + 1);
    return status;
}

void rondel__tree_destroy(rondel_tree *tree)
{
    free(tree->branches);
    tree->branches = NULL;
}
