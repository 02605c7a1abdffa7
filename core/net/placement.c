#include "core/net/placement.h"

#include "core/util/status.h"

#include <stdlib.h>
#include <string.h>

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
        placement->position_of[rank] = position;
        placement->world_rank[rank] = rank;
        if (rank == placement->rank)
            placement->local_rank =
                position - placement->node_start[placement->node];
    }
}

rondel_status rondel__placement_init(rondel_placement *placement, int rank,
                                     int size, const int *leaders)
{
    int *lists = calloc(5 * (size_t)size + 1, sizeof *lists);

    *placement = (rondel_placement){.rank = rank, .size = size};
    if (!lists)
        return rondel__no_memory("the list of ranks");
    placement->rank_at = lists;
    placement->position_of = placement->rank_at + size;
    placement->world_rank = placement->position_of + size;
    placement->node_start = placement->world_rank + size;
    sort_by_node(placement, leaders, placement->node_start + size + 1);
    return RONDEL_OK;
}

static rondel_status invalid_member(int rank, const char *fault)
{
    return rondel__fail(RONDEL_ERR_INVALID,
                        "the list of the group's ranks has %d, which %s", rank,
                        fault);
}

/* Sort the ranks into `sorted`, which has a zero for each rank of the job. */
static rondel_status sort_members(const rondel_placement *job, const int *ranks,
                                  size_t count, int *sorted)
{
    for (size_t i = 0; i < count; i++) {
        if (ranks[i] < 0 || ranks[i] >= job->size)
            return invalid_member(ranks[i], "is no rank of the job");
        if (sorted[ranks[i]]++)
            return invalid_member(ranks[i], "is there twice");
    }
    if (!sorted[job->rank])
        return rondel__fail(RONDEL_ERR_INVALID,
                            "rank %d is not in the list of the group's ranks, "
                            "and only members make a group",
                            job->rank);
    for (int rank = 0, found = 0; rank < job->size; rank++)
        if (sorted[rank])
            sorted[found++] = rank;
    return RONDEL_OK;
}

/* `scratch` has a zero for each member and each node. */
static rondel_status place_members(rondel_placement *placement,
                                   const rondel_placement *job,
                                   const int *members, int size, int *scratch)
{
    int *leaders = scratch;
    int *first_on_node = scratch + size;
    int rank = 0;
    rondel_status status;

    for (int i = size - 1; i >= 0; i--)
        first_on_node[rondel__placement_node_of(job, members[i])] = i;
    for (int i = 0; i < size; i++) {
        leaders[i] = first_on_node[rondel__placement_node_of(job, members[i])];
        rank += members[i] < job->rank;
    }
    status = rondel__placement_init(placement, rank, size, leaders);
    if (status == RONDEL_OK)
        memcpy(placement->world_rank, members, (size_t)size * sizeof *members);
    return status;
}

rondel_status rondel__placement_select(rondel_placement *placement,
                                       const rondel_placement *job,
                                       const int *ranks, size_t count)
{
    int *members = calloc(3 * (size_t)job->size, sizeof *members);
    rondel_status status = members ? sort_members(job, ranks, count, members)
                                   : rondel__no_memory("the list of ranks");

    if (status == RONDEL_OK)
        status = place_members(placement, job, members, (int)count,
                               members + job->size);
    free(members);
    return status;
}

void rondel__placement_destroy(rondel_placement *placement)
{
    free(placement->rank_at);
    placement->rank_at = NULL;
}

int rondel__placement_node_of(const rondel_placement *placement, int rank)
{
    int low = 0;
    int high = placement->node_count;

    while (high - low > 1) {
        int middle = low + (high - low) / 2;

        if (placement->node_start[middle] <= placement->position_of[rank])
            low = middle;
        else
            high = middle;
    }
    return low;
}

static int compare_ranks(const void *left, const void *right)
{
    int a = *(const int *)left;
    int b = *(const int *)right;

    return (a > b) - (a < b);
}

int rondel__placement_find(const rondel_placement *placement, int world_rank)
{
    const int *at = bsearch(&world_rank, placement->world_rank,
                            (size_t)placement->size, sizeof *at, compare_ranks);

    return at ? (int)(at - placement->world_rank) : -1;
}

int rondel__placement_least_local(const rondel_placement *placement)
{
    const int *start = placement->node_start;
    int least = placement->size;

    for (int node = 0; node < placement->node_count; node++)
        if (start[node + 1] - start[node] < least)
            least = start[node + 1] - start[node];
    return least;
}

int rondel__placement_most_local(const rondel_placement *placement)
{
    const int *start = placement->node_start;
    int most = 0;

    for (int node = 0; node < placement->node_count; node++)
        if (start[node + 1] - start[node] > most)
            most = start[node + 1] - start[node];
    return most;
}
