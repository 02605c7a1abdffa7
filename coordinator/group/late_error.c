/*
 * Ends the process if a call fails after a stream has been ordered behind it,
 * and its caller has asked for that.
 *
 * Cancelling the call's kernels would let that stream go on with undefined
 * values, and the program might save them. So the kernels are left waiting.
 * A worker of an elastic job goes on, since it rolls back to its last commit.
 */
#include "coordinator/group/group.h"

#include "core/exit/exit_order.h"
#include "core/util/clock.h"

#include <stdlib.h>
#include <unistd.h>

/* A program that is failing by itself gets this long to say so. It then keeps
 * its own exit handlers and status. */
#define GRACE_NS RONDEL_SECOND

/* Waits that come from here on get the error, since they find no fence. */
static bool has_late_error(rondel_group *group, bool all_fail)
{
    rondel_request *request;
    bool found = false;

    rondel__lock(group->queue.context);
    TAILQ_FOREACH (request, &group->queue.history.pending, pending) {
        if (!all_fail && request->outcome == RONDEL_OK)
            continue;
        request->fence = NULL;
        found |=
            request->ordered_stream && request->payload.exits_on_late_error;
    }
    rondel__unlock(group->queue.context);
    return found;
}

/* The rank that has caused the failure exits first, so the job gets its status.
 */
static void *exit_in_turn(void *unused)
{
    (void)unused;
    rondel__exit_order_begin(EXIT_FAILURE);
    rondel__exit_order_wait();
    _exit(EXIT_FAILURE);
}

static void begin_exit(rondel_group *group)
{
    rondel_context *context = group->queue.context;
    pthread_t thread;

    rondel__lock(context);
    context->exiting = true;
    rondel__log(&context->log, RONDEL_LOG_ERROR,
                "this rank exits, since a call on its GPU has failed after its "
                "wait returned (RONDEL_EXIT_ON_LATE_ERROR): %s",
                group->queue.end.text);
    rondel__unlock(context);
    if (rondel__thread_start(&thread, "rondel-exit", exit_in_turn, NULL) !=
        RONDEL_OK)
        _exit(EXIT_FAILURE);
    pthread_detach(thread);
}

bool rondel__group_may_cancel(rondel_group *group, bool all_fail)
{
    rondel_context *context = group->queue.context;

    if (context->exiting)
        return false;
    if (!has_late_error(group, all_fail) || rondel__is_elastic(context) ||
        !context->settings.exit_on_late_error || rondel__exit_order_has_begun())
        return true;
    if (group->exit_at_ns == 0)
        group->exit_at_ns = rondel__deadline_in(GRACE_NS);
    if (rondel_clock_ns() >= group->exit_at_ns)
        begin_exit(group);
    return false;
}
