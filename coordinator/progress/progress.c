#include "coordinator/progress/progress.h"

#include "coordinator/api/engine.h"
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

/* ---- Waking ---- */

/* The bell is rung after the unlock, or the sleeper would run into the lock. */
static void wake(rondel_progress_state *progress, rondel_sleeper sleeper)
{
    progress->to_wake |= progress->asleep & 1U << sleeper;
    progress->asleep &= ~(1U << sleeper);
}

void rondel__progress_nudge(rondel_engine *engine)
{
    rondel_progress_state *progress = &engine->progress;

    wake(progress, progress->driver == RONDEL_SLEEPER_CALLER
                       ? RONDEL_SLEEPER_CALLER
                       : RONDEL_SLEEPER_THREAD);
}

void rondel__progress_watch(rondel_engine *engine, uint64_t now_ns)
{
    rondel_progress_state *progress = &engine->progress;

    progress->watch_until_ns = now_ns + RONDEL_IDLE_NS;
    if (!progress->on_watch || progress->driver == RONDEL_SLEEPER_CALLER)
        rondel__progress_nudge(engine);
}

void rondel__progress_changed(rondel_engine *engine)
{
    if (engine->progress.followers > 0)
        pthread_cond_broadcast(&engine->progress.changed);
}

void rondel__progress_completed(rondel_engine *engine, rondel_request *request)
{
    rondel_progress_state *progress = &engine->progress;

    rondel__progress_changed(engine);
    if (request->called_back)
        return;
    STAILQ_INSERT_TAIL(&progress->callbacks, request, link);
    progress->has_callbacks = true;
    wake(progress, RONDEL_SLEEPER_THREAD);
}

static void doze(rondel_engine *engine, rondel_sleeper sleeper, uint32_t ticket,
                 uint64_t timeout_ns)
{
    engine->progress.asleep |= 1U << sleeper;
    rondel__engine_unlock(engine);
    rondel__segment_sleep(engine->node, sleeper, ticket, timeout_ns);
    rondel__engine_lock(engine);
    engine->progress.asleep &= ~(1U << sleeper);
}

/* Drive, and give the time to sleep afterwards. Calls submitted meanwhile woke
 * nobody, so they are looked for once more under the lock. */
static uint64_t take_turn(rondel_driver *driver)
{
    rondel_engine *engine = driver->engine;
    uint64_t nap_ns;

    engine->progress.driver = rondel__driver_kind(driver);
    rondel__engine_unlock(engine);
    nap_ns = rondel__drive(driver);
    rondel__engine_lock(engine);
    if (engine->world.over && engine->progress.affairs == RONDEL_IN_BUSINESS) {
        engine->progress.affairs = RONDEL_WINDING_UP;
        wake(&engine->progress, RONDEL_SLEEPER_THREAD);
    }
    if (nap_ns == 0)
        return 0;
    return rondel__min(nap_ns, rondel__roster_report_in(engine, driver->wish));
}

static void step_down(rondel_engine *engine)
{
    engine->progress.driver = RONDEL_SLEEPER_NONE;
    rondel__progress_changed(engine);
}

/* ---- Blocked callers ---- */

static uint64_t time_left(const rondel_driver *driver)
{
    uint64_t deadline_ns = driver->deadline_ns;

    return deadline_ns == RONDEL_NEVER
               ? RONDEL_NEVER
               : deadline_ns - rondel__min(deadline_ns, rondel_clock_ns());
}

static bool needs_driver(const rondel_engine *engine)
{
    return engine->progress.stopping || rondel__roster_has_work(engine);
}

/* The clock is too dear for a call that ends in the sprint. */
static void start_timing(rondel_driver *driver)
{
    if (driver->blocked_ns != 0 || driver->wish->timeout_ns == 0 ||
        rondel__wish_granted(driver->wish))
        return;
    driver->blocked_ns = rondel_clock_ns();
    driver->engine->progress.main_waits |= rondel__is_main_thread();
}

/* Gives false if no work is left. A loop of calls that each end in the sprint
 * must not starve that work, so it gets a turn even then. */
