#include "coordinator/request/request.h"

#include "coordinator/request/trace_events.h"

#include <inttypes.h>
#include <stdlib.h>

enum { MOST_LOGGED_FAILURES = 100 };

rondel_request *rondel__request_create(rondel_group *group, rondel_entry *entry)
{
    rondel_engine *engine = group->engine;
    rondel_request *request = rondel__pool_take(&engine->pool);

    if (!request)
        return NULL;
    request->engine = engine;
    atomic_init(&request->status, RONDEL_PENDING);
    request->error = NULL;
    atomic_init(&request->failure_seen, false);
    request->released = request->logs_failure = false;
    request->called_back = true;
    request->callback = NULL;
    request->group = group;
    request->reported = false;
    atomic_init(&request->agreed, false);
    request->born_ns = request->wanted_ns = request->wanted_since_ns =
        rondel__engine_now(engine);
    request->number = 0;
    request->entry = entry;
    request->submitted_ns = rondel__tracing_clock(engine);
    request->outcome = RONDEL_OK;
    request->fence = NULL;
    request->errand.role = RONDEL_ROLE_COLLECTIVE;
    request->payload.count = 0;
    request->payload.many = request->payload.ready = NULL;
    rondel__history_begin(&group->history, request);
    return request;
}

void rondel__request_collect(rondel_request *request)
{
    if (request->released && request->called_back &&
        !rondel__request_pending(request))
        rondel__pool_give(&request->engine->pool, request);
}

static void describe_transfer(const rondel_request *request, rondel_label *room)
{
    const rondel_errand *errand = &request->errand;
    char peer[24] = "any rank";

    if (errand->peer != RONDEL_ANY_RANK)
        snprintf(peer, sizeof peer, "rank %d",
                 request->group->placement->world_rank[errand->peer]);
    snprintf(room->text, sizeof room->text, "%s %s with tag %" PRId64,
             errand->role == RONDEL_ROLE_SEND ? "send to" : "receive from",
             peer, errand->tag);
}

const char *rondel__request_label(const rondel_request *request,
                                  rondel_label *room)
{
    if (rondel__entry_is_named(request->entry))
        return request->entry->key->text;
    if (request->errand.role == RONDEL_ROLE_COLLECTIVE)
        snprintf(room->text, sizeof room->text, "#%" PRIu64, request->number);
    else
        describe_transfer(request, room);
    return room->text;
}

