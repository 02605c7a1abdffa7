/* Wakes the progress thread and blocked callers when they have work to do. */
#include "coordinator/request/context.h"

void rondel__unlock_and_wake(rondel_context *context)
{
    rondel_wake_state *wake = &context->wake;
    unsigned sleepers = wake->to_wake;

    wake->to_wake = 0;
    wake->waking++; /* a shutdown keeps the doorbells until this is undone */
    pthread_mutex_unlock(&context->lock);
    if (sleepers & 1U << RONDEL_SLEEPER_CALLER)
        rondel__segment_wake(context->segment, RONDEL_SLEEPER_CALLER);
    if (sleepers & 1U << RONDEL_SLEEPER_THREAD)
        rondel__segment_wake(context->segment, RONDEL_SLEEPER_THREAD);
    wake->waking--;
}

void rondel__wake_owner(rondel_context *context)
{
    rondel__wake(context, context->wake.owner == RONDEL_SLEEPER_CALLER
                              ? RONDEL_SLEEPER_CALLER
                              : RONDEL_SLEEPER_THREAD);
}

void rondel__wake_lazily(rondel_context *context, uint64_t now_ns)
{
    rondel_wake_state *wake = &context->wake;

    wake->poll_until_ns = now_ns + RONDEL_IDLE_NS;
    if (!wake->polling || wake->owner == RONDEL_SLEEPER_CALLER)
        rondel__wake_owner(context);
}

void rondel__wake_waiters(rondel_context *context)
{
    if (context->wake.waiters > 0)
        pthread_cond_broadcast(&context->wake.changed);
}

void rondel__wake_for_fence(rondel_context *context, rondel_request *request)
{
    if (request->on_queued.state != RONDEL_AWAITS_FENCE)
        return;
    request->on_queued.state = RONDEL_DUE;
    STAILQ_INSERT_TAIL(&context->wake.queued_callbacks, request,
                       on_queued.link);
    context->wake.has_callbacks = true;
    rondel__wake(context, RONDEL_SLEEPER_THREAD);
}

void rondel__wake_for_completion(rondel_context *context,
                                 rondel_request *request)
{
    rondel__wake_waiters(context);
    rondel__wake_for_fence(context, request);
    if (request->called_back)
        return;
    STAILQ_INSERT_TAIL(&context->wake.callbacks, request, link);
    context->wake.has_callbacks = true;
    rondel__wake(context, RONDEL_SLEEPER_THREAD);
}
