#include "test/mpi/group.h"

rank_set all_ranks(void)
{
    return (1U << job_size()) - 1;
}

test_group group_of(layout l, rank_set members)
{
    test_group g = {.layout = l, .rank = -1};
    int numbers[JOB_MAX_RANKS] = {0}, host_count = 0;

    for (int rank = 0; rank < job_size(); rank++) {
        int *number = &numbers[job_hosts(l)[rank]];

        if (!(members >> rank & 1))
            continue;
        if (*number == 0)
            *number = ++host_count;
        if (rank == job_rank())
            g.rank = g.size;
        g.hosts[g.size] = *number - 1;
        g.members[g.size++] = rank;
    }
    return g;
}

static void check_placement(const test_group *g, const job *j)
{
    const rondel_group *handle = g->handle;
    int local_rank = 0, local_size = 0, host_count = 0;

    for (int rank = 0; rank < g->size; rank++) {
        bool near = g->hosts[rank] == g->hosts[g->rank];

        local_size += near;
        local_rank += near && rank < g->rank;
        host_count += g->hosts[rank] == host_count;
        CHECK(rondel_world_rank(handle, rank) == g->members[rank] &&
                  rondel_host_of(handle, rank) == g->hosts[rank],
              "%s: member %d is rank %d on host %d", j->label, rank,
              rondel_world_rank(handle, rank), rondel_host_of(handle, rank));
    }
    CHECK(rondel_rank(handle) == g->rank && rondel_size(handle) == g->size &&
              rondel_local_rank(handle) == local_rank &&
              rondel_local_size(handle) == local_size &&
              rondel_host_index(handle) == g->hosts[g->rank] &&
              rondel_host_count(handle) == host_count,
          "%s: the group of %d places this rank elsewhere", j->label, g->size);
}

test_group group_create(const job *j, layout l, rank_set members)
{
    test_group g = group_of(l, members);
    int list[JOB_MAX_RANKS];

    if (g.rank < 0)
        return g;
    /* Each member lists them in another order. */
    for (int i = 0; i < g.size; i++)
        list[i] = g.members[(g.rank + g.size - i) % g.size];
    REQUIRE(rondel_group_create(j->engine, list, (size_t)g.size, &g.handle) ==
            RONDEL_OK);
    check_placement(&g, j);
    return g;
}

void group_free(test_group *g)
{
    if (g->handle)
        CHECK_OK(rondel_barrier(g->handle, "done"));
    CHECK_OK(rondel_group_free(g->handle));
    g->handle = NULL;
}

rondel_group *group_handle(const test_group *g, const job *j)
{
    return g->handle ? g->handle : j->world;
}

bool group_has_joined(const test_group *g, int rank)
{
    return g->joined >> rank & 1;
}

int group_active_rank(const test_group *g, int start)
{
    while (group_has_joined(g, start % g->size))
        start++;
    return start % g->size;
}
