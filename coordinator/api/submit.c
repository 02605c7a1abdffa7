/*
 * The two ways to make a call: block until it completes, or start it and return
 * a request. rondel.h says what they return.
 */

#include "coordinator/api/engine.h"
#include "coordinator/call/plan.h"
#include "coordinator/run/early_launch.h"

/* Requests beyond RONDEL_MAX_REQUESTS, for telling peers of refused calls. */
enum { MOST_REFUSALS = 1024 };

/* These errors fail on this rank alone, since no peer can be told of them. */
static rondel_status check_target(const rondel_group *group,
                                  const rondel_arguments *arguments)
{
    const rondel_local_args *local = &arguments->local;

    if (!group)
        return rondel__fail(RONDEL_ERR_INVALID, "the group is NULL");
    if ((local->peer >= 0 && local->peer < group->queue.caller.size) ||
        (local->peer == RONDEL_ANY_RANK && local->role == RONDEL_ROLE_RECEIVE))
        return RONDEL_OK;
    return rondel__fail(RONDEL_ERR_INVALID,
                        "the peer is %d, but ranks go from 0 to %d",
                        local->peer, group->queue.caller.size - 1);
}

/* So does this one. A call on the fast path has passed it before. */
static rondel_status check_name(const rondel_arguments *arguments)
{
    const char *name = arguments->name;

    if (name && arguments->collective != RONDEL_JOIN &&
        strcmp(name, RONDEL_JOIN_NAME) == 0)
        return rondel__fail(RONDEL_ERR_INVALID,
                            "the name \"%s\" is the engine's own", name);
    return RONDEL_OK;
}

static void release(rondel_request *request)
{
    request->released = true;
    rondel__request_recycle(request);
}

static bool has_too_many(rondel_group *group, size_t beyond)
{
    rondel_pool *pool = &group->queue.context->pool;
    size_t limit = RONDEL_MAX_REQUESTS + beyond;

    return pool->in_use >= limit && rondel__pool_count_in_use(pool) >= limit;
}

static rondel_status too_many(const rondel_group *group)
{
    return rondel__fail(RONDEL_ERR_STATE,
                        "rank %d has reached the limit of %d requests in "
                        "flight: wait for earlier ones, and release them",
                        group->queue.context->log.rank, RONDEL_MAX_REQUESTS);
}

/* Needs the lock. The caller gets no request, since it is at the limit. */
static rondel_status refuse_over_limit(rondel_group *group, rondel_call *call)
{
    rondel_status status = too_many(group);
    rondel_request *refusal;

    rondel__call_refuse(call, &group->queue.caller, status);
    if (!has_too_many(group, MOST_REFUSALS))
        status = rondel__queue_submit(&group->queue, call, false, &refusal);
    if (status == RONDEL_OK)
        release(refusal);
    else if (status != RONDEL_ERR_BUSY)
        rondel__queue_leave(&group->queue, too_many(group), "%s",
                            rondel_last_error());
    return too_many(group);
}

/* Needs the lock. Peers wait for this call, so they must learn even of a failed
 * allocation. They get a refusal if there is memory for one, and otherwise the
 * group ends. */
static rondel_status submit(rondel_group *group, rondel_call *call,
                            bool blocking, rondel_request **request)
{
    rondel_status status;

    if (group->queue.end.status == RONDEL_OK && has_too_many(group, 0))
        return refuse_over_limit(group, call);
    status = rondel__queue_submit(&group->queue, call, blocking, request);
    if (status == RONDEL_ERR_NOMEM && group->queue.end.status == RONDEL_OK) {
        rondel__call_refuse(call, &group->queue.caller, status);
        status = rondel__queue_submit(&group->queue, call, blocking, request);
    }
    if (status == RONDEL_ERR_NOMEM)
        rondel__queue_leave(&group->queue, status, "rank %d is out of memory",
                            group->queue.context->log.rank);
    if (status != RONDEL_OK)
        rondel__payload_destroy(&call->payload, group->queue.caller.cuda);
    return status;
}

/* The peers may have launched the call, or agreed on it, and would wait for
 * ever. */
static void launch_early(rondel_group *group, rondel_request *request)
{
    rondel_status status = rondel__early_launch(request);

    if (status != RONDEL_OK)
        rondel__group_abort(group, status, "rank %d cannot launch: %s",
                            group->queue.context->log.rank,
                            rondel_last_error());
}

