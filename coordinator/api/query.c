/* What the application may ask about a group's ranks. */
#include "coordinator/api/engine.h"

rondel_group *rondel_world(rondel_engine *engine)
{
    return engine ? &engine->world : NULL;
}

rondel_status rondel_suggest_gpu(rondel_engine *engine, int *ordinal)
{
    if (!engine || !ordinal)
        return rondel__fail(RONDEL_ERR_INVALID, "the %s is NULL",
                            engine ? "pointer for the ordinal" : "engine");
    return rondel__cuda_suggest_gpu(engine->world.caller.cuda, ordinal);
}

const char *rondel_gpu_path(const rondel_group *group)
{
    return group ? rondel__cuda_path_name(group->caller.cuda) : NULL;
}

int rondel_rank(const rondel_group *group)
{
    return group ? group->placement->rank : -1;
}

int rondel_size(const rondel_group *group)
{
    return group ? group->placement->size : -1;
}

int rondel_local_rank(const rondel_group *group)
{
    return group ? group->placement->local_rank : -1;
}

int rondel_local_size(const rondel_group *group)
{
    return group ? group->placement->local_size : -1;
}

int rondel_host_index(const rondel_group *group)
{
    return group ? group->placement->node : -1;
}

int rondel_host_count(const rondel_group *group)
{
    return group ? group->placement->node_count : -1;
}

static bool is_member(const rondel_group *group, int rank)
{
    return group && rank >= 0 && rank < group->placement->size;
}

int rondel_world_rank(const rondel_group *group, int rank)
{
    return is_member(group, rank) ? group->placement->world_rank[rank] : -1;
}

int rondel_host_of(const rondel_group *group, int rank)
{
    return is_member(group, rank)
               ? rondel__placement_node_of(group->placement, rank)
               : -1;
}

int64_t rondel_share(const rondel_group *group, int rank, int64_t rows)
{
    if (!is_member(group, rank) || rows < 0)
        return -1;
    return (int64_t)rondel__share_rows((uint64_t)rows, rank,
                                       group->placement->size);
}
