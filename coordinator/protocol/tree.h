/*
 * The negotiation tree: whose reports a rank merges, and where it sends them.
 */
#ifndef RONDEL_COORDINATOR_PROTOCOL_TREE_H
#define RONDEL_COORDINATOR_PROTOCOL_TREE_H

#include "coordinator/call/signature.h"
#include "core/net/placement.h"

#define RONDEL_TREE_FANOUT 8

/* This rank or one of its children, with all the ranks that it reports for. */
typedef struct rondel_branch {
    int rank;
    rondel_range positions;
} rondel_branch;

typedef struct rondel_tree {
    const rondel_placement *placement; /* borrowed */
    int rank;
    int parent; /* a rank, or -1 at a root */
    /* If set, every rank is a root, and gets all ranks' reports in the same
     * order. Otherwise the first branch is this rank itself. */
    bool replicated;
    int branch_count;
    rondel_branch *branches; /* in order of position */
} rondel_tree;

/* Ranks report to their node's leader, and leaders to each other. No rank has
 * more than RONDEL_TREE_FANOUT children of either kind. */
rondel_status rondel__tree_init(rondel_tree *tree,
                                const rondel_placement *placement);

rondel_status rondel__tree_init_replicated(rondel_tree *tree,
                                           const rondel_placement *placement);
void rondel__tree_destroy(rondel_tree *tree);

#endif
