/* What the application does with a request: wait for it, test it, give it a
 * callback, and release it. */
#include "coordinator/api/engine.h"

static rondel_status no_request(void)
{
    return rondel__fail(RONDEL_ERR_INVALID, "the request is NULL");
}

static rondel_status waiting_in_callback(void)
{
    return rondel__fail(RONDEL_ERR_STATE,
                        "a callback cannot wait for a pending request: give "
                        "that request a callback of its own");
}

rondel_status rondel_wait_for(rondel_request *request, uint64_t timeout_ns)
{
    rondel_wait_spec spec = {.request = request, .timeout_ns = timeout_ns};

    if (!request)
        return no_request();
    if (!rondel__request_pending(request))
        return rondel__request_result(request);
    if (timeout_ns > 0 && rondel__progress_in_callback(
                              &rondel__engine_of(request->context)->progress))
        return waiting_in_callback();
    rondel__lock(request->context);
    rondel__progress_wait(&rondel__engine_of(request->context)->progress,
                          &spec);
    rondel__unlock(request->context);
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

/* This function and the next two need the lock. */
static bool is_queued(const rondel_request *request)
{
    return !rondel__request_pending(request) || request->fence;
}

static rondel_status wait_queued(rondel_request *request, uint64_t timeout_ns)
{
    rondel_progress_state *progress =
        &rondel__engine_of(request->context)->progress;
    rondel_wait_spec spec = {
        .request = request, .timeout_ns = timeout_ns, .or_fence = true};
    rondel_status status;

    if (timeout_ns > 0 && !is_queued(request) &&
        rondel__progress_in_callback(progress))
        return waiting_in_callback();
    rondel__progress_wait(progress, &spec);
    status = rondel__request_result(request);
    return status == RONDEL_PENDING && request->fence ? RONDEL_OK : status;
}

/* A request has a fence only while it is pending. A captured one's is unused.
 */
static bool has_fence_to_await(const rondel_request *request)
{
    return rondel__request_pending(request) &&
           rondel__signature_header(rondel__entry_signature(request->entry))
                   .order != RONDEL_CAPTURED;
}

rondel_status rondel_wait_queued(rondel_request *request, uint64_t timeout_ns)
{
    rondel_status status;

    if (!request)
        return no_request();
    if (!rondel__request_pending(request))
        return rondel__request_result(request);
    rondel__lock(request->context);
    status = wait_queued(request, timeout_ns);
    rondel__unlock(request->context);
    return status;
}

rondel_status rondel_wait_stream(rondel_request *request, void *stream)
{
    rondel_status status;

    if (!request)
        return no_request();
    rondel__lock(request->context);
    status = wait_queued(request, RONDEL_NEVER);
    if (status == RONDEL_OK && has_fence_to_await(request)) {
        status = rondel__cuda_order_stream(request->queue->caller.cuda,
                                           request->fence, stream);
        request->ordered_stream |= status == RONDEL_OK;
    }
    rondel__unlock(request->context);
    return status;
}

static rondel_status check_callback(const rondel_engine *engine,
                                    rondel_callback callback,
                                    rondel_callback earlier)
{
    if (!callback)
        return rondel__fail(RONDEL_ERR_INVALID, "the callback is NULL");
    if (earlier)
        return rondel__fail(RONDEL_ERR_STATE,
                            "the request has a callback already");
    if (engine->progress.stopped)
        return rondel__fail(RONDEL_ERR_STATE,
                            "the request's engine has shut down");
    return RONDEL_OK;
}

rondel_status rondel_on_done(rondel_request *request, rondel_callback callback,
                             void *arg)
{
    rondel_status status;
    rondel_engine *engine;

    if (!request)
        return no_request();
    engine = rondel__engine_of(request->context);
    rondel__lock(&engine->context);
    status = check_callback(engine, callback, request->callback);
    if (status == RONDEL_OK) {
        request->callback = callback;
        request->callback_arg = arg;
        request->called_back = false;
        if (rondel__request_pending(request))
            rondel__queue_expect_no_wait(request->queue);
        else
            rondel__wake_for_completion(&engine->context, request);
    }
    rondel__unlock(&engine->context);
    return status;
}

rondel_status rondel_on_queued(rondel_request *request,
                               rondel_callback callback, void *arg)
{
    rondel_status status;
    rondel_engine *engine;

    if (!request)
        return no_request();
    engine = rondel__engine_of(request->context);
    rondel__lock(&engine->context);
    status = check_callback(engine, callback, request->on_queued.callback);
    if (status == RONDEL_OK) {
        request->on_queued.callback = callback;
        request->on_queued.arg = arg;
        request->on_queued.state = RONDEL_AWAITS_FENCE;
        if (is_queued(request))
            rondel__wake_for_fence(&engine->context, request);
        else
            rondel__queue_expect_no_wait(request->queue);
    }
    rondel__unlock(&engine->context);
    return status;
}

void rondel_log_failure(rondel_request *request)
{
    if (!request || request->status == RONDEL_OK)
        return;
    rondel__lock(request->context);
    rondel__request_log_failure(request);
    rondel__unlock(request->context);
}

void rondel_release(rondel_request *request)
{
    rondel_engine *engine;

    if (!request)
        return;
    engine = rondel__engine_of(request->context);
    if (request->status == RONDEL_OK && !request->callback &&
        !request->on_queued.callback &&
        rondel__pool_give_unlocked(&engine->context.pool, request))
        return;
    rondel__lock(&engine->context);
    if (!request->callback && !request->failure_seen)
        rondel__request_log_failure(request);
    request->released = true;
    rondel__request_recycle(request);
    rondel__engine_unlock_and_release(engine);
}
