/*
 * A group is a set of ranks. It owns the parts that take this rank's calls from
 * submission to completion: a queue, a negotiator, a runner and p2p.
 */
#ifndef RONDEL_COORDINATOR_GROUP_GROUP_H
#define RONDEL_COORDINATOR_GROUP_GROUP_H

#include "coordinator/p2p/p2p.h"
#include "coordinator/protocol/channel.h"
#include "coordinator/run/runner.h"

/* The batch and the kernel of the last immediate call. See immediate.c. */
typedef struct rondel_immediate {
    const rondel_entry *entry; /* valid while `erasures` is the registry's */
    uint64_t erasures;
    bool is_small;
    rondel_batch batch;
    rondel_kernel kernel;
} rondel_immediate;

struct rondel_group {
    rondel_queue queue; /* it comes first, for rondel__group_of() */

    /* Fixed once it is open. */
    const rondel_group *world;
    rondel_tree tree;
    rondel_backend_context backend_ctx;
    uint16_t *tags;             /* by rank: the first that it receives under */
    rondel_placement selection; /* its placement, unless it is the world */

    /* Written under the lock. The progress owner reads the flags without it. */
    atomic_bool freed;          /* by the application */
    atomic_bool aborting;       /* an abort has yet to be carried out */
    bool peer_lost;             /* the abort says not to wait for the peers */
    rondel_notice abort_notice; /* why it is aborted */

    /* The progress owner's. It also takes the lock to use the negotiator. */
    rondel_negotiator negotiator;
    rondel_channel *channel;
    size_t reported; /* calls that are reported and undecided */
    uint64_t now_ns; /* while negotiating; 0 unless the timeline records */
    bool finished;   /* it has sent FINISHED */
    bool giving_up;  /* a peer is lost, so it ends without their confirmation */
    uint64_t exit_at_ns; /* see late_error.c */
    bool uses_gpu;       /* a device call has been agreed */
    /* The watchdog reads these two. The time is on the coarse clock. */
    atomic_bool over; /* nothing more will be sent or received */
    _Atomic uint64_t moved_ns;
    rondel_immediate immediate;
    rondel_p2p p2p;
    rondel_runner runner;
};

static inline rondel_group *rondel__group_of(rondel_queue *queue)
{
    return (rondel_group *)queue;
}

/* The engine's next group, or NULL. The world is the first. */
static inline rondel_group *rondel__group_next(const rondel_group *group)
{
    return rondel__group_of(group->queue.next);
}

/* The same, among the groups that are not parked. Only those have calls. */
static inline rondel_group *rondel__group_next_active(const rondel_group *group)
{
    return rondel__group_of(group->queue.next_active);
}

/* A member's number for the group, by which it has chosen its tags. */
static inline int rondel__group_number(const rondel_group *group, int rank)
{
    return group->tags[rank] / RONDEL_GROUP_TAGS;
}

/* Options for one step. */
typedef struct rondel_step_flags {
    bool flush;      /* report calls without letting them linger */
    bool poll_peers; /* poll the channel even if nothing is expected */
} rondel_step_flags;

/* To open a zeroed group, call these three in order. Call rondel__group_close()
 * whatever they return. */
rondel_status rondel__group_init(rondel_group *group, rondel_context *context,
                                 const rondel_placement *placement);
/* This one is collective among the members on this node. */
rondel_status rondel__group_open_segment(rondel_group *group,
                                         const rondel_bootstrap *bootstrap);
rondel_status rondel__group_open(rondel_group *group);

/* The part of closing that needs the transport. It may be repeated. */
void rondel__group_disconnect(rondel_group *group);
void rondel__group_close(rondel_group *group);

/* ---- Under the lock ---- */

/* The callbacks for the group's negotiator. */
rondel_listener rondel__group_listener(rondel_group *group);

/* End it on all members, with its agreed batches. The first reason counts. */
void rondel__group_abort(rondel_group *group, rondel_status status,
                         const char *format, ...) RONDEL_PRINTF(3, 4);

/* Whether it has ended, and its members are still to confirm that. */
static inline bool rondel__group_is_closing(const rondel_group *group)
{
    return !group->over && rondel__negotiator_is_ending(&group->negotiator);
}

/* Whether it needs a progress owner. Ask only while there is none. */
bool rondel__group_has_work(const rondel_group *group);

/* For the progress owner. If the only call in flight is small enough to go
 * eagerly, send it and poll up to `polls` times for the answer. Peers that keep
 * pace answer in less time than releasing and retaking the lock costs. */
void rondel__group_try_eager(rondel_group *group, int polls);

/* Try to complete a blocking call without a request. Returns false if nothing
 * was sent. Otherwise the call has succeeded, or *request is set to wait for.
 */
bool rondel__group_call_immediately(rondel_group *group,
                                    const rondel_known_call *known,
                                    rondel_request **request);

/* For the progress owner: how long until there is something to report. */
uint64_t rondel__group_report_in(const rondel_group *group, bool flush);

/* ---- For the progress owner, without the lock ---- */

/* Ask before cancelling the kernels of all pending calls, or of those that have
 * failed. If the answer stays false, the context's `exiting` gets set. */
bool rondel__group_may_cancel(rondel_group *group, bool all_fail);

/* Do a bounded piece of work. Returns MOVED, BLOCKED or POLLING, or DONE if
 * there is nothing to wait for. */
rondel_progress rondel__group_step(rondel_group *group,
                                   rondel_step_flags flags);

#endif
