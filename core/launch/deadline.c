#include "core/launch/deadline.h"

#include "core/host/host.h"
#include "core/launch/launcher.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PERIOD_NS (100 * RONDEL_MS)

/* Returns this thread's message, which it sets. */
static const char *describe_wait(rondel_deadline *self, bool gave_up)
{
    bool starting = self->phase == RONDEL_STARTING;
    const char *suspect = self->suspect;
    char name[256] = "", cause[sizeof self->cause];
    rondel_host host;

    gethostname(name, sizeof name - 1);
    host = rondel__host_describe(name, self->settings.interface);
    pthread_mutex_lock(&self->lock);
    memcpy(cause, self->cause, sizeof cause);
    pthread_mutex_unlock(&self->lock);
    if (!*cause)
        snprintf(cause, sizeof cause, "%s %s", suspect ? suspect : "a rank",
                 starting ? "has not called rondel_init(), is frozen, or "
                            "cannot be reached; see RONDEL_INTERFACE"
                          : "has not exited, is frozen, or cannot be reached");
    rondel__set_error(
        "%s has waited %" PRIu64 " s on %s (%s): %s", self->stage,
        rondel__timer_now(&self->timer) / RONDEL_SECOND, host.name,
        *host.interfaces ? host.interfaces : "loopback only", cause);
    if (gave_up)
        rondel__set_error("gave up (RONDEL_%s_SECONDS): %s",
                          starting ? "START" : "TIMEOUT", rondel_last_error());
    return rondel_last_error();
}

rondel_status rondel__deadline_check(rondel_deadline *self)
{
    if (rondel__timer_now(&self->timer) < self->limit_ns)
        return RONDEL_OK;
    return rondel__fail(RONDEL_ERR_TIMEOUT, "%s", describe_wait(self, true));
}

/* How many other ranks of this host get to report first. It may change. */
static int turn(const rondel_deadline *self)
{
    return self->suspect ? 0 : self->local_rank + self->defers;
}

/* Returns RONDEL_NEVER if this rank's turn would come after the deadline. */
static uint64_t time_to_warn(const rondel_deadline *self)
{
    uint64_t turns = (uint64_t)turn(self) + 1;

    return self->warn_ns < self->limit_ns / turns ? turns * self->warn_ns
                                                  : RONDEL_NEVER;
}

/* The first rank to exit ends the job, so each leaves the other hosts time to
 * report. A rank that defers waits twice as long, because the rank with the
 * suspect counts from its own arrival, which may be late. */
static uint64_t time_to_fail(const rondel_deadline *self)
{
    if (self->limit_ns == RONDEL_NEVER || !self->ends_process)
        return RONDEL_NEVER;
    return (self->defers ? 2 : 1) * self->limit_ns +
           (turn(self) ? 3 : 1) * RONDEL_SECOND;
}

static void *run_thread(void *arg)
{
    rondel_deadline *self = arg;
    uint64_t exit_ns = RONDEL_NEVER;
    bool warned = false;

    for (; !self->timer.stopping;
         rondel__timer_sleep(&self->timer, PERIOD_NS)) {
        uint64_t now_ns = rondel__timer_now(&self->timer);
        rondel_log log = {(rondel_log_level)self->settings.log_level,
                          self->log_rank};

        if (now_ns >= exit_ns)
            _exit(EXIT_FAILURE);
        if (!warned && now_ns >= time_to_warn(self)) {
            rondel__log(&log, RONDEL_LOG_WARNING, "%s",
                        describe_wait(self, false));
            warned = true;
        }
        if (exit_ns == RONDEL_NEVER && now_ns >= time_to_fail(self)) {
            rondel__log(&log, RONDEL_LOG_ERROR, "%s",
                        describe_wait(self, true));
            exit_ns = now_ns + RONDEL_SECOND / 2;
        }
    }
    return NULL;
}

/* Ranks may exit hours apart, so at exit the limit is that of any late call. */
static void set_limits(rondel_deadline *self)
{
    const rondel_settings *settings = &self->settings;

    self->warn_ns = rondel__limit_ns(settings->stall_seconds);
    if (self->phase == RONDEL_EXITING) {
        self->limit_ns =
            rondel__max(rondel__limit_ns(settings->timeout_seconds),
                        rondel__limit_ns(settings->shutdown_seconds));
        return;
    }
    self->limit_ns = rondel__limit_ns(settings->start_seconds);
    /* Starting takes a while, however short a stall may be later. */
    self->warn_ns = rondel__max(
        self->warn_ns, rondel__min(self->limit_ns / 2, 60 * RONDEL_SECOND));
}

void rondel__deadline_start(rondel_deadline *self, rondel_phase phase,
                            const rondel_settings *settings)
{
    rondel_launch launch = rondel__launch_find();

    memset(self, 0, sizeof *self);
    self->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    self->phase = phase;
    self->stage = phase == RONDEL_STARTING ? "start-up" : "MPI_Finalize";
    self->ends_process = phase == RONDEL_EXITING;
    self->settings = *settings;
    set_limits(self);
    self->local_rank = launch.local_rank;
    self->log_rank = launch.rank;
    rondel__timer_start(&self->timer,
                        rondel__os_select(self->settings.portable),
                        "rondel-deadline", run_thread, self);
}

void rondel__deadline_stop(rondel_deadline *self)
{
    rondel__timer_stop(&self->timer);
}

void rondel__deadline_blame(rondel_deadline *self, const char *suspect)
{
    self->suspect = suspect;
    self->defers = !suspect;
}

void rondel__deadline_explain(rondel_deadline *self, const char *format, ...)
{
    va_list args;

    pthread_mutex_lock(&self->lock);
    va_start(args, format);
    vsnprintf(self->cause, sizeof self->cause, format, args);
    va_end(args);
    pthread_mutex_unlock(&self->lock);
}