static bool lead(rondel_driver *driver)
{
    rondel_engine *engine = driver->engine;

    rondel__group_sprint(driver->wish->request->group,
                         engine->crowded ? 0 : SPRINT_POLLS);
    if (rondel__wish_granted(driver->wish) && !engine->progress.overdue &&
        !needs_driver(engine))
        return false;
    start_timing(driver);
    do {
        uint64_t nap_ns = take_turn(driver);

        if (nap_ns > 0 && !rondel__wish_granted(driver->wish))
            doze(engine, RONDEL_SLEEPER_CALLER, driver->ticket,
                 rondel__min(nap_ns, time_left(driver)));
    } while (!rondel__wish_granted(driver->wish) && time_left(driver) > 0);
    step_down(engine);
    return true;
}

static void follow(rondel_driver *driver)
{
    rondel_engine *engine = driver->engine;

    start_timing(driver);
    /* Waiting on the condition would let go of the lock without waking. */
    if (engine->progress.to_wake) {
        rondel__engine_unlock(engine);
        rondel__engine_lock(engine);
        return;
    }
    engine->progress.followers++;
    rondel__cond_wait_for(&engine->progress.changed, &engine->lock,
                          time_left(driver));
    engine->progress.followers--;
}

static void block(rondel_engine *engine, const rondel_wish *wish)
{
    rondel_progress_state *progress = &engine->progress;
    rondel_driver driver = {
        .engine = engine, .wish = wish, .deadline_ns = wish->timeout_ns};
    bool busy = true;

    if (wish->timeout_ns != RONDEL_NEVER)
        driver.deadline_ns = rondel__deadline_in(wish->timeout_ns);
    atomic_store_explicit(&progress->callers, progress->callers + 1,
                          memory_order_relaxed);
    do {
        if (progress->driver == RONDEL_SLEEPER_NONE)
            busy = lead(&driver);
        else
            follow(&driver);
    } while (!rondel__wish_granted(wish) && time_left(&driver) > 0);
    atomic_store_explicit(&progress->callers, progress->callers - 1,
                          memory_order_relaxed);
    if (driver.blocked_ns) {
        engine->counters.blocked_ns += rondel_clock_ns() - driver.blocked_ns;
        progress->main_waits &= !rondel__is_main_thread();
    }

    /* A thread that is still the driver has yet to look at `callers`. */
    if (busy && progress->callers == 0 &&
        progress->driver == RONDEL_SLEEPER_NONE && needs_driver(engine))
        wake(progress, RONDEL_SLEEPER_THREAD);
}

static void block_on_record(rondel_engine *engine, const rondel_wish *wish)
{
    char name[RONDEL_MAX_NAME_BYTES + 1];
    uint64_t begin_ns = rondel_clock_ns();
    rondel_label room;

    snprintf(name, sizeof name, "%s",
             rondel__request_label(wish->request, &room));
    block(engine, wish);
    rondel__timeline_blocked(engine->timeline, name, begin_ns,
                             rondel_clock_ns());
}

/* A loop of tests must not keep the driver off a core that they share. */
static void make_way(rondel_engine *engine)
{
    rondel__engine_unlock(engine);
    sched_yield();
    rondel__engine_lock(engine);
}

static void want(rondel_request *request, uint64_t now_ns)
{
    if (now_ns - rondel__min(now_ns, request->wanted_ns) > RONDEL_WANTED_NS)
        request->wanted_since_ns = now_ns;
    request->wanted_ns = RONDEL_NEVER;
}

void rondel__progress_wait(rondel_engine *engine, const rondel_wish *wish)
{
    bool testing = wish->timeout_ns == 0;

    if (rondel__wish_granted(wish))
        return;
    rondel__group_hurry(wish->request->group);
    want(wish->request, rondel__engine_now(engine));
    if (testing && engine->progress.driver != RONDEL_SLEEPER_NONE)
        make_way(engine);
    else if (!testing && rondel__timeline_active(engine->timeline))
        block_on_record(engine, wish);
    else
        block(engine, wish);
    wish->request->wanted_ns = rondel__engine_now(engine);
}

/* ---- The engine's thread ---- */

/* On an engine's own thread, that engine. */
static _Thread_local const rondel_engine *served;

