/* The public calls about a group's GPU. */
#include "coordinator/api/engine.h"

rondel_status rondel_suggest_gpu(rondel_engine *engine, int *ordinal)
{
    if (!engine || !ordinal)
        return rondel__fail(RONDEL_ERR_INVALID, "the %s is NULL",
                            engine ? "pointer for the ordinal" : "engine");
    return rondel__cuda_suggest_gpu(engine->groups.world.queue.caller.cuda,
                                    ordinal);
}

const char *rondel_gpu_path(const rondel_group *group)
{
    return group ? rondel__cuda_path_name(group->queue.caller.cuda) : NULL;
}

rondel_status rondel_window_create(rondel_group *group, size_t bytes,
                                   rondel_window **window)
{
    if (window)
        *window = NULL;
    if (!group || !window)
        return rondel__fail(RONDEL_ERR_INVALID, "the %s is NULL",
                            group ? "pointer for the window" : "group");
    return rondel__cuda_create_window(group->queue.caller.cuda, bytes, window);
}
