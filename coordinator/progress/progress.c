#include "coordinator/progress/progress.h"

#include "coordinator/progress/poll.h"
#include "coordinator/request/trace_events.h"
#include "core/mpi/yields.h"
#include "core/os/thread.h"
#include "core/os/thread_states.h"
#include "core/util/clock.h"

#include <sched.h>

enum { EAGER_POLLS = 48 }; /* about a microsecond */

/* The longest delay for a call that did not wake the progress thread. If
 * RONDEL_LINGER_US is under a fifth of this, every call wakes the thread. */
#define LAZY_POLL_NS RONDEL_MS

static void sleep_on_doorbell(rondel_progress_state *progress,
                              rondel_sleeper sleeper, uint32_t doorbell_count,
                              uint64_t timeout_ns)
{
    rondel_context *context = progress->context;

    context->wake.asleep |= 1U << sleeper;
    rondel__unlock(context);
    rondel__segment_sleep(context->segment, sleeper, doorbell_count,
                          timeout_ns);
    rondel__lock(context);
    context->wake.asleep &= ~(1U << sleeper);
}

/* Become the owner, poll, and return how long to sleep. Calls submitted
 * meanwhile woke nobody, so it checks for those once more under the lock. */
static uint64_t poll_as_owner(rondel_poller *poller)
{
    rondel_progress_state *progress = poller->progress;
    rondel_context *context = progress->context;
    uint64_t sleep_ns;

    context->wake.owner = rondel__poller_kind(poller);
    rondel__unlock(context);
    rondel__mpi_suspend_yields();
    sleep_ns = rondel__poll(poller);
    rondel__mpi_resume_yields();
    rondel__lock(context);
    if (progress->groups->world.over && progress->state == RONDEL_WORLD_OPEN) {
        progress->state = RONDEL_FINALIZING;
        rondel__wake(context, RONDEL_SLEEPER_THREAD);
    }
    if (sleep_ns == 0)
        return 0;
    return rondel__min(
        sleep_ns, rondel__groups_report_in(progress->groups, poller->spec));
}

static void release_ownership(rondel_progress_state *progress)
{
    progress->context->wake.owner = RONDEL_SLEEPER_NONE;
    rondel__wake_waiters(progress->context);
}

/* ---- Blocked callers ---- */

static uint64_t time_left(const rondel_poller *poller)
{
    uint64_t deadline_ns = poller->deadline_ns;

    return deadline_ns == RONDEL_NEVER
               ? RONDEL_NEVER
               : deadline_ns - rondel__min(deadline_ns, rondel_clock_ns());
}

static bool needs_owner(const rondel_progress_state *progress)
{
    return progress->stopping || rondel__groups_have_work(progress->groups);
}

/* Reading the clock costs too much for a call that completes eagerly. */
static void start_timing(rondel_poller *poller)
{
    if (poller->blocked_ns != 0 || poller->spec->timeout_ns == 0 ||
        rondel__wait_satisfied(poller->spec))
        return;
    poller->blocked_ns = rondel_clock_ns();
    poller->progress->context->wake.main_waits |= rondel__is_main_thread();
}

/* Returns false if no work is left. A loop of calls that all complete eagerly
 * must not starve other work, so that is polled even then. */
static bool wait_as_owner(rondel_poller *poller)
{
    rondel_progress_state *progress = poller->progress;

    rondel__group_try_eager(
        rondel__group_of(poller->spec->request->queue),
        progress->context->ranks_per_core > 1 ? 0 : EAGER_POLLS);
    if (rondel__wait_satisfied(poller->spec) && !progress->idle_poll_due &&
        !needs_owner(progress))
        return false;
    start_timing(poller);
    do {
        uint64_t sleep_ns = poll_as_owner(poller);

        if (sleep_ns > 0 && !rondel__wait_satisfied(poller->spec))
            sleep_on_doorbell(progress, RONDEL_SLEEPER_CALLER,
                              poller->doorbell_count,
                              rondel__min(sleep_ns, time_left(poller)));
    } while (!rondel__wait_satisfied(poller->spec) && time_left(poller) > 0);
    release_ownership(progress);
    return true;
}

