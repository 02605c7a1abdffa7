#include "coordinator/progress/poll.h"

#include "core/util/clock.h"

#include <sched.h>

/* Polls before the clock is first read; most waits are shorter than that. */
enum { BLIND_SPINS = 64 };

/* How long to poll before sleeping. The engine's thread shares a core with the
 * application, so it does not wait on the spot for a peer that is late. */
#define SPIN_NS (200 * RONDEL_US)
#define THREAD_SPIN_NS (5 * RONDEL_US)
#define TRANSFER_SPIN_NS RONDEL_MS

/* What must be polled may depend on another thread of this core. */
#define POLITE_AFTER_NS (20 * RONDEL_US)

#define LONGEST_POLL_NS RONDEL_MS

/* Handing a transfer over to the thread, and taking it back for the next wait,
 * costs about this much. So a caller stays that long to see it end. */
#define OVERSTAY_NS (30 * RONDEL_US)

static bool overstays(rondel_driver *driver)
{
    if (driver->deadline_ns != RONDEL_NEVER || driver->wish->or_fence ||
        !rondel__groups_moves_data(driver->progress->groups))
        return false;
    if (driver->leave_ns == 0)
        driver->leave_ns = rondel__deadline_in(OVERSTAY_NS);
    return rondel_clock_ns() < driver->leave_ns;
}

static bool is_wanted_elsewhere(rondel_driver *driver)
{
    rondel_progress_state *progress = driver->progress;

    if (!driver->wish)
        return progress->context->wake.callers > 0 ||
               progress->context->wake.has_callbacks;
    if (rondel__wish_granted(driver->wish))
        return !overstays(driver);
    return driver->deadline_ns != RONDEL_NEVER &&
           rondel_clock_ns() >= driver->deadline_ns;
}

static uint64_t idle_ns(rondel_driver *driver)
{
    uint64_t now_ns = rondel_clock_ns();

    if (driver->idle_since_ns == 0)
        driver->idle_since_ns = now_ns;
    return now_ns - driver->idle_since_ns;
}

static uint64_t spin_limit_ns(const rondel_driver *driver,
                              rondel_progress state)
{
    if (!rondel__groups_moves_data(driver->progress->groups))
        return driver->wish ? SPIN_NS : THREAD_SPIN_NS;
    return state == RONDEL_POLLING ? TRANSFER_SPIN_NS : SPIN_NS;
}

/* Pause a moment; false once it is time to sleep. With more ranks than cores,
 * the awaited peer may need this very core, so it is given up at once. */
static bool spin(rondel_driver *driver, rondel_progress state)
{
    bool crowded = driver->progress->context->crowded;
    uint64_t waited_ns = 0;

    if (state == RONDEL_DONE)
        return false;
    if (crowded || driver->spins == BLIND_SPINS)
        waited_ns = idle_ns(driver);
    else
        driver->spins++;
    if (waited_ns > spin_limit_ns(driver, state))
        return false;
    if (crowded || (state == RONDEL_POLLING && waited_ns > POLITE_AFTER_NS))
        sched_yield();
    else
        rondel__relax();
    return true;
}

static uint64_t nap_ns(rondel_driver *driver, rondel_progress state)
{
    if (state != RONDEL_POLLING)
        return RONDEL_IDLE_NS;
    return rondel__min(idle_ns(driver) / 8 + 1, LONGEST_POLL_NS);
}

static rondel_progress step(rondel_driver *driver, bool curious)
{
    atomic_bool *overdue = &driver->progress->overdue;
    rondel_manner manner = {.hurried = driver->wish, .curious = curious};
    rondel_progress state;

    if (atomic_load_explicit(overdue, memory_order_relaxed)) {
        *overdue = false;
        manner.curious = true;
    }
    state = rondel__groups_step(driver->progress->groups, manner);
    atomic_store_explicit(&driver->progress->context->driven_ns,
                          rondel__coarse_now(driver->progress->context),
                          memory_order_relaxed);
    if (state == RONDEL_MOVED || state == RONDEL_DONE) {
        driver->spins = 0;
        driver->idle_since_ns = 0;
    }
    return state;
}

uint64_t rondel__drive(rondel_driver *driver)
{
    rondel_segment *node = driver->progress->context->node;
    rondel_sleeper kind = rondel__driver_kind(driver);
    /* A caller with a time limit may never get as far as sleeping. */
    bool curious = !driver->wish || driver->deadline_ns != RONDEL_NEVER;

    for (;;) {
        rondel_progress state;

        rondel__segment_listen(node, RONDEL_SLEEPER_NONE);
        do {
            state = step(driver, curious);
            if (is_wanted_elsewhere(driver))
                return 0;
        } while (state == RONDEL_MOVED || spin(driver, state));

        driver->ticket = rondel__segment_doorbell_count(node, kind);
        if (state != RONDEL_DONE)
            rondel__segment_listen(node, kind);
        if (step(driver, true) == state)
            return nap_ns(driver, state);
    }
}
