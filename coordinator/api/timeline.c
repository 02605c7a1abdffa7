/* The public calls that start, stop and annotate the timeline. */
#include "coordinator/api/engine.h"

/* The ranks first make a negotiated call. So a rank that is missing or that
 * disagrees is handled as in any collective. */
static rondel_status agree_on_action(rondel_engine *engine, bool starting)
{
    int32_t callers[] = {!starting, starting};
    int size = engine->groups.world.queue.caller.size;
    rondel_tensor tensor =
        rondel_tensor_of(callers, callers, RONDEL_INT32, 1, (int64_t[]){2});
    rondel_status status = rondel_allreduce(
        &engine->groups.world, "rondel.timeline", &tensor, 1, RONDEL_SUM, NULL);

    if (status != RONDEL_OK || callers[starting] == size)
        return status;
    if (callers[!starting] == 0)
        return rondel__fail(RONDEL_ERR_STATE,
                            "the timeline cannot start or stop while ranks "
                            "have joined");
    return rondel__fail(RONDEL_ERR_MISMATCH,
                        "%d of %d ranks called rondel_timeline_start(), and "
                        "the others rondel_timeline_stop()",
                        (int)callers[true], size);
}

/* Start the timeline if there is a path, and otherwise stop it. */
static rondel_status switch_timeline(rondel_engine *engine, const char *path)
{
    rondel_context *context;
    uint64_t timeout_ns;
    rondel_status status;

    if (!engine)
        return rondel__no_engine();
    if (rondel__progress_in_callback(&engine->progress))
        return rondel__fail(RONDEL_ERR_STATE,
                            "a callback cannot start or stop the timeline");
    context = &engine->context;
    timeout_ns = rondel__tracing_timeout_ns(context);
    pthread_mutex_lock(&context->tracing_lock);
    status = agree_on_action(engine, path != NULL);
    if (status == RONDEL_OK)
        status =
            path ? rondel__timeline_start(context->timeline, path, timeout_ns)
                 : rondel__timeline_stop(context->timeline, timeout_ns);
    pthread_mutex_unlock(&context->tracing_lock);
    return status;
}

rondel_status rondel_timeline_start(rondel_engine *engine, const char *path)
{
    return switch_timeline(engine, path ? path : "");
}

rondel_status rondel_timeline_stop(rondel_engine *engine)
{
    return switch_timeline(engine, NULL);
}

void rondel_timeline_span(rondel_engine *engine, const char *name,
                          uint64_t begin_ns)
{
    if (engine && rondel__timeline_active(engine->context.timeline))
        rondel__timeline_span(engine->context.timeline, name, begin_ns,
                              rondel_clock_ns());
}

void rondel_timeline_step(rondel_engine *engine, uint64_t step)
{
    if (engine && rondel__timeline_active(engine->context.timeline))
        rondel__timeline_step(engine->context.timeline, step,
                              rondel_clock_ns());
}
