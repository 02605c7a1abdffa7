#include "coordinator/progress/poll.h"

#include "core/util/clock.h"

#include <sched.h>

/* How many polls come before the clock is first read. Most waits are
 * shorter. */
enum { UNTIMED_SPINS = 64 };

/* How long to poll before sleeping. The progress thread shares a core with the
 * application, so it hardly spins for a peer that is late. */
#define SPIN_NS (200 * RONDEL_US)
#define THREAD_SPIN_NS (5 * RONDEL_US)
#define TRANSFER_SPIN_NS RONDEL_MS

/* What is being polled for may depend on another thread of this core. */
#define YIELD_AFTER_NS (20 * RONDEL_US)

#define LONGEST_POLL_NS RONDEL_MS

/* Handing a transfer to the progress thread and taking it back for the next
 * wait costs about this much. So a caller stays that long to finish it. */
#define FINISH_TRANSFER_NS (30 * RONDEL_US)

static bool stays_for_transfer(rondel_poller *poller)
{
    if (poller->deadline_ns != RONDEL_NEVER || poller->spec->or_fence ||
        !rondel__groups_move_data(poller->progress->groups))
        return false;
    if (poller->leave_ns == 0)
        poller->leave_ns = rondel__deadline_in(FINISH_TRANSFER_NS);
    return rondel_clock_ns() < poller->leave_ns;
}

static bool should_return(rondel_poller *poller)
{
    rondel_progress_state *progress = poller->progress;

    if (!poller->spec)
        return progress->context->wake.callers > 0 ||
               progress->context->wake.has_callbacks;
    if (rondel__wait_satisfied(poller->spec))
        return !stays_for_transfer(poller);
    return poller->deadline_ns != RONDEL_NEVER &&
           rondel_clock_ns() >= poller->deadline_ns;
}

static uint64_t idle_ns(rondel_poller *poller)
{
    uint64_t now_ns = rondel_clock_ns();

    if (poller->idle_since_ns == 0)
        poller->idle_since_ns = now_ns;
    return now_ns - poller->idle_since_ns;
}

static uint64_t spin_limit_ns(const rondel_poller *poller,
                              rondel_progress state)
{
    if (!rondel__groups_move_data(poller->progress->groups))
        return poller->spec ? SPIN_NS : THREAD_SPIN_NS;
    return state == RONDEL_POLLING ? TRANSFER_SPIN_NS : SPIN_NS;
}

/* Pause briefly, or return false if it is time to sleep. With more ranks than
 * cores, the awaited peer may need this very core, so it yields at once. */
static bool spin(rondel_poller *poller, rondel_progress state)
{
    bool oversubscribed = poller->progress->context->oversubscribed;
    uint64_t waited_ns = 0;

    if (state == RONDEL_DONE)
        return false;
    if (oversubscribed || poller->spins == UNTIMED_SPINS)
        waited_ns = idle_ns(poller);
    else
        poller->spins++;
    if (waited_ns > spin_limit_ns(poller, state))
        return false;
    if (oversubscribed ||
        (state == RONDEL_POLLING && waited_ns > YIELD_AFTER_NS))
        sched_yield();
    else
        rondel__relax();
    return true;
}

static uint64_t sleep_time_ns(rondel_poller *poller, rondel_progress state)
{
    if (state != RONDEL_POLLING)
        return RONDEL_IDLE_NS;
    return rondel__min(idle_ns(poller) / 8 + 1, LONGEST_POLL_NS);
}

static rondel_progress step(rondel_poller *poller, bool poll_peers)
{
    atomic_bool *idle_poll_due = &poller->progress->idle_poll_due;
    rondel_step_flags flags = {.flush = poller->spec, .poll_peers = poll_peers};
    rondel_progress state;

    if (atomic_load_explicit(idle_poll_due, memory_order_relaxed)) {
        *idle_poll_due = false;
        flags.poll_peers = true;
    }
    state = rondel__groups_step(poller->progress->groups, flags);
    atomic_store_explicit(&poller->progress->context->stepped_ns,
                          rondel__coarse_now(poller->progress->context),
                          memory_order_relaxed);
    if (state == RONDEL_MOVED || state == RONDEL_DONE) {
        poller->spins = 0;
        poller->idle_since_ns = 0;
    }
    return state;
}

uint64_t rondel__poll(rondel_poller *poller)
{
    rondel_segment *segment = poller->progress->context->segment;
    rondel_sleeper kind = rondel__poller_kind(poller);
    /* A caller with a time limit may never reach the check before sleeping, so
     * it polls the peers from the start. */
    bool poll_peers = !poller->spec || poller->deadline_ns != RONDEL_NEVER;

    for (;;) {
        rondel_progress state;

        rondel__segment_listen(segment, RONDEL_SLEEPER_NONE);
        do {
            state = step(poller, poll_peers);
            if (should_return(poller))
                return 0;
        } while (state == RONDEL_MOVED || spin(poller, state));

        poller->doorbell_count = rondel__segment_doorbell_count(segment, kind);
        if (state != RONDEL_DONE)
            rondel__segment_listen(segment, kind);
        if (step(poller, true) == state)
            return sleep_time_ns(poller, state);
    }
}
