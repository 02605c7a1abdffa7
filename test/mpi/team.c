#include "test/mpi/team.h"

rank_set team_everyone(void)
{
    return (1U << job_size()) - 1;
}

team team_of(layout l, rank_set members)
{
    team t = {.layout = l, .rank = -1};
    int numbers[JOB_MAX_RANKS] = {0}, host_count = 0;

    for (int rank = 0; rank < job_size(); rank++) {
        int *number = &numbers[job_hosts(l)[rank]];

        if (!(members >> rank & 1))
            continue;
        if (*number == 0)
            *number = ++host_count;
        if (rank == job_rank())
            t.rank = t.size;
        t.hosts[t.size] = *number - 1;
        t.members[t.size++] = rank;
    }
    return t;
}

static void check_placement(const team *t, const job *j)
{
    const rondel_group *g = t->group;
    int local_rank = 0, local_size = 0, host_count = 0;

    for (int rank = 0; rank < t->size; rank++) {
        bool near = t->hosts[rank] == t->hosts[t->rank];

        local_size += near;
        local_rank += near && rank < t->rank;
        host_count += t->hosts[rank] == host_count;
        CHECK(rondel_world_rank(g, rank) == t->members[rank] &&
                  rondel_host_of(g, rank) == t->hosts[rank],
              "%s: member %d is rank %d on host %d", j->label, rank,
              rondel_world_rank(g, rank), rondel_host_of(g, rank));
    }
    CHECK(rondel_rank(g) == t->rank && rondel_size(g) == t->size &&
              rondel_local_rank(g) == local_rank &&
              rondel_local_size(g) == local_size &&
              rondel_host_index(g) == t->hosts[t->rank] &&
              rondel_host_count(g) == host_count,
          "%s: the group of %d places this rank elsewhere", j->label, t->size);
}

team team_create(const job *j, layout l, rank_set members)
{
    team t = team_of(l, members);
    int list[JOB_MAX_RANKS];

    if (t.rank < 0)
        return t;
    /* Each member lists them in another order. */
    for (int i = 0; i < t.size; i++)
        list[i] = t.members[(t.rank + t.size - i) % t.size];
    REQUIRE(rondel_group_create(j->engine, list, (size_t)t.size, &t.group) ==
            RONDEL_OK);
    check_placement(&t, j);
    return t;
}

void team_free(team *t)
{
    if (t->group)
        CHECK_OK(rondel_barrier(t->group, "done"));
    CHECK_OK(rondel_group_free(t->group));
    t->group = NULL;
}

rondel_group *team_group(const team *t, const job *j)
{
    return t->group ? t->group : j->world;
}

bool team_has_joined(const team *t, int rank)
{
    return t->joined >> rank & 1;
}

int team_active_rank(const team *t, int start)
{
    while (team_has_joined(t, start % t->size))
        start++;
    return start % t->size;
}