static void wait_for_owner(rondel_poller *poller)
{
    rondel_progress_state *progress = poller->progress;
    rondel_context *context = progress->context;

    start_timing(poller);
    /* Waiting on the condition would release the lock without delivering the
     * pending wake-ups. */
    if (context->wake.to_wake) {
        rondel__unlock(context);
        rondel__lock(context);
        return;
    }
    context->wake.waiters++;
    rondel__cond_wait_for(&context->wake.changed, &context->lock,
                          time_left(poller));
    context->wake.waiters--;
}

static void block(rondel_progress_state *progress, const rondel_wait_spec *spec)
{
    rondel_context *context = progress->context;
    rondel_poller poller = {
        .progress = progress, .spec = spec, .deadline_ns = spec->timeout_ns};
    bool busy = true;

    if (spec->timeout_ns != RONDEL_NEVER)
        poller.deadline_ns = rondel__deadline_in(spec->timeout_ns);
    atomic_store_explicit(&context->wake.callers, context->wake.callers + 1,
                          memory_order_relaxed);
    do {
        if (context->wake.owner == RONDEL_SLEEPER_NONE)
            busy = wait_as_owner(&poller);
        else
            wait_for_owner(&poller);
    } while (!rondel__wait_satisfied(spec) && time_left(&poller) > 0);
    atomic_store_explicit(&context->wake.callers, context->wake.callers - 1,
                          memory_order_relaxed);
    if (poller.blocked_ns) {
        context->counters.blocked_ns += rondel_clock_ns() - poller.blocked_ns;
        context->wake.main_waits &= !rondel__is_main_thread();
    }

    /* If the progress thread is still the owner, it will see `callers`
     * itself. */
    if (busy && context->wake.callers == 0 &&
        context->wake.owner == RONDEL_SLEEPER_NONE && needs_owner(progress))
        rondel__wake(context, RONDEL_SLEEPER_THREAD);
}

static void block_traced(rondel_progress_state *progress,
                         const rondel_wait_spec *spec)
{
    char name[RONDEL_MAX_NAME_BYTES + 1];
    uint64_t begin_ns = rondel_clock_ns();
    rondel_label room;

    snprintf(name, sizeof name, "%s",
             rondel__request_label(spec->request, &room));
    block(progress, spec);
    rondel__timeline_blocked(progress->context->timeline, name, begin_ns,
                             rondel_clock_ns());
}

/* A loop of tests must not keep the owner off a core that they share. */
static void yield_to_owner(rondel_progress_state *progress)
{
    rondel__unlock(progress->context);
    sched_yield();
    rondel__lock(progress->context);
}

static void note_wait(rondel_request *request, uint64_t now_ns)
{
    if (now_ns - rondel__min(now_ns, request->waited_at_ns) >
        RONDEL_STILL_WAITED_NS)
        request->waited_since_ns = now_ns;
    request->waited_at_ns = RONDEL_NEVER;
}

void rondel__progress_wait(rondel_progress_state *progress,
                           const rondel_wait_spec *spec)
{
    rondel_context *context = progress->context;
    bool testing = spec->timeout_ns == 0;

    if (rondel__wait_satisfied(spec))
        return;
    rondel__queue_flush(spec->request->queue);
    note_wait(spec->request, rondel__coarse_now(context));
    if (testing && context->wake.owner != RONDEL_SLEEPER_NONE)
        yield_to_owner(progress);
    else if (!testing && rondel__timeline_active(context->timeline))
        block_traced(progress, spec);
    else
        block(progress, spec);
    spec->request->waited_at_ns = rondel__coarse_now(context);
}

/* ---- The progress thread ---- */

/* On a progress thread, the state of its engine. Elsewhere it is NULL. */
static _Thread_local const rondel_progress_state *thread_progress;

static bool run_queued_callback(rondel_context *context)
{
    rondel_request *request = STAILQ_FIRST(&context->wake.queued_callbacks);
    rondel_status status;

    if (!request)
        return false;
    STAILQ_REMOVE_HEAD(&context->wake.queued_callbacks, on_queued.link);
    rondel__unlock(context);
    status = rondel__request_result(request);
    request->on_queued.callback(request,
                                status == RONDEL_PENDING ? RONDEL_OK : status,
                                request->on_queued.arg);
    rondel__lock(context);
    request->on_queued.state = RONDEL_CALLED_BACK;
    rondel__request_recycle(request);
    return true;
}

