#include "coordinator/request/trace_events.h"

static uint64_t patience_ns(const rondel_context *context)
{
    return context->settings.shutdown_seconds * RONDEL_SECOND;
}

rondel_status rondel__tracing_start(rondel_context *context, const char *path)
{
    rondel_status status =
        rondel__timeline_start(context->timeline, path, patience_ns(context));

    context->tracing |= status == RONDEL_OK;
    return status;
}

rondel_status rondel__tracing_stop(rondel_context *context)
{
    rondel_status status =
        rondel__timeline_stop(context->timeline, patience_ns(context));

    context->tracing = false;
    return status;
}

/* A lost trace is no reason to fail a job that has done its work. */
void rondel__tracing_close(rondel_context *context)
{
    rondel_status status = RONDEL_OK;

    pthread_mutex_lock(&context->tracing_lock);
    if (context->tracing)
        status = rondel__tracing_stop(context);
    pthread_mutex_unlock(&context->tracing_lock);
    if (status != RONDEL_OK)
        rondel__log(&context->log, RONDEL_LOG_WARNING, "%s",
                    rondel_last_error());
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

void rondel__tracing_batch(const rondel_queue *queue,
                           const rondel_batch_event *event,
                           rondel_item *const *items, size_t count)
{
    roll members = {.items = items};
    rondel_batch_event whole = *event;

    whole.end_ns = rondel_clock_ns();
    whole.group = queue->label;
    whole.member = next_member;
    whole.context = &members;
    for (size_t at = 0; at < count; at++)
        whole.member_count += starts_member(&members, at);
    rondel__timeline_batch(queue->context->timeline, &whole);
}