static void run_callbacks(rondel_engine *engine)
{
    rondel_progress_state *progress = &engine->progress;
    rondel_request *request;

    while ((request = STAILQ_FIRST(&progress->callbacks))) {
        STAILQ_REMOVE_HEAD(&progress->callbacks, link);
        rondel__engine_unlock(engine);
        request->callback(request, rondel__request_result(request),
                          request->callback_arg);
        rondel__engine_lock(engine);
        request->called_back = true;
        rondel__request_collect(request);
    }
    progress->has_callbacks = false;
}

static void wind_up(rondel_engine *engine)
{
    rondel__engine_unlock(engine);
    rondel__timer_wake(&engine->watchdog.timer);
    rondel__tracing_close(engine);
    rondel__engine_lock(engine);
    engine->progress.affairs = RONDEL_WOUND_UP;
}

/* Ask only while no caller is blocked. */
static bool may_stop(const rondel_engine *engine)
{
    return engine->progress.stopping &&
           engine->progress.affairs == RONDEL_WOUND_UP &&
           rondel__roster_is_over(engine);
}

/* Do what there is to do, and give the time to sleep afterwards. */
static uint64_t work(rondel_driver *driver)
{
    rondel_engine *engine = driver->engine;
    rondel_progress_state *progress = &engine->progress;
    uint64_t nap_ns;

    driver->ticket =
        rondel__segment_doorbell_count(engine->node, RONDEL_SLEEPER_THREAD);
    /* The peers wait for this, so it cannot wait for the callers. */
    if (progress->affairs == RONDEL_WINDING_UP) {
        wind_up(engine);
        return 0;
    }
    if (progress->callers > 0) {
        progress->overdue = true;
        driver->idle_since_ns = 0;
        return RONDEL_IDLE_NS;
    }
    nap_ns = take_turn(driver);
    step_down(engine);
    return progress->affairs == RONDEL_WINDING_UP || may_stop(engine) ? 0
                                                                      : nap_ns;
}

static void rest(rondel_driver *driver, uint64_t nap_ns)
{
    rondel_engine *engine = driver->engine;
    rondel_progress_state *progress = &engine->progress;
    uint64_t linger_ns = engine->settings.linger_us * RONDEL_US;

    progress->on_watch = linger_ns >= WATCH_NS / 5 &&
                         rondel_clock_ns() < progress->watch_until_ns;
    doze(engine, RONDEL_SLEEPER_THREAD, driver->ticket,
         progress->on_watch ? rondel__min(nap_ns, WATCH_NS) : nap_ns);
}

static void *run_thread(void *arg)
{
    rondel_engine *engine = arg;
    rondel_progress_state *progress = &engine->progress;
    rondel_driver driver = {.engine = engine, .deadline_ns = RONDEL_NEVER};

    served = engine;
    rondel__engine_lock(engine);
    for (;;) {
        uint64_t nap_ns;

        run_callbacks(engine);
        if (progress->callers == 0 && may_stop(engine))
            break;
        nap_ns = work(&driver);
        if (nap_ns > 0 && !progress->has_callbacks)
            rest(&driver, nap_ns);
    }
    progress->stopped = true;
    rondel__engine_unlock(engine);
    return NULL;
}

rondel_status rondel__progress_start(rondel_engine *engine)
{
    rondel_status status = rondel__thread_start(&engine->progress.thread,
                                                "rondel", run_thread, engine);

    engine->progress.started = status == RONDEL_OK;
    return status;
}

bool rondel__progress_in_callback(const rondel_engine *engine)
{
    return served == engine;
}

static void tell_to_stop(rondel_engine *engine)
{
    rondel__engine_lock(engine);
    engine->progress.stopping = true;
    wake(&engine->progress, RONDEL_SLEEPER_THREAD);
    rondel__engine_unlock(engine);
}

void rondel__progress_take_over(rondel_engine *engine)
{
    tell_to_stop(engine);
    run_thread(engine);
}

void rondel__progress_stop(rondel_engine *engine)
{
    rondel_progress_state *progress = &engine->progress;

    if (!progress->started)
        return;
    tell_to_stop(engine);
    pthread_join(progress->thread, NULL);
    while (progress->rings > 0)
        sched_yield();
    progress->started = false;
}
