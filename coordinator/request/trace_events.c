#include "coordinator/request/trace_events.h"

/* A lost trace is no reason to fail a job that has done its work. */
void rondel__tracing_close(rondel_context *context)
{
    rondel_status status = RONDEL_OK;

    pthread_mutex_lock(&context->tracing_lock);
    if (rondel__timeline_is_started(context->timeline))
        status = rondel__timeline_stop(context->timeline,
                                       rondel__tracing_timeout_ns(context));
    pthread_mutex_unlock(&context->tracing_lock);
    if (status != RONDEL_OK)
        rondel__log(&context->log, RONDEL_LOG_WARNING, "%s",
                    rondel_last_error());
}

/* Visits each of a batch's requests once. A request's items are adjacent. */
typedef struct request_iterator {
    rondel_item *const *items;
    size_t at;
    rondel_label room;
} request_iterator;

static bool starts_request(const request_iterator *iterator, size_t at)
{
    return at == 0 ||
           iterator->items[at]->request != iterator->items[at - 1]->request;
}

static const char *next_label(void *context, size_t index)
{
    request_iterator *iterator = context;

    iterator->at = index == 0 ? 0 : iterator->at + 1;
    while (!starts_request(iterator, iterator->at))
        iterator->at++;
    return rondel__request_label(iterator->items[iterator->at]->request,
                                 &iterator->room);
}

void rondel__tracing_batch(const rondel_queue *queue,
                           const rondel_batch_event *event,
                           rondel_item *const *items, size_t count)
{
    request_iterator iterator = {.items = items};
    rondel_batch_event whole = *event;

    whole.end_ns = rondel_clock_ns();
    whole.group = queue->label;
    whole.member = next_label;
    whole.context = &iterator;
    for (size_t at = 0; at < count; at++)
        whole.member_count += starts_request(&iterator, at);
    rondel__timeline_batch(queue->context->timeline, &whole);
}
