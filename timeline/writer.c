#include "timeline/writer.h"

#include "core/os/thread.h"
#include "core/util/clock.h"
#include "timeline/events.h"

#include <inttypes.h>
#include <stdlib.h>

/* Half of the 100 ms that the file may lag; the rest is for writing. */
enum { PERIOD_MS = 50 };

/* Early enough that only a huge event is written in more than one piece. */
#define COMMIT_BYTES (RONDEL_FILE_BUFFER_BYTES / 2)

struct rondel_trace_writer {
    rondel_trace_task task;
    pthread_t thread;
    atomic_bool stopping;

    /* The thread's own. */
    bool failed;
    uint64_t dropped;
    rondel_events events;
};

static void commit(rondel_trace_writer *writer)
{
    if (writer->failed || rondel__file_commit(writer->task.file) == RONDEL_OK)
        return;
    writer->failed = true;
    atomic_store(&writer->task.recorder->recording, 0);
    rondel__log(writer->task.log, RONDEL_LOG_WARNING,
                "%s; this rank's trace ends here", rondel_last_error());
}

static void write_record(void *context, const void *data)
{
    rondel_trace_writer *writer = context;
    const rondel_trace_record *record = data;

    if (writer->failed || record->recording != writer->task.recording)
        return;
    if (!rondel__events_add(&writer->events, record))
        writer->dropped++;
    if (rondel__file_uncommitted(writer->task.file) >= COMMIT_BYTES)
        commit(writer);
}

/* False if a producer was in the middle of a record. */
static bool catch_up(rondel_trace_writer *writer)
{
    rondel_ring *ring = writer->task.recorder->ring;
    uint64_t dropped_before = writer->dropped;
    bool drained = rondel__ring_drain(ring, write_record, writer);

    writer->dropped += rondel__ring_take_refused(ring);
    if (writer->dropped > dropped_before)
        rondel__events_remark(&writer->events, "dropped", writer->dropped);
    commit(writer);
    return drained;
}

static void finish(rondel_trace_writer *writer)
{
    /* Finished records may lie behind an unfinished one, which cannot stay so:
     * producers never block. */
    while (!catch_up(writer))
        rondel__sleep(100 * RONDEL_US);
    rondel__events_remark(&writer->events, "end", writer->dropped);
    commit(writer);
    if (writer->dropped > 0 && !writer->failed)
        rondel__log(writer->task.log, RONDEL_LOG_WARNING,
                    "the timeline dropped %" PRIu64
                    " events, which came faster than they could be written",
                    writer->dropped);
}

static void *run(void *context)
{
    rondel_trace_writer *writer = context;

    while (!atomic_load(&writer->stopping) && !writer->failed) {
        rondel__ring_sleep(writer->task.recorder->ring, PERIOD_MS);
        catch_up(writer);
    }
    finish(writer);
    return NULL;
}

static void free_writer(rondel_trace_writer *writer)
{
    rondel__events_destroy(&writer->events);
    free(writer);
}

rondel_status rondel__trace_writer_start(const rondel_trace_task *task,
                                         rondel_trace_writer **out)
{
    rondel_trace_writer *writer = calloc(1, sizeof *writer);
    rondel_status status;

    *out = NULL;
    if (!writer)
        return rondel__no_memory("the timeline's writer");
    writer->task = *task;
    rondel__ring_take_refused(
        task->recorder->ring); /* an earlier recording's */
    rondel__events_init(&writer->events, task->file, task->rank,
                        task->origin_ns);
    status = rondel__file_commit(task->file);
    if (status == RONDEL_OK)
        status = rondel__thread_start(&writer->thread, "rondel-timeline", run,
                                      writer);
    if (status != RONDEL_OK) {
        free_writer(writer);
        return status;
    }
    *out = writer;
    return RONDEL_OK;
}

void rondel__trace_writer_stop(rondel_trace_writer *writer)
{
    atomic_store(&writer->task.recorder->recording, 0);
    atomic_store(&writer->stopping, true);
    rondel__ring_wake(writer->task.recorder->ring);
    pthread_join(writer->thread, NULL);
    free_writer(writer);
}
