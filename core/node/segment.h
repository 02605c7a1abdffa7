/*
 * Memory that the ranks of one node share, and bells to wake each other by.
 *
 * The segment has one equal part for each local rank, placed near that rank
 * and zero at first.
 */
#ifndef RONDEL_CORE_NODE_SEGMENT_H
#define RONDEL_CORE_NODE_SEGMENT_H

#include "core/net/bootstrap.h"
#include "core/node/topology.h"
#include "core/os/os.h"

#include <stdbool.h>

typedef struct rondel_segment rondel_segment;

/* The same stretch of every local rank's part. */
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
 * sum of rondel__segment_footprint() over what will be carved. */
rondel_status rondel__segment_open_shared(const rondel_bootstrap *local,
                                          const rondel_os *os,
                                          const rondel_topology *topology,
                                          size_t bytes, rondel_segment **node);

/* A node of this rank alone, in private memory. */
rondel_status rondel__segment_open_private(const rondel_os *os, size_t bytes,
                                           rondel_segment **node);
void rondel__segment_close(rondel_segment *node);

/* A rank sleeps on one pair of bells for all its groups. Have this node ring,
 * for one of its ranks, those of a rank of `host`, which must outlive it. */
void rondel__segment_share_doorbells(rondel_segment *node, int local_rank,
                                     const rondel_segment *host,
                                     int host_local_rank);

/* MPI may yet write to the segment, so closing must leave it mapped. */
void rondel__segment_pin(rondel_segment *node);

size_t rondel__segment_footprint(size_t bytes);

/* Take the next page-aligned region. All ranks carve in the same order. */
rondel_region rondel__segment_reserve(rondel_segment *node, size_t bytes);

/* Call after each store that a peer may be waiting for. Wakes the peers that
 * listen, and costs only a fence when none does. */
void rondel__segment_notify(rondel_segment *node);

/* As rondel__segment_notify(), but idle peers wake too. */
void rondel__segment_notify_all(rondel_segment *node);

/*
 * To sleep without missing a wake-up: take a ticket, listen, look for work
 * once more, and then sleep on the ticket.
 */
uint32_t rondel__segment_doorbell_count(rondel_segment *node,
                                        rondel_sleeper sleeper);
void rondel__segment_listen(rondel_segment *node, rondel_sleeper sleeper);
void rondel__segment_sleep(rondel_segment *node, rondel_sleeper sleeper,
                           uint32_t ticket, uint64_t timeout_ns);

/* Wake one of this rank's own sleepers. */
void rondel__segment_wake(rondel_segment *node, rondel_sleeper sleeper);

#endif
