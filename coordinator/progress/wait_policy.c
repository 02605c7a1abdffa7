#include "coordinator/progress/wait_policy.h"

#include "core/util/util.h"

/* How long to poll before sleeping. The progress thread shares a core with the
 * application, so it hardly spins for a peer that is late. */
#define SPIN_NS (200 * RONDEL_US)
#define TRANSFER_SPIN_NS RONDEL_MS

/* This is about what a sleep and its wake-up cost. */
#define BRIEF_SPIN_NS (5 * RONDEL_US)

/* On Linux, a sleep that no doorbell ends lasts at least this long. */
#define TIMER_SLACK_NS (50 * RONDEL_US)

/* What is being polled for may depend on another thread of this core. */
#define YIELD_AFTER_NS (20 * RONDEL_US)

/* Linux's shortest time slice is 0.7 ms, so this yield has given one away. */
#define SLOW_YIELD_NS (700 * RONDEL_US)

/* Each return to yielding may cost a time slice, so the periods between them
 * grow for as long as the core stays contended. */
#define FIRST_PERIOD_NS (16 * RONDEL_MS)
#define LONGEST_PERIOD_NS RONDEL_SECOND
enum { PERIOD_GROWTH = 4 };

/* One or two slow yields may be chance, or a peer that was still computing. */
#define MOST_LOST_IN_ONE_NS (2 * RONDEL_MS)
#define MOST_LOST_NS (2 * MOST_LOST_IN_ONE_NS)

static uint64_t spin_limit_ns(const rondel_idle_wait *wait)
{
    if (!wait->moves_data)
        return wait->by_caller ? SPIN_NS : BRIEF_SPIN_NS;
    return wait->notified ? SPIN_NS : TRANSFER_SPIN_NS;
}

/* In a quota the core itself is free, unless a peer shares it. */
static uint64_t throttled_spin_ns(const rondel_idle_wait *wait)
{
    return wait->notified || wait->ranks_per_core > 1 ? BRIEF_SPIN_NS
                                                      : TIMER_SLACK_NS;
}

static rondel_pause spin_for(uint64_t limit_ns, uint64_t waited_ns)
{
    return waited_ns < limit_ns ? RONDEL_PAUSE_SPIN : RONDEL_PAUSE_SLEEP;
}

rondel_pause rondel__policy_pause(const rondel_wait_policy *policy,
                                  const rondel_idle_wait *wait)
{
    uint64_t waited_ns = wait->now_ns - wait->since_ns;

    if (waited_ns > spin_limit_ns(wait))
        return RONDEL_PAUSE_SLEEP;
    if (wait->now_ns < policy->contended_until_ns)
        return spin_for(BRIEF_SPIN_NS, waited_ns);
    if (wait->throttled)
        return spin_for(throttled_spin_ns(wait), waited_ns);
    return wait->ranks_per_core > 1 || waited_ns > YIELD_AFTER_NS
               ? RONDEL_PAUSE_YIELD
               : RONDEL_PAUSE_SPIN;
}

static void begin_contention(rondel_wait_policy *policy, uint64_t now_ns)
{
    bool goes_on = now_ns - policy->contended_until_ns < LONGEST_PERIOD_NS;

    policy->period_ns = goes_on ? PERIOD_GROWTH * policy->period_ns : 0;
    policy->period_ns = rondel__min(
        rondel__max(policy->period_ns, FIRST_PERIOD_NS), LONGEST_PERIOD_NS);
    policy->contended_until_ns = now_ns + policy->period_ns;
    policy->lost_ns = 0;
}

/* Each peer on this core should get as much time as this thread has had. Twice
 * that is allowed for, and a little for the rest of the system. */
static uint64_t others_share_ns(const rondel_idle_wait *wait, uint64_t own_ns)
{
    return own_ns * 2 * (wait->ranks_per_core - 1) + own_ns / 4;
}

void rondel__policy_note_yield(rondel_wait_policy *policy,
                               const rondel_idle_wait *wait, uint64_t end_ns)
{
    uint64_t away_ns = end_ns - wait->now_ns;
    uint64_t own_ns = wait->now_ns - policy->slow_yield_ended_ns;

    if (away_ns < SLOW_YIELD_NS)
        return;
    policy->lost_ns -=
        rondel__min(policy->lost_ns, others_share_ns(wait, own_ns));
    policy->lost_ns += rondel__min(away_ns, MOST_LOST_IN_ONE_NS);
    policy->slow_yield_ended_ns = end_ns;
    if (policy->lost_ns > MOST_LOST_NS)
        begin_contention(policy, end_ns);
}

/* A sleep adds at most an eighth to a wait, and under 1% to a long one. */
uint64_t rondel__policy_sleep_ns(uint64_t waited_ns)
{
    return waited_ns < 250 * RONDEL_MS
               ? rondel__min(waited_ns / 8 + 1, RONDEL_MS)
               : 2 * RONDEL_MS;
}
