/* A set of ranks, and this rank's calls on it from submission to completion. */
#ifndef RONDEL_COORDINATOR_GROUP_GROUP_H
#define RONDEL_COORDINATOR_GROUP_GROUP_H

#include "coordinator/p2p/p2p.h"
#include "coordinator/protocol/channel.h"
#include "coordinator/request/history.h"
#include "coordinator/run/runner.h"
#include "timeline/timeline.h"

struct rondel_group {
    /* Fixed once it is open. */
    rondel_engine *engine;
    const rondel_placement *placement;
    rondel_caller caller;
    rondel_tree tree;
    rondel_backend_context backend_ctx;
    uint16_t *tags;             /* the backend context's */
    rondel_placement selection; /* its placement, unless it is the world */
    char label[RONDEL_GROUP_LABEL_BYTES]; /* empty for the world */
    uint64_t key; /* the same on all members, and tells it from other groups */

    /* Under the engine's lock. */
    rondel_registry registry;
    TAILQ_HEAD(, rondel_request) undecided; /* in order of submission */
    rondel_request *unreported;             /* the first of them that is */
    uint64_t unreported_bytes;
    bool awaited;                   /* the last lingering was ended by a wait */
    struct rondel_requests unnamed; /* the undecided among them */
    struct rondel_requests transfers; /* not yet with the courier */
    uint64_t next_number;
    bool joined;       /* its join is reported, and later calls are held back */
    uint64_t join_ns;  /* when the last join was submitted */
    rondel_notice end; /* its status is RONDEL_OK while calls are taken */
    rondel_notice sentence; /* the watchdog's */
    bool deserted;          /* by that, its peers are not to be waited for */
    rondel_history history;

    /* Written under the lock, and watched by the driver without it. */
    _Atomic uint64_t report_at_ns; /* 0: now; RONDEL_NEVER: nothing to report */
    atomic_bool leaving;           /* `end` has yet to be announced */
    atomic_bool condemned;         /* `sentence` has yet to be carried out */
    atomic_bool freed;             /* by the application */
    _Atomic(rondel_group *) next;  /* of the engine's; the world is the first */

    /* The driver's. It takes the lock as well to use the negotiator. */
    rondel_negotiator negotiator;
    rondel_channel *channel;
    size_t reported; /* and undecided */
    uint64_t now_ns; /* while negotiating; 0 unless the timeline records */
    bool finished;   /* has told its peers that it has nothing left to run */
    /* The watchdog reads these two, and the time is on its clock. */
    atomic_bool over; /* nothing more will be sent or received */
    _Atomic uint64_t moved_ns;
    rondel_courier courier;
    rondel_runner runner;
};

/* How a driver goes about a step. */
typedef struct rondel_manner {
    bool hurried; /* does not let calls linger */
    bool curious; /* looks for news from peers even if it expects none */
} rondel_manner;

/* To open a zeroed group, set its engine, placement and tags, and then call the
 * next two. Call rondel__group_close() whatever they return. */

/* Fill in the backend context. Collective among the meeting's members on this
 * node. */
rondel_status rondel__group_house(rondel_group *group,
                                  const rondel_bootstrap *meeting);
rondel_status rondel__group_open(rondel_group *group);

/* The part of closing that needs MPI. May be repeated. */
void rondel__group_disconnect(rondel_group *group);
void rondel__group_close(rondel_group *group);

/* ---- Under the lock ---- */

/* Queue a call. On success the request owns the payload. */
rondel_status rondel__group_submit(rondel_group *group, rondel_call *call,
                                   bool blocking, rondel_request **request);

/* Queue the call if it is the one that was predicted; otherwise give NULL. */
rondel_request *rondel__group_repeat(rondel_group *group,
                                     const rondel_arguments *arguments,
                                     bool blocking);

/* End the lingering of the calls submitted so far. */
void rondel__group_hurry(rondel_group *group);

/* The calls that linger have a callback, so nobody may come to wait. */
void rondel__group_expect_no_wait(rondel_group *group);

/* What the group hears from its negotiator. */
rondel_listener rondel__group_listener(rondel_group *group);

/* Take no more calls, and tell the peers why. Only the first reason counts. */
void rondel__group_leave(rondel_group *group, rondel_status status,
                         const char *format, ...) RONDEL_PRINTF(3, 4);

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
void rondel__group_sprint(rondel_group *group, int polls);

/* For the driver: how long until it has something to report. */
uint64_t rondel__group_report_in(const rondel_group *group, bool hurried);

/* ---- For the driver, without the lock ---- */

/* Do a bounded piece of work. Gives MOVED, BLOCKED, POLLING, or DONE if there
 * is nothing to wait for. */
rondel_progress rondel__group_step(rondel_group *group, rondel_manner manner);

#endif
