/* The public calls that start, stop and annotate the timeline. */
#include "coordinator/api/engine.h"

#include "timeline/paths.h"

#include <stdlib.h>

/* ---- From one generation of an elastic job to the next ---- */

/* The path as it was given, or "" while the timeline is stopped. A worker has
 * one engine at a time, whose `tracing_lock` guards this. */
static char carried_path[RONDEL_PATH_BYTES];

/* The lowest rank that has been in the job before says what is being recorded.
 * If there is none, `path` stays. */
static rondel_status inherit_path(rondel_context *context,
                                  char path[RONDEL_PATH_BYTES])
{
    const rondel_bootstrap *startup = &context->job.startup;
    int size = context->job.control.size, first = 0;
    bool *survives = calloc((size_t)size, sizeof *survives);
    rondel_status status =
        survives ? RONDEL_OK : rondel__no_memory("the list of ranks");

    if (survives)
        survives[context->log.rank] = !context->membership.is_newcomer;
    status = rondel__bootstrap_merge(startup, status, survives, (size_t)size);
    while (status == RONDEL_OK && survives && first < size && !survives[first])
        first++;
    free(survives);
    if (status != RONDEL_OK || first == size)
        return status;
    strncpy(path, first == context->log.rank ? carried_path : "",
            RONDEL_PATH_BYTES);
    return rondel__bootstrap_merge(startup, status, path, RONDEL_PATH_BYTES);
}

static rondel_status resume(rondel_context *context, const char *setting)
{
    const rondel_membership *membership = &context->membership;
    char path[RONDEL_PATH_BYTES], name[RONDEL_PATH_BYTES];
    rondel_status status;

    snprintf(path, sizeof path, "%s", setting);
    if ((status = inherit_path(context, path)) != RONDEL_OK)
        return status;
    memcpy(carried_path, path, sizeof path);
    if (!*path)
        return RONDEL_OK;
    rondel__paths_name_generation(name, path, membership->generation);
    status = rondel__timeline_start(context->timeline,
                                    membership->generation > 1 ? name : path,
                                    rondel__tracing_timeout_ns(context));
    rondel__timeline_generation(context->timeline, membership->change,
                                membership->generation);
    return status;
}

rondel_status rondel__engine_open_timeline(rondel_context *context,
                                           const char *setting)
{
    if (rondel__is_elastic(context))
        return resume(context, setting);
    return *setting
               ? rondel__timeline_start(context->timeline, setting,
                                        rondel__tracing_timeout_ns(context))
               : RONDEL_OK;
}

/* ---- Starting and stopping ---- */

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
static rondel_status start_or_stop(rondel_engine *engine, const char *path)
{
    rondel_context *context = &engine->context;
    uint64_t timeout_ns = rondel__tracing_timeout_ns(context);
    rondel_status status = agree_on_action(engine, path != NULL);

    if (status != RONDEL_OK)
        return status;
    status = path ? rondel__timeline_start(context->timeline, path, timeout_ns)
                  : rondel__timeline_stop(context->timeline, timeout_ns);
    if (rondel__is_elastic(context) && (status == RONDEL_OK || !path))
        snprintf(carried_path, sizeof carried_path, "%s", path ? path : "");
    return status;
}

/* A recovery takes the program back, but not the timeline, and a newcomer runs
 * the program from its start. So the job may be past this call already. */
static rondel_status catch_up(rondel_engine *engine, const char *path)
{
    rondel_status status = RONDEL_OK;

    if (path && *path && strcmp(path, carried_path) == 0)
        return RONDEL_OK;
    if (*carried_path)
        status = start_or_stop(engine, NULL);
    return status == RONDEL_OK && path ? start_or_stop(engine, path) : status;
}

static rondel_status switch_timeline(rondel_engine *engine, const char *path)
{
    rondel_status status;

    if (!engine)
        return rondel__no_engine();
    if (rondel__progress_in_callback(&engine->progress))
        return rondel__fail(RONDEL_ERR_STATE,
                            "a callback cannot start or stop the timeline");
    pthread_mutex_lock(&engine->context.tracing_lock);
    status = engine->context.membership.generation > 1
                 ? catch_up(engine, path)
                 : start_or_stop(engine, path);
    pthread_mutex_unlock(&engine->context.tracing_lock);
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
