/*
 * Assigns overlapping spans to tracks. Viewers draw the spans of one track only
 * if they nest, so each span goes to the first track that is free when it
 * begins.
 */
#ifndef RONDEL_TIMELINE_TRACKS_H
#define RONDEL_TIMELINE_TRACKS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A zeroed set has no tracks. */
typedef struct rondel_tracks {
    /* When each track is free again, from [capacity] on. Before that a binary
     * tree over them, with its root at [1], holds the earliest. */
    uint64_t *free_ns;
    size_t capacity;
} rondel_tracks;

void rondel__tracks_destroy(rondel_tracks *tracks);

/* Tracks come into use in order, from 0. Returns false if memory is short. */
bool rondel__tracks_take(rondel_tracks *tracks, uint64_t begin_ns,
                         uint64_t end_ns, size_t *track);

#endif
