/* What is behind a timeline's handle. */
#ifndef RONDEL_TIMELINE_STATE_H
#define RONDEL_TIMELINE_STATE_H

#include "timeline/control.h"
#include "timeline/paths.h"
#include "timeline/record.h"
#include "timeline/timeline.h"
#include "timeline/writer.h"

/* Recording calls touch the recorder alone. Start and stop own the rest. */
struct rondel_timeline {
    rondel_recorder recorder;
    const rondel_job *job;
    const rondel_log *log;

    uint32_t recordings; /* so far */

    /* From start to stop, even if a failed write ends the recording early. */
    rondel_trace_writer *writer;
    rondel_file file; /* the writer's, until it has stopped */
    rondel_paths paths;
    rondel_control control;
};

#endif
