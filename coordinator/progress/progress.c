#include "coordinator/progress/progress.h"

#include "coordinator/progress/poll.h"
#include "coordinator/request/trace_events.h"
#include "core/os/thread.h"
#include "core/os/thread_states.h"
#include "core/util/clock.h"

#include <sched.h>

enum { SPRINT_POLLS = 48 }; /* about a microsecond */

/* The longest that a call can then go unseen. Whoever sets the lingering below
 * a fifth of this wants no such delay, and gets a wake-up every time. */
#define WATCH_NS RONDEL_MS

static void doze(rondel_progress_state *progress, rondel_sleeper sleeper,
                 uint32_t ticket, uint64_t timeout_ns)
{
    progress->context->wake.asleep |= 1U << sleeper;
    rondel__unlock(progress->context);
    rondel__segment_sleep(progress->context->node, sleeper, ticket, timeout_ns);
    rondel__lock(progress->context);
    progress->context->wake.asleep &= ~(1U << sleeper);
}

/* Drive, and give the time to sleep afterwards. Calls submitted meanwhile woke
 * nobody, so they are looked for once more under the lock. */
static uint64_t take_turn(rondel_poller *poller)
{
    rondel_progress_state *progress = poller->progress;
    uint64_t nap_ns;

    progress->context->wake.owner = rondel__poller_kind(poller);
    rondel__unlock(progress->context);
    nap_ns = rondel__poll(poller);
    rondel__lock(progress->context);
    if (progress->groups->world.over && progress->state == RONDEL_WORLD_OPEN) {
        progress->state = RONDEL_FINALIZING;
        rondel__wake(progress->context, RONDEL_SLEEPER_THREAD);
    }
    if (nap_ns == 0)
        return 0;
    return rondel__min(
        nap_ns, rondel__groups_report_in(progress->groups, poller->spec));
}

static void step_down(rondel_progress_state *progress)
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

static bool needs_driver(const rondel_progress_state *progress)
{
    return progress->stopping || rondel__groups_have_work(progress->groups);
}

/* The clock is too dear for a call that ends in the sprint. */
static void start_timing(rondel_poller *poller)
{
    if (poller->blocked_ns != 0 || poller->spec->timeout_ns == 0 ||
        rondel__wait_satisfied(poller->spec))
        return;
    poller->blocked_ns = rondel_clock_ns();
    poller->progress->context->wake.main_waits |= rondel__is_main_thread();
}

/* Gives false if no work is left. A loop of calls that each end in the sprint
 * must not starve that work, so it gets a turn even then. */
static bool lead(rondel_poller *poller)
{
    rondel_progress_state *progress = poller->progress;

    rondel__group_try_eager(rondel__group_of(poller->spec->request->queue),
                            progress->context->oversubscribed ? 0
                                                              : SPRINT_POLLS);
    if (rondel__wait_satisfied(poller->spec) && !progress->idle_poll_due &&
        !needs_driver(progress))
        return false;
    start_timing(poller);
    do {
        uint64_t nap_ns = take_turn(poller);

        if (nap_ns > 0 && !rondel__wait_satisfied(poller->spec))
            doze(progress, RONDEL_SLEEPER_CALLER, poller->ticket,
                 rondel__min(nap_ns, time_left(poller)));
    } while (!rondel__wait_satisfied(poller->spec) && time_left(poller) > 0);
    step_down(progress);
    return true;
}

static void follow(rondel_poller *poller)
{
    rondel_progress_state *progress = poller->progress;

    start_timing(poller);
    /* Waiting on the condition would let go of the lock without waking. */
    if (progress->context->wake.to_wake) {
        rondel__unlock(progress->context);
        rondel__lock(progress->context);
        return;
    }
    progress->context->wake.waiters++;
    rondel__cond_wait_for(&progress->context->wake.changed,
                          &progress->context->lock, time_left(poller));
    progress->context->wake.waiters--;
}

static void block(rondel_progress_state *progress, const rondel_wait_spec *spec)
{
    rondel_poller poller = {
        .progress = progress, .spec = spec, .deadline_ns = spec->timeout_ns};
    bool busy = true;

    if (spec->timeout_ns != RONDEL_NEVER)
        poller.deadline_ns = rondel__deadline_in(spec->timeout_ns);
    atomic_store_explicit(&progress->context->wake.callers,
                          progress->context->wake.callers + 1,
                          memory_order_relaxed);
    do {
        if (progress->context->wake.owner == RONDEL_SLEEPER_NONE)
            busy = lead(&poller);
        else
            follow(&poller);
    } while (!rondel__wait_satisfied(spec) && time_left(&poller) > 0);
    atomic_store_explicit(&progress->context->wake.callers,
                          progress->context->wake.callers - 1,
                          memory_order_relaxed);
    if (poller.blocked_ns) {
        progress->context->counters.blocked_ns +=
            rondel_clock_ns() - poller.blocked_ns;
        progress->context->wake.main_waits &= !rondel__is_main_thread();
    }

    /* A thread that is still the driver has yet to look at `callers`. */
    if (busy && progress->context->wake.callers == 0 &&
        progress->context->wake.owner == RONDEL_SLEEPER_NONE &&
        needs_driver(progress))
        rondel__wake(progress->context, RONDEL_SLEEPER_THREAD);
}