/* Needs the lock, and releases it to check the arguments, since that may
 * allocate or load the CUDA driver, and to launch early. */
static rondel_status check_and_submit(rondel_group *group,
                                      const rondel_arguments *arguments,
                                      bool blocking, rondel_request **request)
{
    rondel_status status;
    rondel_call call;
    bool ordered;

    status = check_name(arguments);
    if (status != RONDEL_OK)
        return status;
    rondel__unlock(group->queue.context);

    if (arguments->plan)
        rondel__plan_init_call(arguments->plan, &call, &group->queue.caller);
    else
        rondel__call_init(&call, arguments, &group->queue.caller);
    ordered = call.payload.ready && rondel__arguments_are_ordered(arguments);
    if (ordered)
        rondel__early_check(&call, &group->queue.caller);
    rondel__lock(group->queue.context);
    if (ordered)
        rondel__early_admit(&call, &group->queue);
    status = submit(group, &call, blocking, request);
    if (status == RONDEL_OK && arguments->plan)
        rondel__plan_note_entry(arguments->plan, &group->queue.registry,
                                (*request)->entry);
    if (status == RONDEL_OK && call.launches_early)
        launch_early(group, *request);
    rondel__call_destroy(&call);
    return status;
}

/* Returns with the lock held. A blocking call that has completed at once gets
 * no request. */
static rondel_status lock_and_submit(rondel_group *group,
                                     const rondel_arguments *arguments,
                                     bool blocking, rondel_request **request)
{
    rondel_known_call known;

    *request = NULL;
    rondel__lock(group->queue.context);
    if (!has_too_many(group, 0) &&
        rondel__queue_find(&group->queue, arguments, &known)) {
        if (blocking && rondel__group_call_immediately(group, &known, request))
            return RONDEL_OK;
        *request = rondel__queue_submit_known(&group->queue, &known, blocking);
    }
    return *request ? RONDEL_OK
                    : check_and_submit(group, arguments, blocking, request);
}

/* Fail at once, since there is no way to report later, but tell the peers. */
static rondel_status refuse(rondel_group *group,
                            const rondel_arguments *arguments,
                            rondel_status status, const char *why)
{
    rondel_request *request;
    rondel_call call;

    if (check_name(arguments) != RONDEL_OK)
        return RONDEL_ERR_INVALID;
    rondel__call_init(&call, arguments, &group->queue.caller);
    rondel__set_error("%s", why);
    rondel__call_refuse(&call, &group->queue.caller, status);
    rondel__lock(group->queue.context);
    if (submit(group, &call, false, &request) == RONDEL_OK)
        release(request);
    rondel__unlock(group->queue.context);
    rondel__call_destroy(&call);
    return rondel__fail(status, "%s", why);
}

rondel_status rondel__call_start(rondel_group *group,
                                 const rondel_arguments *arguments,
                                 rondel_request **request)
{
    rondel_status status;

    if (request)
        *request = NULL;
    status = check_target(group, arguments);
    if (status != RONDEL_OK)
        return status;
    if (!request)
        return refuse(group, arguments, RONDEL_ERR_INVALID,
                      "the pointer for the request is NULL");
    status = lock_and_submit(group, arguments, false, request);
    rondel__unlock(group->queue.context);
    return status;
}

rondel_status rondel__call_run(rondel_group *group,
                               const rondel_arguments *arguments)
{
    rondel_wait_spec spec = {.timeout_ns = RONDEL_NEVER};
    rondel_engine *engine;
    rondel_status status;

    status = check_target(group, arguments);
    if (status != RONDEL_OK)
        return status;
    engine = rondel__engine_of(group->queue.context);
    if (rondel__progress_in_callback(&engine->progress))
        return refuse(group, arguments, RONDEL_ERR_STATE,
                      "a callback cannot wait, so this call fails on all "
                      "ranks; in a callback, use the _async form");
    status = lock_and_submit(group, arguments, true, &spec.request);
    if (status == RONDEL_OK && spec.request) {
        rondel__progress_wait(&engine->progress, &spec);
        status = rondel__request_result(spec.request);
        release(spec.request);
    }
    rondel__unlock(&engine->context);
    return status;
}
