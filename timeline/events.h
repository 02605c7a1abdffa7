/* Formats one rank's records as the trace events of docs/timeline.md. */
#ifndef RONDEL_TIMELINE_EVENTS_H
#define RONDEL_TIMELINE_EVENTS_H

#include "timeline/file.h"
#include "timeline/record.h"
#include "timeline/tracks.h"

/* Any threads beyond these share the last track. */
#define RONDEL_THREAD_TRACKS 998

/* The tracks of one kind. Each is named in the trace at its first use. */
typedef struct rondel_track_group {
    const char *label;
    size_t first_tid, count;
    rondel_tracks free_tracks; /* for the kinds whose spans overlap */
} rondel_track_group;

typedef struct rondel_events {
    rondel_file *file;
    int rank;
    uint64_t origin_ns; /* the trace's time 0, on this rank's clock */
    rondel_track_group marks, threads, batches, gpu, negotiations;
    uint64_t thread_ids[RONDEL_THREAD_TRACKS]; /* by track */
} rondel_events;

/* Writes the rank's first events. The file is borrowed, and never committed. */
void rondel__events_init(rondel_events *events, rondel_file *file, int rank,
                         uint64_t origin_ns);
void rondel__events_destroy(rondel_events *events);

/* Returns false if the record had to be dropped, for lack of memory. */
bool rondel__events_add(rondel_events *events,
                        const rondel_trace_record *record);

/* Add a mark about the trace itself, with the count of events dropped so far.
 */
void rondel__events_add_mark(rondel_events *events, const char *name,
                             uint64_t dropped);

#endif
