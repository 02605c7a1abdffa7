#include "coordinator/request/request.h"

#include "coordinator/request/queue.h"

#include <inttypes.h>

enum { MOST_LOGGED_FAILURES = 100 };

rondel_request *rondel__request_create(rondel_queue *queue, rondel_entry *entry)
{
    rondel_context *context = queue->context;
    rondel_request *request = rondel__pool_take(&context->pool);

    if (!request)
        return NULL;
    request->context = context;
    atomic_init(&request->status, RONDEL_PENDING);
    request->error = NULL;
    atomic_init(&request->failure_seen, false);
    request->released = request->logs_failure = false;
    request->called_back = true;
    request->callback = request->on_queued.callback = NULL;
    request->on_queued.state = RONDEL_CALLED_BACK;
    request->queue = queue;
    request->reported = false;
    atomic_init(&request->agreed, false);
    request->created_ns = request->waited_at_ns = request->waited_since_ns =
        rondel__coarse_now(context);
    request->number = 0;
    request->entry = entry;
    request->submitted_ns = rondel__tracing_clock(context);
    request->outcome = RONDEL_OK;
    request->fence = NULL;
    atomic_init(&request->launch, RONDEL_LAUNCH_WHEN_AGREED);
    request->unlaunched = request->before_turn = request->ordered_stream =
        false;
    request->local.role = RONDEL_ROLE_COLLECTIVE;
    request->payload.count = 0;
    request->payload.many = request->payload.ready = NULL;
    rondel__history_begin(&queue->history, request);
    return request;
}

void rondel__request_recycle(rondel_request *request)
{
    if (request->released && request->called_back &&
        request->on_queued.state == RONDEL_CALLED_BACK &&
        !rondel__request_pending(request))
        rondel__pool_give(&request->context->pool, request);
}

static const char *name_of(const rondel_entry *entry)
{
    return rondel__entry_is_named(entry)
               ? entry->key->text
               : rondel__signature_name(rondel__entry_signature(entry));
}

const char *rondel__request_label(const rondel_request *request,
                                  rondel_label *room)
{
    const rondel_local_args *local = &request->local;
    const char *verb =
        local->role == RONDEL_ROLE_SEND ? "send to" : "receive from";

    if (*name_of(request->entry))
        return name_of(request->entry);
    if (local->role == RONDEL_ROLE_COLLECTIVE)
        snprintf(room->text, sizeof room->text, "#%" PRIu64, request->number);
    else if (local->peer == RONDEL_ANY_RANK)
        snprintf(room->text, sizeof room->text, "%s any rank with tag %" PRId64,
                 verb, local->tag);
    else
        snprintf(room->text, sizeof room->text, "%s rank %d with tag %" PRId64,
                 verb, request->queue->placement->world_rank[local->peer],
                 local->tag);
    return room->text;
}

void rondel__request_set_error(rondel_request *request, rondel_status status,
                               const char *message)
{
    const char *group = request->queue->label;
    const char *quote = *name_of(request->entry) ? "\"" : "";
    bool numbered = !*quote && request->local.role == RONDEL_ROLE_COLLECTIVE;
    char text[RONDEL_MESSAGE_BYTES];
    rondel_label room;

    if (request->outcome != RONDEL_OK)
        return;
    snprintf(text, sizeof text, "%s%s%s%s%s: %s",
             numbered ? "unnamed call " : quote,
             rondel__request_label(request, &room), quote,
             *group ? " in the group of " : "", group, message);
    request->outcome = status;
    request->error = strdup(text);
}

void rondel__request_free_name(rondel_request *request)
{
    rondel_key *key = request->entry->key;

    if (key->request == request)
        key->request = NULL;
}

void rondel__request_await_launch(rondel_request *request)
{
    request->unlaunched = true;
    request->queue->unlaunched++;
    request->context->unlaunched++;
}

static void end_launch(rondel_request *request)
{
    if (!request->unlaunched)
        return;
    request->unlaunched = false;
    request->queue->unlaunched--;
    request->context->unlaunched--;
}

void rondel__request_pass_turn(rondel_request *request)
{
    rondel_context *context = request->context;

    if (!request->before_turn)
        return;
    request->before_turn = false;
    if (--context->early_before_turn > 0)
        return;
    for (rondel_queue *at = context->queues; at; at = at->next_active)
        if (at->unreported && at->unlaunched > 0)
            atomic_store(&at->report_at_ns, 0);
}

void rondel__request_set_fence(rondel_request *request, void *fence)
{
    request->fence = fence;
    end_launch(request);
    rondel__request_free_name(request);
    rondel__wake_for_fence(request->context, request);
}

const char *rondel_request_error(const rondel_request *request)
{
    rondel_status status = request ? atomic_load(&request->status) : RONDEL_OK;

    if (status >= RONDEL_OK)
        return "";
    return request->error ? request->error : rondel_status_string(status);
}

/* When a group ends, all its calls fail with the same message, which is logged
 * only once. A receive that is left over then is not logged, since a program
 * may post receives for messages that never come. */
static void log_failure(rondel_request *request)
{
    rondel_context *context = request->context;

    if (request->status >= RONDEL_OK ||
        (request->ended_with_group &&
         (context->logged_end || request->local.role == RONDEL_ROLE_RECEIVE)) ||
        context->logged_failures == MOST_LOGGED_FAILURES)
        return;
    context->logged_end |= request->ended_with_group;
    context->logged_failures++;
    rondel__log(&context->log, RONDEL_LOG_WARNING,
                "a call failed, and its handle was dropped: %s%s",
                rondel_request_error(request),
                context->logged_failures == MOST_LOGGED_FAILURES
                    ? " (no more of these are logged)"
                    : "");
}

void rondel__request_log_failure(rondel_request *request)
{
    if (!request->logs_failure)
        log_failure(request);
    request->logs_failure = true;
}

void rondel__request_complete(rondel_request *request)
{
    rondel_context *context = request->context;
    rondel_queue *queue = request->queue;

    end_launch(request);
    rondel__request_pass_turn(request);
    rondel__request_free_name(request);
    context->completed_ns = rondel__coarse_now(context);
    context->counters.calls++;
    context->counters.failed_calls += request->outcome != RONDEL_OK;
    rondel__history_end(&queue->history, &queue->registry, request,
                        context->completed_ns);
    if (request->payload.many || request->payload.ready)
        rondel__payload_destroy(&request->payload, queue->caller.cuda);
    request->ended_with_group = request->outcome == queue->end.status;
    atomic_store_explicit(&request->status, request->outcome,
                          memory_order_release);
    if (request->logs_failure)
        log_failure(request);
    rondel__wake_for_completion(context, request);
    rondel__request_recycle(request);
}

void rondel__request_end(rondel_request *request, rondel_status status,
                         const char *message)
{
    if (status != RONDEL_OK)
        rondel__request_set_error(request, status, message);
    rondel__request_complete(request);
}

rondel_status rondel__request_result(rondel_request *request)
{
    rondel_status status =
        atomic_load_explicit(&request->status, memory_order_acquire);

    if (status < RONDEL_OK) {
        request->failure_seen = true;
        rondel__set_error("%s", rondel_request_error(request));
    }
    return status;
}
