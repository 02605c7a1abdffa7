/* A set of ranks, and this rank's calls on it from submission to completion. */
#ifndef RONDEL_COORDINATOR_GROUP_GROUP_H
#define RONDEL_COORDINATOR_GROUP_GROUP_H

#include "coordinator/p2p/p2p.h"
#include "coordinator/protocol/channel.h"

#include "coordinator/run/runner.h"

struct rondel_group {
    rondel_queue queue; /* it comes first, for rondel__group_of() */

    /* Fixed once it is open. */
    const rondel_group *world;
    rondel_tree tree;
    rondel_backend_context backend_ctx;
    uint16_t *tags;             /* by rank: the first that it receives under */
    rondel_placement selection; /* its placement, unless it is the world */

    /* Written under the lock. The progress owner reads the flags without it. */
    atomic_bool freed;    /* by the application */
    atomic_bool aborting; /* the watchdog's abort has yet to be carried out */
    bool peer_lost;       /* the abort says not to wait for the peers */
    rondel_notice abort_notice; /* why the watchdog aborts it */

    /* The driver's. It takes the lock as well to use the negotiator. */
    rondel_negotiator negotiator;
    rondel_channel *channel;
    size_t reported; /* and undecided */
    uint64_t now_ns; /* while negotiating; 0 unless the timeline records */
    bool finished;   /* has told its peers that it has nothing left to run */
    /* The watchdog reads these two, and the time is on its clock. */
    atomic_bool over; /* nothing more will be sent or received */
    _Atomic uint64_t moved_ns;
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

/* How a driver goes about a step. */
typedef struct rondel_step_flags {
    bool flush;      /* does not let calls linger */
    bool poll_peers; /* looks for news from peers even if it expects none */
} rondel_step_flags;

/* To open a zeroed group, set its engine, placement and tags, and then call the
 * next two. Call rondel__group_close() whatever they return. */

/* Fill in the backend context. Collective among the meeting's members on this
 * node. */
rondel_status rondel__group_open_segment(rondel_group *group,
                                         const rondel_bootstrap *meeting);
rondel_status rondel__group_open(rondel_group *group);

/* The part of closing that needs MPI. May be repeated. */
void rondel__group_disconnect(rondel_group *group);
void rondel__group_close(rondel_group *group);

/* ---- Under the lock ---- */

/* What the group hears from its negotiator. */
rondel_listener rondel__group_listener(rondel_group *group);

/* Whether its members are to tell each other that they are done with it. */
static inline bool rondel__group_is_closing(const rondel_group *group)
{
    return !group->over && rondel__negotiator_is_ending(&group->negotiator);
}

/* Whether it needs a driver. Ask only while it has none. */
bool rondel__group_has_work(const rondel_group *group);

/* For the driver: if its one call in flight can ride with the negotiation, send
 * it and poll so many times for the answer. Peers that are in step answer in
 * less time than it takes to let go of the lock and take it again twice. */
void rondel__group_try_eager(rondel_group *group, int polls);

/* For the driver: how long until it has something to report. */
uint64_t rondel__group_report_in(const rondel_group *group, bool flush);

/* ---- For the driver, without the lock ---- */

/* Do a bounded piece of work. Gives MOVED, BLOCKED, POLLING, or DONE if there
 * is nothing to wait for. */
rondel_progress rondel__group_step(rondel_group *group,
                                   rondel_step_flags flags);

#endif
