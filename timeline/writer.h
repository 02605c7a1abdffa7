/* The thread that moves one recording from the ring to this rank's file. */
#ifndef RONDEL_TIMELINE_WRITER_H
#define RONDEL_TIMELINE_WRITER_H

#include "core/util/log.h"
#include "timeline/file.h"
#include "timeline/record.h"

typedef struct rondel_trace_writer rondel_trace_writer;

/* The pointers are borrowed until the writer has stopped. */
typedef struct rondel_trace_task {
    rondel_recorder *recorder;
    uint32_t recording; /* records of any other are discarded */
    rondel_file *file;
    const rondel_log *log;
    int rank;
    uint64_t origin_ns; /* the trace's time 0, on this rank's clock */
} rondel_trace_task;

/* If a later write fails, the writer warns and turns the recorder off. */
rondel_status rondel__trace_writer_start(const rondel_trace_task *task,
                                         rondel_trace_writer **out);

/* Turn the recorder off, commit all that it took, and free the writer. */
void rondel__trace_writer_stop(rondel_trace_writer *writer);

#endif