static bool run_done_callback(rondel_context *context)
{
    rondel_request *request = rondel__requests_pop(&context->wake.callbacks);

    if (!request)
        return false;
    rondel__unlock(context);
    request->callback(request, rondel__request_result(request),
                      request->callback_arg);
    rondel__lock(context);
    request->called_back = true;
    rondel__request_recycle(request);
    return true;
}

static void run_callbacks(rondel_progress_state *progress)
{
    rondel_context *context = progress->context;

    while (run_queued_callback(context) || run_done_callback(context))
        continue;
    context->wake.has_callbacks = false;
}

static void finalize(rondel_progress_state *progress)
{
    rondel_context *context = progress->context;

    rondel__unlock(context);
    rondel__timer_wake(&context->timer);
    if (progress->groups->world.negotiator.closed)
        rondel__tracing_close(context);
    rondel__lock(context);
    progress->state = RONDEL_FINALIZED;
}

/* Ask only while no caller is blocked. */
static bool may_stop(const rondel_progress_state *progress)
{
    return progress->stopping && !progress->context->exiting &&
           progress->state == RONDEL_FINALIZED &&
           rondel__groups_are_over(progress->groups);
}

/* Do the work that is due, and return how long to sleep afterwards. */
static uint64_t thread_step(rondel_poller *poller)
{
    rondel_progress_state *progress = poller->progress;
    uint64_t sleep_ns;

    poller->doorbell_count = rondel__segment_doorbell_count(
        progress->context->segment, RONDEL_SLEEPER_THREAD);
    /* The peers wait for this, so it cannot wait for the callers. */
    if (progress->state == RONDEL_FINALIZING) {
        finalize(progress);
        return 0;
    }
    if (progress->context->wake.callers > 0) {
        progress->idle_poll_due = true;
        poller->idle_since_ns = 0;
        return RONDEL_IDLE_NS;
    }
    sleep_ns = poll_as_owner(poller);
    release_ownership(progress);
    return progress->state == RONDEL_FINALIZING || may_stop(progress)
               ? 0
               : sleep_ns;
}

static void thread_sleep(rondel_poller *poller, uint64_t sleep_ns)
{
    rondel_progress_state *progress = poller->progress;
    rondel_context *context = progress->context;
    uint64_t linger_ns = context->settings.linger_us * RONDEL_US;

    context->wake.polling = linger_ns >= LAZY_POLL_NS / 5 &&
                            rondel_clock_ns() < context->wake.poll_until_ns;
    sleep_on_doorbell(
        progress, RONDEL_SLEEPER_THREAD, poller->doorbell_count,
        context->wake.polling ? rondel__min(sleep_ns, LAZY_POLL_NS) : sleep_ns);
}

static void *run_thread(void *arg)
{
    rondel_progress_state *progress = arg;
    rondel_context *context = progress->context;
    rondel_poller poller = {.progress = progress, .deadline_ns = RONDEL_NEVER};

    thread_progress = progress;
    rondel__lock(context);
    for (;;) {
        uint64_t sleep_ns;

        run_callbacks(progress);
        if (context->wake.callers == 0 && may_stop(progress))
            break;
        sleep_ns = thread_step(&poller);
        if (sleep_ns > 0 && !context->wake.has_callbacks)
            thread_sleep(&poller, sleep_ns);
    }
    progress->stopped = true;
    rondel__unlock(context);
    return NULL;
}

rondel_status rondel__progress_start(rondel_progress_state *progress)
{
    rondel_status status = rondel__thread_start(&progress->context->thread,
                                                "rondel", run_thread, progress);

    progress->started = status == RONDEL_OK;
    return status;
}

bool rondel__progress_in_callback(const rondel_progress_state *progress)
{
    return thread_progress == progress;
}

static void tell_to_stop(rondel_progress_state *progress)
{
    rondel__lock(progress->context);
    progress->stopping = true;
    rondel__wake(progress->context, RONDEL_SLEEPER_THREAD);
    rondel__unlock(progress->context);
}

void rondel__progress_take_over(rondel_progress_state *progress)
{
    tell_to_stop(progress);
    run_thread(progress);
}

void rondel__progress_stop(rondel_progress_state *progress)
{
    if (!progress->started)
        return;
    tell_to_stop(progress);
    pthread_join(progress->context->thread, NULL);
    while (progress->context->wake.waking > 0)
        sched_yield();
    progress->started = false;
}
