/*
 * Which rank is on which node.
 *
 * Nodes are numbered by their lowest rank. Listing the ranks node by node
 * gives each a *position*, so that a node, or a run of nodes, is a range of
 * positions however the launcher interleaved the ranks.
 */
#ifndef RONDEL_CORE_PLACEMENT_H
#define RONDEL_CORE_PLACEMENT_H

#include "core/rondel.h"

typedef struct rondel_placement {
    int rank, size;
    int local_rank, local_size;
    int node, node_count;
    int *rank_at;    /* [size]: the rank at each position */
    int *node_start; /* [node_count + 1]: each node's first position */
} rondel_placement;

/* leaders[r] is the lowest rank on rank r's node. */
rondel_status rondel__placement_init(rondel_placement *placement, int rank,
                                     int size, const int *leaders);
void rondel__placement_destroy(rondel_placement *placement);

static inline int rondel__placement_position(const rondel_placement *placement)
{
    return placement->node_start[placement->node] + placement->local_rank;
}

static inline int rondel__placement_rank(const rondel_placement *placement,
                                         int node, int local_rank)
{
    return placement->rank_at[placement->node_start[node] + local_rank];
}

#endif
