/*
 * Memory that the ranks of one node share, and doorbells to wake each other.
 *
 * The segment has one equal part for each local rank, placed near that rank
 * and zero at first.
 */
#ifndef RONDEL_CORE_NODE_SEGMENT_H
#define RONDEL_CORE_NODE_SEGMENT_H

#include "core/net/job.h"
#include "core/node/topology.h"
#include "core/os/os.h"

typedef struct rondel_segment rondel_segment;

/* The same range of every local rank's part. */
typedef struct rondel_region {
    char *base;
    size_t stride;
} rondel_region;

static inline void *rondel__region_at(rondel_region region, int local_rank)
{
    return region.base + (size_t)local_rank * region.stride;
}

/* The threads of a rank that may sleep while they have work in hand. */
typedef enum rondel_sleeper {
    RONDEL_SLEEPER_NONE,
    RONDEL_SLEEPER_THREAD, /* the engine's own */
    RONDEL_SLEEPER_CALLER  /* the blocked caller that does its work */
} rondel_sleeper;

/* Collective on the node; all its ranks succeed, or all fail. `bytes` is the
 * sum of rondel__segment_footprint() over what will be reserved. */
rondel_status rondel__segment_open_shared(const rondel_bootstrap *local,
                                          const rondel_os *os,
                                          const rondel_topology *topology,
                                          size_t bytes, rondel_segment **out);

/* A segment for this rank alone, in private memory. */
rondel_status rondel__segment_open_private(const rondel_os *os, size_t bytes,
                                           rondel_segment **out);
void rondel__segment_close(rondel_segment *self);

/* A rank sleeps on one pair of doorbells for all its groups. Make this segment
 * use that rank's doorbells in `owner`, which must outlive it. `group` is that
 * rank's number for this segment's group. */
void rondel__segment_share_doorbells(rondel_segment *self, int local_rank,
                                     const rondel_segment *owner,
                                     int owner_local_rank, int group);

/* Keep the segment mapped for as long as the transport may write to it. */
void rondel__segment_pin(rondel_segment *self, const rondel_comm *comm);

size_t rondel__segment_footprint(size_t bytes);

/* Take the next page-aligned region. All ranks reserve in the same order. */
rondel_region rondel__segment_reserve(rondel_segment *self, size_t bytes);

/* Call after each store that a peer may be waiting for. Wakes the peers that
 * listen, and costs only a fence when none does. */
void rondel__segment_notify(rondel_segment *self);

/* As rondel__segment_notify(), but idle peers wake too. */
void rondel__segment_notify_all(rondel_segment *self);

/* A rank does not poll the segment of an idle group. A peer's next notification
 * ends that state, and adds the group to a set that the doorbells' owner keeps.
 * To miss nothing, set it idle and then look for work once more. */
void rondel__segment_set_idle(rondel_segment *self, bool idle);
bool rondel__segment_is_idle(const rondel_segment *self);

/* Take a group's number out of that set. Returns -1 if the set is empty. */
int rondel__segment_take_notified(rondel_segment *self);

/* To sleep without missing a wake-up: read the count, listen, look for work
 * once more, and then sleep on that count. */
uint32_t rondel__segment_doorbell_count(rondel_segment *self,
                                        rondel_sleeper sleeper);
void rondel__segment_listen(rondel_segment *self, rondel_sleeper sleeper);
void rondel__segment_sleep(rondel_segment *self, rondel_sleeper sleeper,
                           uint32_t count, uint64_t timeout_ns);

/* Wake one of this rank's own sleepers. */
void rondel__segment_wake(rondel_segment *self, rondel_sleeper sleeper);

/* Collective; all ranks succeed or all fail. The others get a copy of the
 * leader's descriptor in *fd, which is theirs to close even after a failure. */
rondel_status rondel__fd_broadcast(const rondel_os *os,
                                   const rondel_bootstrap *local, int *fd);

#endif
