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
static uint64_t take_turn(rondel_driver *driver)
{
    rondel_progress_state *progress = driver->progress;
    uint64_t nap_ns;

    progress->context->wake.driver = rondel__driver_kind(driver);
    rondel__unlock(progress->context);
    nap_ns = rondel__drive(driver);
    rondel__lock(progress->context);
    if (progress->groups->world.over &&
        progress->affairs == RONDEL_IN_BUSINESS) {
        progress->affairs = RONDEL_WINDING_UP;
        rondel__wake(progress->context, RONDEL_SLEEPER_THREAD);
    }
    if (nap_ns == 0)
        return 0;
    return rondel__min(
        nap_ns, rondel__groups_report_in(progress->groups, driver->wish));
}

static void step_down(rondel_progress_state *progress)
{
    progress->context->wake.driver = RONDEL_SLEEPER_NONE;
    rondel__wake_waiters(progress->context);
}

/* ---- Blocked callers ---- */

static uint64_t time_left(const rondel_driver *driver)
{
    uint64_t deadline_ns = driver->deadline_ns;

    return deadline_ns == RONDEL_NEVER
               ? RONDEL_NEVER
               : deadline_ns - rondel__min(deadline_ns, rondel_clock_ns());
}

static bool needs_driver(const rondel_progress_state *progress)
{
    return progress->stopping || rondel__groups_has_work(progress->groups);
}

/* The clock is too dear for a call that ends in the sprint. */
static void start_timing(rondel_driver *driver)
{
    if (driver->blocked_ns != 0 || driver->wish->timeout_ns == 0 ||
        rondel__wish_granted(driver->wish))
        return;
    driver->blocked_ns = rondel_clock_ns();
    driver->progress->context->wake.main_waits |= rondel__is_main_thread();
}

/* Gives false if no work is left. A loop of calls that each end in the sprint
 * must not starve that work, so it gets a turn even then. */
static bool lead(rondel_driver *driver)
{
    rondel_progress_state *progress = driver->progress;

    rondel__group_sprint(rondel__group_of(driver->wish->request->queue),
                         progress->context->crowded ? 0 : SPRINT_POLLS);
    if (rondel__wish_granted(driver->wish) && !progress->overdue &&
        !needs_driver(progress))
        return false;
    start_timing(driver);
    do {
        uint64_t nap_ns = take_turn(driver);

        if (nap_ns > 0 && !rondel__wish_granted(driver->wish))
            doze(progress, RONDEL_SLEEPER_CALLER, driver->ticket,
                 rondel__min(nap_ns, time_left(driver)));
    } while (!rondel__wish_granted(driver->wish) && time_left(driver) > 0);
    step_down(progress);
    return true;
}

static void follow(rondel_driver *driver)
{
    rondel_progress_state *progress = driver->progress;

    start_timing(driver);
    /* Waiting on the condition would let go of the lock without waking. */
    if (progress->context->wake.to_wake) {
        rondel__unlock(progress->context);
        rondel__lock(progress->context);
        return;
    }
    progress->context->wake.followers++;
    rondel__cond_wait_for(&progress->context->wake.changed,
                          &progress->context->lock, time_left(driver));
    progress->context->wake.followers--;
}

static void block(rondel_progress_state *progress, const rondel_wish *wish)
{
    rondel_driver driver = {
        .progress = progress, .wish = wish, .deadline_ns = wish->timeout_ns};
    bool busy = true;

    if (wish->timeout_ns != RONDEL_NEVER)
        driver.deadline_ns = rondel__deadline_in(wish->timeout_ns);
    atomic_store_explicit(&progress->context->wake.callers,
                          progress->context->wake.callers + 1,
                          memory_order_relaxed);
    do {
        if (progress->context->wake.driver == RONDEL_SLEEPER_NONE)
            busy = lead(&driver);
        else
            follow(&driver);
    } while (!rondel__wish_granted(wish) && time_left(&driver) > 0);
    atomic_store_explicit(&progress->context->wake.callers,
                          progress->context->wake.callers - 1,
                          memory_order_relaxed);
    if (driver.blocked_ns) {
        progress->context->counters.blocked_ns +=
            rondel_clock_ns() - driver.blocked_ns;
        progress->context->wake.main_waits &= !rondel__is_main_thread();
    }

    /* A thread that is still the driver has yet to look at `callers`. */
    if (busy && progress->context->wake.callers == 0 &&
        progress->context->wake.driver == RONDEL_SLEEPER_NONE &&
        needs_driver(progress))
        rondel__wake(progress->context, RONDEL_SLEEPER_THREAD);
}

