/* The thread that moves one recording from the ring to this rank's file. */
#include "timeline/state.h"

#include "core/os/thread.h"
#include "core/util/clock.h"
#include "timeline/events.h"

#include <inttypes.h>
#include <stdlib.h>

/* The file may lag by 100 ms, and the other half of that is for writing. */
enum { PERIOD_MS = 50 };

/* Early enough that only a huge event is written in more than one piece. */
#define COMMIT_BYTES (RONDEL_FILE_BUFFER_BYTES / 2)

struct rondel_trace_writer {
    rondel_timeline *timeline;
    pthread_t thread;
    atomic_bool stopping;

    /* Only the thread uses these. */
    bool failed;
    uint64_t dropped;
    rondel_events events;
};

static void commit(rondel_trace_writer *writer)
{
    if (writer->failed ||
        rondel__file_commit(&writer->timeline->file) == RONDEL_OK)
        return;
    writer->failed = true;
    atomic_store(&writer->timeline->recording, 0);
    rondel__log(writer->timeline->log, RONDEL_LOG_WARNING,
                "%s; this rank's trace ends here", rondel_last_error());
}

static void write_record(void *context, const void *data)
{
    rondel_trace_writer *writer = context;
    const rondel_trace_record *record = data;

    if (writer->failed || record->recording != writer->timeline->recordings)
        return;
    if (!rondel__events_add(&writer->events, record))
        writer->dropped++;
    if (rondel__file_uncommitted(&writer->timeline->file) >= COMMIT_BYTES)
        commit(writer);
}

/* Returns false if a producer was in the middle of a record. */
static bool drain(rondel_trace_writer *writer)
{
    rondel_ring *ring = writer->timeline->ring;
    uint64_t dropped_before = writer->dropped;
    bool drained = rondel__ring_drain(ring, write_record, writer);

    writer->dropped += rondel__ring_take_refused(ring);
    if (writer->dropped > dropped_before)
        rondel__events_add_mark(&writer->events, "dropped", writer->dropped);
    commit(writer);
    return drained;
}

static void finish(rondel_trace_writer *writer)
{
    /* Finished records may lie behind an unfinished one, which cannot stay so:
     * producers never block. */
    while (!drain(writer))
        rondel__sleep(100 * RONDEL_US);
    rondel__events_add_mark(&writer->events, "end", writer->dropped);
    commit(writer);
    if (writer->dropped > 0 && !writer->failed)
        rondel__log(writer->timeline->log, RONDEL_LOG_WARNING,
                    "the timeline dropped %" PRIu64
                    " events, which came faster than they could be written",
                    writer->dropped);
}

static void *run(void *context)
{
    rondel_trace_writer *writer = context;

    while (!atomic_load(&writer->stopping) && !writer->failed) {
        rondel__ring_sleep(writer->timeline->ring, PERIOD_MS);
        drain(writer);
    }
    finish(writer);
    return NULL;
}

static void free_writer(rondel_timeline *timeline)
{
    rondel__events_destroy(&timeline->writer->events);
    free(timeline->writer);
    timeline->writer = NULL;
}

rondel_status rondel__trace_writer_start(rondel_timeline *timeline,
                                         uint64_t origin_ns)
{
    rondel_trace_writer *writer = timeline->writer = calloc(1, sizeof *writer);
    rondel_status status;

    if (!writer)
        return rondel__no_memory("the timeline's writer");
    writer->timeline = timeline;
    timeline->recordings++;
    rondel__ring_take_refused(timeline->ring); /* an earlier recording's */
    rondel__events_init(&writer->events, &timeline->file,
                        timeline->placement->rank, origin_ns);
    status = rondel__file_commit(&timeline->file);
    if (status == RONDEL_OK)
        status = rondel__thread_start(&writer->thread, "rondel-timeline", run,
                                      writer);
    if (status != RONDEL_OK)
        free_writer(timeline);
    return status;
}

void rondel__trace_writer_stop(rondel_timeline *timeline)
{
    atomic_store(&timeline->recording, 0);
    atomic_store(&timeline->writer->stopping, true);
    rondel__ring_wake(timeline->ring);
    pthread_join(timeline->writer->thread, NULL);
    free_writer(timeline);
}
