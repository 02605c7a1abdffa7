/*
 * Rows for spans that overlap. Viewers draw the spans of one row only if they
 * nest, so each span goes to the first lane that is free when it begins.
 */
#ifndef RONDEL_TIMELINE_TRACKS_H
#define RONDEL_TIMELINE_TRACKS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Starts as all zeroes. */
typedef struct rondel_lanes {
    /* When each lane is free again, from [capacity] on. Before that a binary
     * tree over them, with its root at [1], holds the earliest. */
    uint64_t *free_ns;
    size_t capacity;
} rondel_lanes;

void rondel__lanes_destroy(rondel_lanes *lanes);

/* Lanes come into use in order, from 0. False when out of memory. */
bool rondel__lanes_take(rondel_lanes *lanes, uint64_t begin_ns, uint64_t end_ns,
                        size_t *lane);

#endif
