/* What is behind a timeline's handle. */
#ifndef RONDEL_TIMELINE_STATE_H
#define RONDEL_TIMELINE_STATE_H

#include "timeline/control.h"
#include "timeline/file.h"
#include "timeline/paths.h"
#include "timeline/record.h"
#include "timeline/ring.h"

typedef struct rondel_trace_writer rondel_trace_writer;

/* Recording calls use only the first two fields. Start and stop own the rest.
 */
struct rondel_timeline {
    /* The number of the recording in progress, or 0. Records carry it, so one
     * that raced with a stop does not turn up in the next recording. */
    _Atomic uint32_t recording;
    rondel_ring *ring; /* kept after the first recording, for the same race */

    const rondel_placement *placement;
    const rondel_log *log;
    uint32_t recordings;    /* so far */
    const char *start_path; /* borrowed during a start */

    /* From start to stop, even if a failed write ends the recording early. */
    rondel_trace_writer *writer;
    rondel_file file; /* the writer's, until it has stopped */
    rondel_paths paths;
    rondel_control control;
};

/* Start the writer of the next recording. `origin_ns` is the trace's time 0 on
 * this rank's clock. If a later write fails, it warns and ends the recording.
 */
rondel_status rondel__trace_writer_start(rondel_timeline *timeline,
                                         uint64_t origin_ns);

/* End the recording, commit all that it holds, and free the writer. */
void rondel__trace_writer_stop(rondel_timeline *timeline);

#endif
