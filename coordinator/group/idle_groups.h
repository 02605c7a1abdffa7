/*
 * A group with nothing to do is *parked*: it leaves the list of active groups,
 * which are the only ones that get steps, and keeps no receive posted. The
 * world is never parked.
 *
 * A call or an end on this rank activates the group again. So does anything
 * from a peer. On this node, the peer's notification names the group. Over the
 * transport, one probe looks for the messages of all groups.
 */
#ifndef RONDEL_COORDINATOR_GROUP_IDLE_GROUPS_H
#define RONDEL_COORDINATOR_GROUP_IDLE_GROUPS_H

#include "coordinator/group/group.h"

typedef struct rondel_idle_groups {
    /* Written under the lock. */
    _Atomic(rondel_group *) by_number[RONDEL_MOST_GROUPS]; /* parked or not */
    atomic_bool use_transport; /* some group's frames go that way */

    /* The progress owner's. */
    uint64_t probe_at_ns;
    /* When a probe last missed nothing, on each of the two communicators. */
    uint64_t control_seen_ns, data_seen_ns;
} rondel_idle_groups;

/* Groups are parked in the steps that poll the peers. A program that goes from
 * group to group must not leave a long list until the next such step. */
static inline bool rondel__idle_parking_is_due(const rondel_context *context)
{
    enum { MOST_ACTIVATIONS = 8 };

    return atomic_load_explicit(&context->activations, memory_order_relaxed) >
           MOST_ACTIVATIONS;
}

/* ---- Under the lock ---- */

/* A group begins parked, unless it has work already. */
void rondel__idle_add(rondel_idle_groups *idle, rondel_group *group);

/* For the progress owner: forget an active group. */
void rondel__idle_remove(rondel_idle_groups *idle, rondel_group *group);

/* ---- For the progress owner, without the lock ---- */

/* Activate the parked groups for which a peer has something. */
void rondel__idle_poll(rondel_idle_groups *idle, rondel_context *context);

/* Call this after a step that returned DONE. It returns what a step would. */
rondel_progress rondel__idle_try_to_park(rondel_group *group);

#endif