static void block_on_record(rondel_progress_state *progress,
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

/* A loop of tests must not keep the driver off a core that they share. */
static void make_way(rondel_progress_state *progress)
{
    rondel__unlock(progress->context);
    sched_yield();
    rondel__lock(progress->context);
}

static void want(rondel_request *request, uint64_t now_ns)
{
    if (now_ns - rondel__min(now_ns, request->waited_at_ns) >
        RONDEL_STILL_WAITED_NS)
        request->waited_since_ns = now_ns;
    request->waited_at_ns = RONDEL_NEVER;
}

void rondel__progress_wait(rondel_progress_state *progress,
                           const rondel_wait_spec *spec)
{
    bool testing = spec->timeout_ns == 0;

    if (rondel__wait_satisfied(spec))
        return;
    rondel__queue_flush(spec->request->queue);
    want(spec->request, rondel__coarse_now(progress->context));
    if (testing && progress->context->wake.owner != RONDEL_SLEEPER_NONE)
        make_way(progress);
    else if (!testing && rondel__timeline_active(progress->context->timeline))
        block_on_record(progress, spec);
    else
        block(progress, spec);
    spec->request->waited_at_ns = rondel__coarse_now(progress->context);
}

/* ---- The engine's thread ---- */

/* On an engine's own thread, that engine. */
static _Thread_local const rondel_progress_state *served;

static void run_callbacks(rondel_progress_state *progress)
{
    rondel_request *request;

    while ((request = STAILQ_FIRST(&progress->context->wake.callbacks))) {
        STAILQ_REMOVE_HEAD(&progress->context->wake.callbacks, link);
        rondel__unlock(progress->context);
        request->callback(request, rondel__request_result(request),
                          request->callback_arg);
        rondel__lock(progress->context);
        request->called_back = true;
        rondel__request_recycle(request);
    }
    progress->context->wake.has_callbacks = false;
}

static void wind_up(rondel_progress_state *progress)
{
    rondel__unlock(progress->context);
    rondel__timer_wake(&progress->context->timer);
    if (progress->groups->world.negotiator.closed)
        rondel__tracing_close(progress->context);
    rondel__lock(progress->context);
    progress->state = RONDEL_FINALIZED;
}

/* Ask only while no caller is blocked. */
static bool may_stop(const rondel_progress_state *progress)
{
    return progress->stopping && progress->state == RONDEL_FINALIZED &&
           rondel__groups_are_over(progress->groups);
}

/* Do what there is to do, and give the time to sleep afterwards. */
static uint64_t work(rondel_poller *poller)
{
    rondel_progress_state *progress = poller->progress;
    uint64_t nap_ns;

    poller->ticket = rondel__segment_doorbell_count(progress->context->node,
                                                    RONDEL_SLEEPER_THREAD);
    /* The peers wait for this, so it cannot wait for the callers. */
    if (progress->state == RONDEL_FINALIZING) {
        wind_up(progress);
        return 0;
    }
    if (progress->context->wake.callers > 0) {
        progress->idle_poll_due = true;
        poller->idle_since_ns = 0;
        return RONDEL_IDLE_NS;
    }
    nap_ns = take_turn(poller);
    step_down(progress);
    return progress->state == RONDEL_FINALIZING || may_stop(progress) ? 0
                                                                      : nap_ns;
}

static void rest(rondel_poller *poller, uint64_t nap_ns)
{
    rondel_progress_state *progress = poller->progress;
    uint64_t linger_ns = progress->context->settings.linger_us * RONDEL_US;

    progress->context->wake.polling =
        linger_ns >= WATCH_NS / 5 &&
        rondel_clock_ns() < progress->context->wake.poll_until_ns;
    doze(progress, RONDEL_SLEEPER_THREAD, poller->ticket,
         progress->context->wake.polling ? rondel__min(nap_ns, WATCH_NS)
                                         : nap_ns);
}

static void *run_thread(void *arg)
{
    rondel_progress_state *progress = arg;
    rondel_poller poller = {.progress = progress, .deadline_ns = RONDEL_NEVER};

    served = progress;
    rondel__lock(progress->context);
    for (;;) {
        uint64_t nap_ns;

        run_callbacks(progress);
        if (progress->context->wake.callers == 0 && may_stop(progress))
            break;
        nap_ns = work(&poller);
        if (nap_ns > 0 && !progress->context->wake.has_callbacks)
            rest(&poller, nap_ns);
    }
    progress->stopped = true;
    rondel__unlock(progress->context);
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
    return served == progress;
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
