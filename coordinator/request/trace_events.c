#include "coordinator/request/trace_events.h"

static uint64_t patience_ns(const rondel_engine *engine)
{
    return engine->settings.shutdown_seconds * RONDEL_SECOND;
}

static rondel_status start(rondel_engine *engine, const char *path)
{
    rondel_status status =
        rondel__timeline_start(engine->timeline, path, patience_ns(engine));

    engine->tracing |= status == RONDEL_OK;
    engine->strays |= status == RONDEL_ERR_TIMEOUT;
    return status;
}

static rondel_status stop(rondel_engine *engine)
{
    rondel_status status =
        rondel__timeline_stop(engine->timeline, patience_ns(engine));

    engine->tracing = false;
    engine->strays |= status == RONDEL_ERR_TIMEOUT;
    return status;
}

rondel_status rondel__tracing_open(rondel_engine *engine, const char *path)
{
    return *path ? start(engine, path) : RONDEL_OK;
}

/* A lost trace is no reason to fail a job that has done its work. */
void rondel__tracing_close(rondel_engine *engine)
{
    rondel_status status = RONDEL_OK;

    pthread_mutex_lock(&engine->tracing_lock);
    if (engine->tracing && engine->world.negotiator.closed)
        status = stop(engine);
    pthread_mutex_unlock(&engine->tracing_lock);
    if (status != RONDEL_OK)
        rondel__log(&engine->log, RONDEL_LOG_WARNING, "%s",
                    rondel_last_error());
}

/* A negotiated call brings the ranks together first, so a missing or dissenting
 * rank is dealt with as in any collective. */
static rondel_status meet(rondel_engine *engine, bool starting)
{
    int32_t callers[] = {!starting, starting};
    int size = engine->world.caller.size;
    rondel_tensor tensor =
        rondel_tensor_of(callers, callers, RONDEL_INT32, 1, (int64_t[]){2});
    rondel_status status = rondel_allreduce(&engine->world, "rondel.timeline",
                                            &tensor, 1, RONDEL_SUM, NULL);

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

/* Starts if there is a path. */
static rondel_status switch_timeline(rondel_engine *engine, const char *path)
{
    rondel_status status;

    if (!engine)
        return rondel__no_engine();
    if (rondel__progress_in_callback(engine))
        return rondel__fail(RONDEL_ERR_STATE,
                            "a callback cannot start or stop the timeline");
    pthread_mutex_lock(&engine->tracing_lock);
    status = meet(engine, path != NULL);
    if (status == RONDEL_OK)
        status = path ? start(engine, path) : stop(engine);
    pthread_mutex_unlock(&engine->tracing_lock);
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
    if (engine && rondel__timeline_active(engine->timeline))
        rondel__timeline_span(engine->timeline, name ? name : "", begin_ns,
                              rondel_clock_ns());
}

void rondel_timeline_step(rondel_engine *engine, uint64_t step)
{
    if (engine && rondel__timeline_active(engine->timeline))
        rondel__timeline_step(engine->timeline, step, rondel_clock_ns());
}

/* Walks a batch's requests, each once: a list's items are adjacent. */
typedef struct roll {
    rondel_item *const *items;
    size_t at;
    rondel_label room;
} roll;

static bool starts_member(const roll *members, size_t at)
{
    return at == 0 ||
           members->items[at]->request != members->items[at - 1]->request;
}

static const char *next_member(void *context, size_t index)
{
    roll *members = context;

    members->at = index == 0 ? 0 : members->at + 1;
    while (!starts_member(members, members->at))
        members->at++;
    return rondel__request_label(members->items[members->at]->request,
                                 &members->room);
}

void rondel__tracing_batch(const rondel_group *group,
                           const rondel_batch_event *event,
                           rondel_item *const *items, size_t count)
{
    roll members = {.items = items};
    rondel_batch_event whole = *event;

    whole.end_ns = rondel_clock_ns();
    whole.group = group->label;
    whole.member = next_member;
    whole.context = &members;
    for (size_t at = 0; at < count; at++)
        whole.member_count += starts_member(&members, at);
    rondel__timeline_batch(group->engine->timeline, &whole);
}
