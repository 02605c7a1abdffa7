/* An engine as one generation of an elastic job. */
#include "coordinator/api/engine.h"

/* Under the lock. A timeout that has not lost a peer is the program's doing, as
 * is a call on a group that a peer has freed. */
static bool has_failed(const rondel_group *group)
{
    const rondel_notice *end = &group->queue.end;

    if (end->status == RONDEL_OK || end->status == RONDEL_ERR_TIMEOUT)
        return group->peer_lost;
    if (end->broken || end->status == RONDEL_ERR_GENERATION)
        return true;
    return end->rank != group->queue.context->log.rank &&
           (end->status != RONDEL_ERR_SHUTDOWN || group == group->world);
}

/* If there is such a group, this sets the thread's message. */
static const rondel_group *find_failed(rondel_engine *engine)
{
    const rondel_group *at = &engine->groups.world;

    while (at && !has_failed(at))
        at = rondel__group_next(at);
    if (at)
        rondel__notice_raise(&at->queue.end);
    return at;
}

rondel_status rondel_generation_read(rondel_engine *engine,
                                     rondel_generation *generation)
{
    if (!engine)
        return rondel__no_engine();
    if (!generation || generation->size < sizeof *generation)
        return rondel__fail(RONDEL_ERR_INVALID,
                            "rondel_generation.size must be "
                            "sizeof(rondel_generation)");
    generation->number = engine->context.membership.generation;
    rondel__lock(&engine->context);
    generation->has_failed =
        generation->number > 0 &&
        (rondel__membership_check() != RONDEL_OK || find_failed(engine));
    rondel__unlock(&engine->context);
    return RONDEL_OK;
}

/* The supervisor would otherwise see workers that come back for no reason. */
void rondel__generation_report(rondel_engine *engine)
{
    const rondel_group *failed;

    if (!rondel__is_elastic(&engine->context))
        return;
    failed = find_failed(engine);
    if (failed && failed->queue.end.broken)
        rondel__membership_fail(-1);
}

rondel_status rondel_check_change(rondel_engine *engine, int *is_changing)
{
    int32_t votes = 0;
    rondel_tensor tensor =
        rondel_tensor_of(&votes, &votes, RONDEL_INT32, 0, NULL);
    rondel_status status;

    if (!engine)
        return rondel__no_engine();
    if (!is_changing)
        return rondel__fail(RONDEL_ERR_INVALID, "is_changing is NULL");
    *is_changing = false;
    if (!rondel__is_elastic(&engine->context))
        return RONDEL_OK;
    votes = rondel__membership_is_changing();
    status = rondel_allreduce(&engine->groups.world, "rondel.commit", &tensor,
                              1, RONDEL_SUM, NULL);
    *is_changing = status == RONDEL_OK && votes > 0;
    return status;
}

rondel_status rondel_commit(rondel_engine *engine, int is_on_disk,
                            int *is_changing)
{
    if (engine && is_changing && rondel__is_elastic(&engine->context))
        rondel__membership_count_commit(is_on_disk);
    return rondel_check_change(engine, is_changing);
}
