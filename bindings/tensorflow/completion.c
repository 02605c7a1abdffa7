#include "completion.h"

#include "context.h"

#include <pthread.h>
#include <stdlib.h>

/* An urgent call drives the engine itself for this long, which spares a small
 * call two thread switches. Waiting to the end could deadlock. */
enum { URGENT_WAIT_NS = 200 * 1000 };

void rondel__tf_finish(tf_invocation *run)
{
    run->finished = true;
    rondel__tf_report(run->context, &run->status);
    rondel__tf_done_run(&run->done);
}

static void drop_reference(tf_invocation *run)
{
    if (--run->references > 0)
        return;
    rondel_release(run->request);
    free(run);
}

/* ---- Ordering the stream ---- */

/* If this fails, the op is done when its request completes. If the call fails
 * after this, its group ends, so the next op raises the error. */
static void finish_in_stream_order(tf_invocation *run)
{
    if (rondel_wait_stream(run->request, run->stream) != RONDEL_OK)
        return;
    rondel_log_failure(run->request);
    rondel__tf_finish(run);
}

static void on_queued(rondel_request *request, rondel_status result, void *arg)
{
    tf_invocation *run = arg;

    (void)request;
    if (!run->finished && result == RONDEL_OK)
        finish_in_stream_order(run);
    drop_reference(run);
}

/* Each callback holds a reference. The caller must keep on_done() from dropping
 * its own meanwhile. */
static void await_launch(tf_invocation *run)
{
    run->references++;
    if (rondel_on_queued(run->request, on_queued, run) != RONDEL_OK)
        run->references--;
}

/* ---- Ops that wait for the end of their backward pass ---- */

/* An op may start just after its pass has ended, so the latest passes are kept.
 * One whose pass never ends, as in a step that fails, is done when its request
 * completes. */
enum { KEPT_PASSES = 16 };

static struct {
    pthread_mutex_t lock;
    LIST_HEAD(, tf_invocation) ops;
    tf_backward ended[KEPT_PASSES];
    size_t ended_count;
} deferred = {.lock = PTHREAD_MUTEX_INITIALIZER};

tf_backward rondel__tf_backward(tf_context *context, int number)
{
    return (tf_backward){number, tf.GetStepId(context), tf.GetIterId(context)};
}

static bool is_same_pass(tf_backward one, tf_backward other)
{
    return one.number == other.number && one.step == other.step &&
           one.iteration == other.iteration;
}

/* This needs the lock. */
static bool has_ended(tf_backward backward)
{
    for (int i = 0; i < KEPT_PASSES; i++)
        if (is_same_pass(deferred.ended[i], backward))
            return true;
    return false;
}

static void defer(tf_invocation *run)
{
    pthread_mutex_lock(&deferred.lock);
    run->is_deferred = !has_ended(run->backward);
    if (run->is_deferred)
        LIST_INSERT_HEAD(&deferred.ops, run, link);
    else
        await_launch(run);
    pthread_mutex_unlock(&deferred.lock);
}

static void stop_deferring(tf_invocation *run)
{
    pthread_mutex_lock(&deferred.lock);
    if (run->is_deferred)
        LIST_REMOVE(run, link);
    pthread_mutex_unlock(&deferred.lock);
}

void rondel__tf_end_backward(tf_backward backward)
{
    tf_invocation *next;

    pthread_mutex_lock(&deferred.lock);
    deferred.ended[deferred.ended_count++ % KEPT_PASSES] = backward;
    for (tf_invocation *run = LIST_FIRST(&deferred.ops); run; run = next) {
        next = LIST_NEXT(run, link);
        if (is_same_pass(run->backward, backward)) {
            LIST_REMOVE(run, link);
            run->is_deferred = false;
            await_launch(run);
        }
    }
    pthread_mutex_unlock(&deferred.lock);
}

/* ---- All ops ---- */

static void on_done(rondel_request *request, rondel_status result, void *arg)
{
    tf_invocation *run = arg;

    if (run->backward.number)
        stop_deferring(run);
    if (!run->finished) {
        rondel__graph_fail_as(&run->status, result,
                              rondel_request_error(request));
        rondel__tf_finish(run);
    }
    drop_reference(run);
}

static void try_to_finish(tf_invocation *run)
{
    if (run->stream) {
        if (rondel_wait_queued(run->request, URGENT_WAIT_NS) == RONDEL_OK)
            finish_in_stream_order(run);
    } else if (rondel_wait_for(run->request, URGENT_WAIT_NS) == RONDEL_OK) {
        rondel__tf_finish(run);
    }
}

void rondel__tf_await(tf_invocation *run, bool urgent)
{
    run->references = 1;
    if (urgent)
        try_to_finish(run);
    if (run->finished) {
        drop_reference(run);
        return;
    }
    if (run->stream && run->backward.number)
        defer(run);
    else if (run->stream)
        await_launch(run);
    if (rondel_on_done(run->request, on_done, run) != RONDEL_OK)
        on_done(run->request, rondel_wait(run->request), run);
}
