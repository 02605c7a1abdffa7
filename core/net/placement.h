/*
 * Which rank is on which node.
 *
 * Nodes are numbered by their lowest rank. Listing the ranks node by node
 * gives each a *position*, so that a node, or a run of nodes, is a range of
 * positions however the launcher interleaved the ranks.
 */
#ifndef RONDEL_CORE_NET_PLACEMENT_H
#define RONDEL_CORE_NET_PLACEMENT_H

#include "core/rondel.h"

typedef struct rondel_placement {
    int rank, size;
    int local_rank, local_size;
    int node, node_count;
    int *rank_at;     /* [size]: the rank at each position */
    int *position_of; /* [size]: the reverse */
    int *world_rank;  /* [size]: each rank's number in the world group */
    int *node_start;  /* [node_count + 1]: each node's first position */
} rondel_placement;

/* Place a whole job. leaders[r] is the lowest rank on rank r's node. */
rondel_status rondel__placement_init(rondel_placement *placement, int rank,
                                     int size, const int *leaders);

/* Place some of a job's ranks, in any order, which must include this one. */
rondel_status rondel__placement_select(rondel_placement *placement,
                                       const rondel_placement *job,
                                       const int *ranks, size_t count);
void rondel__placement_destroy(rondel_placement *placement);

int rondel__placement_node_of(const rondel_placement *placement, int rank);

/* The number of ranks on the node that has the fewest, or the most. */
int rondel__placement_least_local(const rondel_placement *placement);
int rondel__placement_most_local(const rondel_placement *placement);

/* Convert a rank of the world group. Returns -1 if it is not a member. */
int rondel__placement_find(const rondel_placement *placement, int world_rank);

/* A rank's number on this node; -1 if it is on another. */
static inline int rondel__placement_local(const rondel_placement *placement,
                                          int rank)
{
    int local =
        placement->position_of[rank] - placement->node_start[placement->node];

    return local >= 0 && local < placement->local_size ? local : -1;
}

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
