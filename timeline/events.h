/* One rank's records, as the trace events of docs/timeline.md. */
#ifndef RONDEL_TIMELINE_EVENTS_H
#define RONDEL_TIMELINE_EVENTS_H

#include "timeline/file.h"
#include "timeline/record.h"
#include "timeline/tracks.h"

/* Any threads beyond these share the last row. */
#define RONDEL_THREAD_ROWS 998

/* Rows of one kind. Each is announced in the trace at its first use. */
typedef struct rondel_rows {
    const char *label;
    size_t first_tid;
    size_t count;
} rondel_rows;

typedef struct rondel_events {
    rondel_file *file;
    int rank;
    uint64_t origin_ns; /* the trace's time 0, on this rank's clock */
    rondel_rows mark_rows, thread_rows, batch_rows, gpu_rows, negotiation_rows;
    rondel_lanes batch_lanes, gpu_lanes, negotiation_lanes;
    uint64_t threads[RONDEL_THREAD_ROWS]; /* whose each thread row is */
} rondel_events;

/* Writes the rank's first events. The file is borrowed, and never committed. */
void rondel__events_init(rondel_events *events, rondel_file *file, int rank,
                         uint64_t origin_ns);
void rondel__events_destroy(rondel_events *events);

/* False if the record had to be dropped, for lack of memory. */
bool rondel__events_add(rondel_events *events,
                        const rondel_trace_record *record);

/* A remark on the trace itself, with the count of events dropped so far. */
void rondel__events_remark(rondel_events *events, const char *name,
                           uint64_t dropped);

#endif
