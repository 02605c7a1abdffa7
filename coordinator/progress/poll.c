#include "coordinator/progress/poll.h"

#include "core/mpi/yields.h"
#include "core/util/clock.h"

#include <sched.h>

/* How many polls come before the clock is first read. Most waits are
 * shorter. */
enum { UNTIMED_SPINS = 64 };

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

/* The launcher may know of ranks that share the cores but not the node. */
static unsigned ranks_per_core(const rondel_context *context,
                               rondel_progress state)
{
    bool is_shared = state == RONDEL_POLLING && rondel__mpi_yields();

    return context->ranks_per_core == 1 && is_shared ? 2
                                                     : context->ranks_per_core;
}

static rondel_idle_wait describe_wait(rondel_poller *poller,
                                      rondel_progress state)
{
    const rondel_context *context = poller->progress->context;
    uint64_t now_ns = rondel_clock_ns();

    if (poller->idle_since_ns == 0)
        poller->idle_since_ns = now_ns;
    return (rondel_idle_wait){
        .since_ns = poller->idle_since_ns,
        .now_ns = now_ns,
        .by_caller = poller->spec,
        .moves_data = rondel__groups_move_data(poller->progress->groups),
        .notified = state == RONDEL_BLOCKED,
        .ranks_per_core = ranks_per_core(context, state),
        .throttled = context->quota.throttled};
}

static bool pause_by_policy(rondel_poller *poller, rondel_wait_policy *policy,
                            rondel_progress state)
{
    rondel_idle_wait wait = describe_wait(poller, state);
    rondel_pause pause = rondel__policy_pause(policy, &wait);

    if (pause == RONDEL_PAUSE_SPIN)
        rondel__relax();
    if (pause == RONDEL_PAUSE_YIELD) {
        sched_yield();
        rondel__policy_note_yield(policy, &wait, rondel_clock_ns());
    }
    return pause != RONDEL_PAUSE_SLEEP;
}

/* Pause briefly, or return false if it is time to sleep. */
static bool spin(rondel_poller *poller, rondel_progress state)
{
    rondel_progress_state *progress = poller->progress;
    rondel_wait_policy *policy =
        poller->spec ? &progress->caller_policy : &progress->thread_policy;

    if (state == RONDEL_DONE)
        return false;
    /* A poll of the transport costs far more than reading the clock. */
    if (state == RONDEL_POLLING || progress->context->ranks_per_core > 1 ||
        poller->spins == UNTIMED_SPINS)
        return pause_by_policy(poller, policy, state);
    poller->spins++;
    rondel__relax();
    return true;
}

static uint64_t sleep_time_ns(const rondel_poller *poller,
                              rondel_progress state)
{
    if (state != RONDEL_POLLING)
        return RONDEL_IDLE_NS;
    return rondel__policy_sleep_ns(rondel_clock_ns() - poller->idle_since_ns);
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