static void block_on_record(rondel_progress_state *progress,
                            const rondel_wish *wish)
{
    char name[RONDEL_MAX_NAME_BYTES + 1];
    uint64_t begin_ns = rondel_clock_ns();
    rondel_label room;

    snprintf(name, sizeof name, "%s",
             rondel__request_label(wish->request, &room));
    block(progress, wish);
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
    if (now_ns - rondel__min(now_ns, request->wanted_ns) > RONDEL_WANTED_NS)
        request->wanted_since_ns = now_ns;
    request->wanted_ns = RONDEL_NEVER;
}

void rondel__progress_wait(rondel_progress_state *progress,
                           const rondel_wish *wish)
{
    bool testing = wish->timeout_ns == 0;

    if (rondel__wish_granted(wish))
        return;
    rondel__queue_flush(wish->request->queue);
    want(wish->request, rondel__coarse_now(progress->context));
    if (testing && progress->context->wake.driver != RONDEL_SLEEPER_NONE)
        make_way(progress);
    else if (!testing && rondel__timeline_active(progress->context->timeline))
        block_on_record(progress, wish);
    else
        block(progress, wish);
    wish->request->wanted_ns = rondel__coarse_now(progress->context);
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
        rondel__request_collect(request);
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
    progress->affairs = RONDEL_WOUND_UP;
}

/* Ask only while no caller is blocked. */
static bool may_stop(const rondel_progress_state *progress)
{
    return progress->stopping && progress->affairs == RONDEL_WOUND_UP &&
           rondel__groups_is_over(progress->groups);
}

/* Do what there is to do, and give the time to sleep afterwards. */
static uint64_t work(rondel_driver *driver)
{
    rondel_progress_state *progress = driver->progress;
    uint64_t nap_ns;

    driver->ticket = rondel__segment_doorbell_count(progress->context->node,
                                                    RONDEL_SLEEPER_THREAD);
    /* The peers wait for this, so it cannot wait for the callers. */
    if (progress->affairs == RONDEL_WINDING_UP) {
        wind_up(progress);
        return 0;
    }
    if (progress->context->wake.callers > 0) {
        progress->overdue = true;
        driver->idle_since_ns = 0;
        return RONDEL_IDLE_NS;
    }
    nap_ns = take_turn(driver);
    step_down(progress);
    return progress->affairs == RONDEL_WINDING_UP || may_stop(progress)
               ? 0
               : nap_ns;
}

static void rest(rondel_driver *driver, uint64_t nap_ns)
{
    rondel_progress_state *progress = driver->progress;
    uint64_t linger_ns = progress->context->settings.linger_us * RONDEL_US;

    progress->context->wake.on_watch =
        linger_ns >= WATCH_NS / 5 &&
        rondel_clock_ns() < progress->context->wake.watch_until_ns;
    doze(progress, RONDEL_SLEEPER_THREAD, driver->ticket,
         progress->context->wake.on_watch ? rondel__min(nap_ns, WATCH_NS)
                                          : nap_ns);
}

static void *run_thread(void *arg)
{
    rondel_progress_state *progress = arg;
    rondel_driver driver = {.progress = progress, .deadline_ns = RONDEL_NEVER};

    served = progress;
    rondel__lock(progress->context);
    for (;;) {
        uint64_t nap_ns;

        run_callbacks(progress);
        if (progress->context->wake.callers == 0 && may_stop(progress))
            break;
        nap_ns = work(&driver);
        if (nap_ns > 0 && !progress->context->wake.has_callbacks)
            rest(&driver, nap_ns);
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
    while (progress->context->wake.rings > 0)
        sched_yield();
    progress->started = false;
}
