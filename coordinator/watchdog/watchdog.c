#include "coordinator/watchdog/watchdog.h"

#include "coordinator/api/engine.h"
#include "coordinator/watchdog/stalls.h"

/* Between ticks, while a roll call is about. */
#define BRISK_NS (10 * RONDEL_MS)

/* Before this, it is not worth asking whether a rank is blocked. */
#define STUCK_NS (RONDEL_SECOND / 2)

/* For the neighbours' goodbyes, which they send when the world ends. */
#define FAREWELL_NS (5 * RONDEL_SECOND)

/* ---- What the watch asks for ---- */

/* Nothing tells whether a signal after the goodbye was received. */
static void send_signal(void *context, int rank,
                        const rondel_watchdog_message *signal)
{
    rondel_watchdog *self = &((rondel_engine *)context)->watchdog;

    self->strays |= self->watch.disconnected;
    rondel__telegraph_send(&self->telegraph, rank, signal);
}

static void look(void *context, rondel_longest_wait *subject,
                 rondel_activity *activity, rondel_rank_status *ranks)
{
    rondel_engine *engine = context;
    rondel_watchdog *self = &engine->watchdog;
    rondel_waiter waiter;
    bool stuck;

    rondel__engine_lock(engine);
    rondel__waits_survey(engine, subject, activity, ranks);
    stuck =
        activity->stuck_ns >= STUCK_NS && self->watch.stall_ns != RONDEL_NEVER;
    waiter = stuck ? rondel__waits_waiter(engine) : RONDEL_NOBODY_WAITS;
    rondel__engine_unlock(engine);
    if (stuck)
        activity->blocked_ns = rondel__blocking_update(
            &self->blocking, waiter, self->watch.now_ns, self->watch.stall_ns);
    else
        self->blocking = (rondel_blocking){0};
}

static unsigned has_made(void *context, const rondel_call_keys *question)
{
    unsigned made;

    rondel__engine_lock(context);
    made = rondel__waits_made(context, question);
    rondel__engine_unlock(context);
    return made;
}

static void report(void *context, rondel_query_purpose purpose,
                   const char *text)
{
    rondel_engine *engine = context;

    rondel__log(&engine->log,
                purpose == RONDEL_QUERY_ABORT ? RONDEL_LOG_ERROR
                                              : RONDEL_LOG_WARNING,
                "%s", text);
    if (purpose == RONDEL_QUERY_DUMP)
        rondel__dump_announce(engine);
}

static void dump(void *context)
{
    rondel__dump_on_request(context);
}

static void condemn(void *context, int caller,
                    const rondel_abort_order *verdict)
{
    rondel__engine_lock(context);
    rondel__roster_condemn(context, caller, verdict);
    rondel__engine_unlock(context);
}

/* ---- The thread ---- */

/* Gives false if the world is over without having closed: start-up has failed,
 * or it was deserted. Then no goodbye can be counted on. */
static bool follow_world(rondel_engine *engine)
{
    rondel_detector *watch = &engine->watchdog.watch;
    bool over;
    bool closed;

    rondel__engine_lock(engine);
    over = engine->world.over;
    closed = engine->world.negotiator.closed;
    rondel__engine_unlock(engine);
    if (over && closed && !watch->disconnected)
        rondel__detector_disconnect(watch);
    return !over || closed;
}

/* Gives whether MPI has done with this rank's own signals. */
static bool listen_in(rondel_watchdog *self)
{
    rondel_watchdog_message signal;
    int from;

    while (self->watch.neighbour_count > 0 &&
           rondel__telegraph_receive(&self->telegraph, &from, &signal))
        rondel__detector_receive(&self->watch, from, &signal);
    return rondel__telegraph_is_idle(&self->telegraph);
}

static void keep_watch(rondel_engine *engine)
{
    rondel_watchdog *self = &engine->watchdog;
    rondel_detector *watch = &self->watch;

    while (!self->timer.stopping) {
        uint64_t now_ns = rondel__timer_now(&self->timer);

        watch->dump_wanted |= rondel__dump_is_requested(engine, now_ns);
        rondel__detector_tick(watch, now_ns);
        listen_in(self);
        rondel__timer_sleep(&self->timer, now_ns < watch->fast_poll_until_ns
                                              ? BRISK_NS
                                              : RONDEL_DETECTOR_TICK_NS);
        if (!follow_world(engine))
            watch->monitored = -1; /* it may leave without a goodbye */
    }
}

/* Gives false if signals may be left on their way. */
static bool see_off(rondel_watchdog *self)
{
    uint64_t begin_ns = rondel__timer_now(&self->timer);
    uint64_t waited_ns = 0;

    while (self->watch.disconnected && waited_ns < FAREWELL_NS) {
        if (listen_in(self) && rondel__detector_is_done(&self->watch))
            return true;
        rondel__timer_sleep(&self->timer,
                            rondel__min(waited_ns / 4, RONDEL_MS) + 1);
        waited_ns = rondel__timer_now(&self->timer) - begin_ns;
    }
    return false;
}

static void *run_thread(void *arg)
{
    rondel_engine *engine = arg;
    rondel_watchdog *self = &engine->watchdog;
    bool quiet;

    if (!follow_world(engine))
        return NULL;
    keep_watch(engine);
    follow_world(engine);
    quiet = see_off(self);
    self->strays |= !quiet || self->telegraph.faulty;
    return NULL;
}

/* ---- Life ---- */

rondel_status rondel__watchdog_open(rondel_engine *engine)
{
    static const rondel_detector_ops ops = {send_signal, look, has_made,
                                            report,      dump, condemn};
    rondel_watchdog *self = &engine->watchdog;
    rondel_detector *watch = &self->watch;
    rondel_status status;

    watch->ops = &ops;
    watch->context = engine;
    watch->placement = &engine->job.placement;
    watch->stall_ns = rondel__limit_ns(engine->settings.stall_seconds);
    status = rondel__detector_init(watch, engine->hosts);
    if (status != RONDEL_OK)
        return status;
    return rondel__telegraph_open(&self->telegraph, &engine->job,
                                  2 * watch->neighbour_count);
}

rondel_status rondel__watchdog_start(rondel_engine *engine)
{
    return rondel__timer_start(&engine->watchdog.timer,
                               rondel__os_select(engine->settings.portable),
                               "rondel-watch", run_thread, engine);
}

void rondel__watchdog_stop(rondel_watchdog *self)
{
    rondel__timer_stop(&self->timer);
    rondel__telegraph_close(&self->telegraph);
}

void rondel__watchdog_close(rondel_watchdog *self)
{
    rondel__watchdog_stop(self);
    rondel__detector_destroy(&self->watch);
}