void rondel__request_spoil(rondel_request *request, rondel_status status,
                           const char *message)
{
    const char *group = request->group->label;
    const char *quote = rondel__entry_is_named(request->entry) ? "\"" : "";
    bool numbered = !*quote && request->errand.role == RONDEL_ROLE_COLLECTIVE;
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

/* One end fails all of a group's calls with the same words, so once is enough.
 * A receive may stand ready for a message that need never come. */
static void log_failure(rondel_request *request)
{
    rondel_engine *engine = request->engine;

    if (request->status >= RONDEL_OK ||
        (request->ended_with_group &&
         (engine->logged_end || request->errand.role == RONDEL_ROLE_RECEIVE)) ||
        engine->logged_failures == MOST_LOGGED_FAILURES)
        return;
    engine->logged_end |= request->ended_with_group;
    engine->logged_failures++;
    rondel__log(&engine->log, RONDEL_LOG_WARNING,
                "a call failed, and its handle was dropped: %s%s",
                rondel_request_error(request),
                engine->logged_failures == MOST_LOGGED_FAILURES
                    ? " (no more of these are logged)"
                    : "");
}

void rondel__request_complete(rondel_request *request)
{
    rondel_engine *engine = request->engine;
    rondel_group *group = request->group;

    rondel__request_free_name(request);
    engine->completed_ns = rondel__engine_now(engine);
    engine->counters.calls++;
    engine->counters.failed_calls += request->outcome != RONDEL_OK;
    rondel__history_end(&group->history, &group->registry, request,
                        engine->completed_ns);
    if (request->payload.many || request->payload.ready)
        rondel__payload_destroy(&request->payload, group->caller.cuda);
    request->ended_with_group = request->outcome == group->end.status;
    atomic_store_explicit(&request->status, request->outcome,
                          memory_order_release);
    if (request->logs_failure)
        log_failure(request);
    rondel__progress_completed(engine, request);
    rondel__request_collect(request);
}

void rondel__request_end(rondel_request *request, rondel_status status,
                         const char *message)
{
    if (status != RONDEL_OK)
        rondel__request_spoil(request, status, message);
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

/* ---- The application's side ---- */

static rondel_status no_request(void)
{
    return rondel__fail(RONDEL_ERR_INVALID, "the request is NULL");
}

const char *rondel_request_error(const rondel_request *request)
{
    rondel_status status = request ? atomic_load(&request->status) : RONDEL_OK;

    if (status >= RONDEL_OK)
        return "";
    return request->error ? request->error : rondel_status_string(status);
}

static rondel_status waiting_in_callback(void)
{
    return rondel__fail(RONDEL_ERR_STATE,
                        "a callback cannot wait for a pending request: give "
                        "that request a callback of its own");
}

rondel_status rondel_wait_for(rondel_request *request, uint64_t timeout_ns)
{
    rondel_wish wish = {.request = request, .timeout_ns = timeout_ns};

    if (!request)
        return no_request();
    if (!rondel__request_pending(request))
        return rondel__request_result(request);
    if (timeout_ns > 0 && rondel__progress_in_callback(request->engine))
        return waiting_in_callback();
    rondel__engine_lock(request->engine);
    rondel__progress_wait(request->engine, &wish);
    rondel__engine_unlock(request->engine);
    return rondel__request_result(request);
}

rondel_status rondel_wait(rondel_request *request)
{
    return rondel_wait_for(request, RONDEL_NEVER);
}

rondel_status rondel_test(rondel_request *request)
{
    return rondel_wait_for(request, 0);
}

rondel_status rondel_wait_stream(rondel_request *request, void *stream)
{
    rondel_wish wish = {
        .request = request, .timeout_ns = RONDEL_NEVER, .or_fence = true};
    rondel_engine *engine;
    rondel_status status;

    if (!request)
        return no_request();
    engine = request->engine;
    if (rondel__request_pending(request) &&
        rondel__progress_in_callback(engine))
        return waiting_in_callback();

    /* The fence lasts as long as the request is pending, so keep the lock. */
    rondel__engine_lock(engine);
    rondel__progress_wait(engine, &wish);
    status = rondel__request_result(request);
    if (status == RONDEL_PENDING)
        status = rondel__cuda_order_stream(request->group->caller.cuda,
                                           request->fence, stream);
    rondel__engine_unlock(engine);
    return status;
}

rondel_status rondel_on_done(rondel_request *request, rondel_callback callback,
                             void *arg)
{
    rondel_status status = RONDEL_OK;
    rondel_engine *engine;

    if (!request)
        return no_request();
    if (!callback)
        return rondel__fail(RONDEL_ERR_INVALID, "the callback is NULL");
    engine = request->engine;
    rondel__engine_lock(engine);
    if (request->callback) {
        status = rondel__fail(RONDEL_ERR_STATE,
                              "the request has a callback already");
    } else if (engine->progress.stopped) {
        status = rondel__fail(RONDEL_ERR_STATE,
                              "the request's engine has shut down");
    } else {
        request->callback = callback;
        request->callback_arg = arg;
        request->called_back = false;
        if (rondel__request_pending(request))
            rondel__group_expect_no_wait(request->group);
        else
            rondel__progress_completed(engine, request);
    }
    rondel__engine_unlock(engine);
    return status;
}

/* Under the lock. */
static void log_when_complete(rondel_request *request)
{
    if (!request->logs_failure)
        log_failure(request);
    request->logs_failure = true;
}

void rondel_log_failure(rondel_request *request)
{
    if (!request || request->status == RONDEL_OK)
        return;
    rondel__engine_lock(request->engine);
    log_when_complete(request);
    rondel__engine_unlock(request->engine);
}

void rondel_release(rondel_request *request)
{
    rondel_engine *engine;

    if (!request)
        return;
    engine = request->engine;
    if (request->status == RONDEL_OK && !request->callback &&
        rondel__pool_post(&engine->pool, request))
        return;
    rondel__engine_lock(engine);
    if (!request->callback && !request->failure_seen)
        log_when_complete(request);
    request->released = true;
    rondel__request_collect(request);
    rondel__engine_let_go(engine);
}
