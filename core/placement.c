#include "core/placement.h"

#include "core/status.h"

#include <stdlib.h>

/* A counting sort of the ranks by leader. `next` starts as zeros. */
static void sort_by_node(rondel_placement *placement, const int *leaders,
                         int *next)
{
    int start = 0;

    for (int rank = 0; rank < placement->size; rank++)
        next[leaders[rank]]++;
    for (int leader = 0; leader < placement->size; leader++) {
        int members = next[leader];

        if (members == 0)
            continue;
        if (leader == leaders[placement->rank]) {
            placement->node = placement->node_count;
            placement->local_size = members;
        }
        placement->node_start[placement->node_count++] = start;
        next[leader] = start;
        start += members;
    }
    placement->node_start[placement->node_count] = start;

    for (int rank = 0; rank < placement->size; rank++) {
        int position = next[leaders[rank]]++;

        placement->rank_at[position] = rank;
        if (rank == placement->rank)
            placement->local_rank =
                position - placement->node_start[placement->node];
    }
}

rondel_status rondel__placement_init(rondel_placement *placement, int rank,
                                     int size, const int *leaders)
{
    int *next = calloc((size_t)size, sizeof *next);

    *placement = (rondel_placement){
        .rank = rank,
        .size = size,
        .rank_at = calloc((size_t)size, sizeof(int)),
        .node_start = calloc((size_t)size + 1, sizeof(int)),
    };
    if (!next || !placement->rank_at || !placement->node_start) {
        free(next);
        rondel__placement_destroy(placement);
        return rondel__no_memory("the list of ranks");
    }
    sort_by_node(placement, leaders, next);
    free(next);
    return RONDEL_OK;
}

void rondel__placement_destroy(rondel_placement *placement)
{
    free(placement->rank_at);
    free(placement->node_start);
    placement->rank_at = NULL;
    placement->node_start = NULL;
}
