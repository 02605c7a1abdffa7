#include "coordinator/watchdog/watchdog.h"

#include "coordinator/request/flight_recorder.h"
#include "coordinator/watchdog/stalls.h"

/* Between ticks, while a roll call is about. */
#define BRISK_NS (10 * RONDEL_MS)

/* Before this, it is not worth asking whether a rank is blocked. */
#define STUCK_NS (RONDEL_SECOND / 2)

/* For the neighbours' goodbyes, which they send when the world ends. */
#define FAREWELL_NS (5 * RONDEL_SECOND)

/* ---- What the watch asks for ---- */

/* Nothing tells whether a signal after the goodbye was received. */
static void send_signal(void *arg, int rank,
                        const rondel_watchdog_message *signal)
{
    rondel_watchdog *self = arg;

    if (self->watch.disconnected)
        self->context->job.control.dirty = true;
    rondel__overlay_send(&self->overlay, rank, signal);
}

static void look(void *arg, rondel_longest_wait *subject,
                 rondel_activity *activity, rondel_rank_status *ranks)
{
    rondel_watchdog *self = arg;
    rondel_waiter waiter;
    bool stuck;

    rondel__lock(self->context);
    rondel__stalls_inspect(self->context, subject, activity, ranks);
    stuck =
        activity->stuck_ns >= STUCK_NS && self->watch.stall_ns != RONDEL_NEVER;
    waiter = stuck ? rondel__stalls_waiter(self->context) : RONDEL_NOBODY_WAITS;
    rondel__unlock(self->context);
    if (stuck)
        activity->blocked_ns = rondel__blocking_update(
            &self->blocking, waiter, self->watch.now_ns, self->watch.stall_ns);
    else
        self->blocking = (rondel_blocking){0};
}

static unsigned has_made(void *arg, const rondel_call_keys *question)
{
    rondel_watchdog *self = arg;
    unsigned made;

    rondel__lock(self->context);
    made = rondel__stalls_submitted(self->context, question);
    rondel__unlock(self->context);
    return made;
}

static void report(void *arg, rondel_query_purpose purpose, const char *text)
{
    rondel_watchdog *self = arg;

    rondel__log(&self->context->log,
                purpose == RONDEL_QUERY_ABORT ? RONDEL_LOG_ERROR
                                              : RONDEL_LOG_WARNING,
                "%s", text);
    if (purpose == RONDEL_QUERY_DUMP)
        rondel__dump_announce(self->context);
}

static void dump(void *arg)
{
    rondel_watchdog *self = arg;

    rondel__dump_on_request(self->context);
}

static void condemn(void *arg, int caller, const rondel_abort_order *verdict)
{
    rondel_watchdog *self = arg;

    rondel__lock(self->context);
    rondel__groups_abort(self->groups, verdict->group, caller, verdict->text,
                         verdict->peer_lost);
    rondel__unlock(self->context);
}

/* ---- The thread ---- */

/* Gives false if the world is over without having closed: start-up has failed,
 * or it was deserted. Then no goodbye can be counted on. */
static bool follow_world(rondel_watchdog *self)
{
    rondel_detector *watch = &self->watch;
    bool over;
    bool closed;

    rondel__lock(self->context);
    over = self->groups->world.over;
    closed = self->groups->world.negotiator.closed;
    rondel__unlock(self->context);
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
           rondel__overlay_receive(&self->overlay, &from, &signal))
        rondel__detector_receive(&self->watch, from, &signal);
    return rondel__overlay_is_idle(&self->overlay);
}

static void keep_watch(rondel_watchdog *self)
{
    rondel_detector *watch = &self->watch;

    while (!self->context->timer.stopping) {
        uint64_t now_ns = rondel__timer_now(&self->context->timer);

        watch->dump_wanted |= rondel__dump_is_requested(self->context, now_ns);
        rondel__detector_tick(watch, now_ns);
        listen_in(self);
        rondel__timer_sleep(&self->context->timer,
                            now_ns < watch->fast_poll_until_ns
                                ? BRISK_NS
                                : RONDEL_DETECTOR_TICK_NS);
        if (!follow_world(self))
            watch->monitored = -1; /* it may leave without a goodbye */
    }
}

/* Gives false if signals may be left on their way. */
static bool see_off(rondel_watchdog *self)
{
    uint64_t begin_ns = rondel__timer_now(&self->context->timer);
    uint64_t waited_ns = 0;

    while (self->watch.disconnected && waited_ns < FAREWELL_NS) {
        if (listen_in(self) && rondel__detector_is_done(&self->watch))
            return true;
        rondel__timer_sleep(&self->context->timer,
                            rondel__min(waited_ns / 4, RONDEL_MS) + 1);
        waited_ns = rondel__timer_now(&self->context->timer) - begin_ns;
    }
    return false;
}

static void *run_thread(void *arg)
{
    rondel_watchdog *self = arg;

    if (!follow_world(self))
        return NULL;
    keep_watch(self);
    follow_world(self);
    if (!see_off(self))
        self->context->job.control.dirty = true;
    return NULL;
}

/* ---- Life ---- */

rondel_status rondel__watchdog_open(rondel_watchdog *self)
{
    static const rondel_detector_ops ops = {send_signal, look, has_made,
                                            report,      dump, condemn};
    rondel_detector *watch = &self->watch;
    rondel_status status;

    watch->ops = &ops;
    watch->context = self;
    watch->placement = &self->context->job.placement;
    watch->stall_ns = rondel__limit_ns(self->context->settings.stall_seconds);
    status = rondel__detector_init(watch, self->context->hosts);
    if (status != RONDEL_OK)
        return status;
    return rondel__overlay_open(&self->overlay, &self->context->job.control,
                                2 * watch->neighbour_count);
}

rondel_status rondel__watchdog_start(rondel_watchdog *self)
{
    return rondel__timer_start(
        &self->context->timer,
        rondel__os_select(self->context->settings.portable), "rondel-watch",
        run_thread, self);
}

void rondel__watchdog_stop(rondel_watchdog *self)
{
    rondel__timer_stop(&self->context->timer);
    rondel__overlay_close(&self->overlay);
}

void rondel__watchdog_close(rondel_watchdog *self)
{
    rondel__watchdog_stop(self);
    rondel__detector_destroy(&self->watch);
}
