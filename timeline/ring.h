/*
 * A ring buffer of records, from any number of threads to one reader.
 *
 * A record takes a run of fixed-size cells and is contiguous in memory.
 * Producers never wait, for the reader or for each other: when the ring is
 * full they are refused, and the refusal is counted.
 */
#ifndef RONDEL_TIMELINE_RING_H
#define RONDEL_TIMELINE_RING_H

#include "core/rondel.h"

#include <stdbool.h>

#define RONDEL_CELL_BYTES 32

typedef struct rondel_ring rondel_ring;

/* Room for one record. It belongs to its producer until it is published. */
typedef struct rondel_claim {
    void *data; /* aligned as by malloc() */
    uint32_t first, cells;
} rondel_claim;

/* Takes `cells` * 36 + `largest_bytes` of memory. */
rondel_status rondel__ring_create(uint32_t cells, size_t largest_bytes,
                                  rondel_ring **out);
void rondel__ring_destroy(rondel_ring *ring);

/* Records are read in the order of their claims, so publish without delay. */
bool rondel__ring_claim(rondel_ring *ring, size_t bytes, rondel_claim *claim);
void rondel__ring_publish(rondel_ring *ring, const rondel_claim *claim);

/* How many claims were refused since the last call. */
uint64_t rondel__ring_take_refused(rondel_ring *ring);

/*
 * Visit and remove the records that were claimed before this call. Returns
 * false if it had to stop at one that is not published yet.
 */
bool rondel__ring_drain(rondel_ring *ring,
                        void (*visit)(void *context, const void *record),
                        void *context);

/* Sleep until woken, or until a sixteenth of the ring has been filled. */
void rondel__ring_sleep(rondel_ring *ring, int timeout_ms);
void rondel__ring_wake(rondel_ring *ring);

#endif
