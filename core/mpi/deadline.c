#include "core/mpi/deadline.h"

#include "core/host/host.h"
#include "core/mpi/launcher.h"
#include "core/util/text.h"
#include "core/util/util.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NAP_NS (100 * RONDEL_MS)

static void say_cause(rondel_deadline *guard, rondel_text *out)
{
    const char *suspect = guard->suspect;

    pthread_mutex_lock(&guard->lock);
    if (*guard->cause)
        rondel__append(out, "%s", guard->cause);
    else
        rondel__append(
            out, "%s %s", suspect ? suspect : "a rank",
            guard->passage == RONDEL_STARTING
                ? "has not called rondel_init(), is frozen, or cannot "
                  "be reached; see RONDEL_INTERFACE"
                : "has not exited, is frozen, or cannot be reached");
    pthread_mutex_unlock(&guard->lock);
}

static void say_plight(rondel_deadline *guard, rondel_text *out)
{
    const rondel_settings *settings = &guard->settings;
    char name[256] = "";
    rondel_host host;

    gethostname(name, sizeof name - 1);
    host = rondel__host_describe(name, settings->interface);
    rondel__append(out,
                   "%s has waited %" PRIu64 " s on %s (%s): ", guard->stage,
                   rondel__timer_now(&guard->timer) / RONDEL_SECOND, host.name,
                   *host.interfaces ? host.interfaces : "loopback only");
    say_cause(guard, out);
}

static void say_failure(rondel_deadline *guard, rondel_text *out)
{
    rondel__append(out, "gave up (%s): ",
                   guard->passage == RONDEL_STARTING
                       ? "RONDEL_START_SECONDS"
                       : "RONDEL_TIMEOUT_SECONDS");
    say_plight(guard, out);
}

rondel_status rondel__deadline_check(rondel_deadline *guard)
{
    rondel_text text;

    if (rondel__timer_now(&guard->timer) < guard->limit_ns)
        return RONDEL_OK;
    text = (rondel_text){0};
    say_failure(guard, &text);
    return rondel__fail(RONDEL_ERR_TIMEOUT, "%s", text.bytes);
}

static int turn(const rondel_deadline *guard)
{
    return guard->suspect ? 0 : guard->local_rank + guard->defers;
}

/* RONDEL_NEVER if its turn would come too late. */
static uint64_t time_to_warn(const rondel_deadline *guard)
{
    uint64_t turns = (uint64_t)turn(guard) + 1;

    return guard->warn_ns < guard->limit_ns / turns ? turns * guard->warn_ns
                                                    : RONDEL_NEVER;
}

/* The first to exit ends the job, so each leaves the other hosts time to speak.
 * The rank with a suspect counts from its own arrival, which may be late. */
static uint64_t time_to_fail(const rondel_deadline *guard)
{
    if (guard->limit_ns == RONDEL_NEVER)
        return RONDEL_NEVER;
    return (guard->defers ? 2 : 1) * guard->limit_ns +
           (turn(guard) ? 3 : 1) * RONDEL_SECOND;
}

static void warn(rondel_deadline *guard)
{
    rondel_text text = {0};

    say_plight(guard, &text);
    rondel__log(&guard->log, RONDEL_LOG_WARNING, "%s", text.bytes);
}

static void fail(rondel_deadline *guard)
{
    rondel_text text = {0};

    say_failure(guard, &text);
    rondel__log(&guard->log, RONDEL_LOG_ERROR, "%s", text.bytes);
}

/* Its turn may change at any time. */
static void *stand_guard(void *arg)
{
    rondel_deadline *guard = arg;
    uint64_t exit_ns = RONDEL_NEVER;
    bool warned = false;

    for (; !guard->timer.stopping; rondel__timer_sleep(&guard->timer, NAP_NS)) {
        uint64_t now_ns = rondel__timer_now(&guard->timer);

        if (now_ns >= exit_ns)
            _exit(EXIT_FAILURE);
        if (!warned && now_ns >= time_to_warn(guard)) {
            warn(guard);
            warned = true;
        }
        if (exit_ns == RONDEL_NEVER && now_ns >= time_to_fail(guard)) {
            fail(guard);
            exit_ns = now_ns + RONDEL_SECOND / 2;
        }
    }
    return NULL;
}

/* Ranks may exit hours apart, like any that are late. */
static void set_limits(rondel_deadline *guard)
{
    const rondel_settings *settings = &guard->settings;

    guard->warn_ns = rondel__limit_ns(settings->stall_seconds);
    if (guard->passage == RONDEL_EXITING) {
        guard->limit_ns =
            rondel__max(rondel__limit_ns(settings->timeout_seconds),
                        rondel__limit_ns(settings->shutdown_seconds));
        return;
    }
    guard->limit_ns = rondel__limit_ns(settings->start_seconds);
    /* Starting takes a while, however short a stall may be later. */
    guard->warn_ns = rondel__max(
        guard->warn_ns, rondel__min(guard->limit_ns / 2, 60 * RONDEL_SECOND));
}

/* A bad setting is reported later, and has its default until then. */
void rondel__deadline_start(rondel_deadline *guard, rondel_passage passage)
{
    memset(guard, 0, sizeof *guard);
    guard->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    guard->passage = passage;
    guard->stage = passage == RONDEL_STARTING ? "MPI_Init" : "MPI_Finalize";
    rondel__settings_read(&guard->settings);
    set_limits(guard);
    guard->local_rank = rondel__launcher_local_rank();
    guard->log = (rondel_log){(rondel_log_level)guard->settings.log_level,
                              rondel__launcher_rank()};
    rondel__timer_start(&guard->timer,
                        rondel__os_select(guard->settings.portable),
                        "rondel-guard", stand_guard, guard);
}

void rondel__deadline_stop(rondel_deadline *guard)
{
    rondel__timer_stop(&guard->timer);
}

void rondel__deadline_blame(rondel_deadline *guard, const char *suspect)
{
    guard->suspect = suspect;
    guard->defers = !suspect;
}

void rondel__deadline_explain(rondel_deadline *guard, const char *format, ...)
{
    va_list args;

    pthread_mutex_lock(&guard->lock);
    va_start(args, format);
    vsnprintf(guard->cause, sizeof guard->cause, format, args);
    va_end(args);
    pthread_mutex_unlock(&guard->lock);
}
