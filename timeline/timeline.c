/* Starting a recording on all ranks, and gathering it into one file. */
#include "timeline/state.h"

#include "core/util/json.h"
#include "core/util/status.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { CLOCK_SAMPLES = 16 };

/* The topics of rank 0's queries. */
enum {
    ASK_TIME = 1, /* reply with the time */
    ASK_OPEN,     /* record to the text's path, with time 0 at the value */
    ASK_PIECE     /* reply with the events' text from the value's offset */
};

rondel_status rondel__timeline_create(rondel_job *job, const rondel_log *log,
                                      rondel_timeline **out)
{
    rondel_timeline *timeline = calloc(1, sizeof *timeline);

    *out = timeline;
    if (!timeline)
        return rondel__no_memory("the timeline");
    timeline->placement = &job->placement;
    timeline->log = log;
    rondel__control_init(&timeline->control, job);
    return RONDEL_OK;
}

/* ---- This rank's own file ---- */

static void close_rank_file(rondel_timeline *timeline, bool keep)
{
    if (!keep)
        unlink(timeline->paths.own);
    rondel__file_close(&timeline->file);
    if (keep)
        rondel__paths_remember(timeline->paths.own);
}

static rondel_status open_rank_file(rondel_timeline *timeline, const char *path,
                                    uint64_t origin_ns)
{
    const rondel_placement *placement = timeline->placement;
    rondel_status status =
        rondel__paths_init(&timeline->paths, path, placement->rank);

    if (status == RONDEL_OK && !timeline->ring)
        status = rondel__ring_create(
            RONDEL_RING_CELLS, RONDEL_LARGEST_RECORD_BYTES, &timeline->ring);
    if (status == RONDEL_OK)
        status = rondel__paths_rotate(timeline->paths.own, timeline->log);
    if (status == RONDEL_OK)
        status = rondel__file_create(&timeline->file, timeline->paths.own,
                                     placement->size);
    if (status != RONDEL_OK)
        return status;
    status = rondel__trace_writer_start(timeline, origin_ns);
    if (status != RONDEL_OK)
        close_rank_file(timeline, false);
    return status;
}

void rondel__timeline_destroy(rondel_timeline *timeline)
{
    if (!timeline)
        return;
    if (timeline->writer) {
        rondel__trace_writer_stop(timeline);
        close_rank_file(timeline, true);
    }
    rondel__ring_destroy(timeline->ring);
    free(timeline);
}

/* ---- Start ---- */

/*
 * What to add to rank 0's clock, modulo 2^64, to get another rank's. The
 * quickest round trip is the one to trust: the error is at most half of it.
 */
static rondel_status measure_offset(rondel_control *control, int rank,
                                    uint64_t *offset_ns)
{
    uint64_t quickest_ns = RONDEL_NEVER;

    for (int sample = 0; sample < CLOCK_SAMPLES; sample++) {
        uint64_t asked_ns = rondel_clock_ns();
        rondel_status status =
            rondel__control_ask(control, rank, ASK_TIME, 0, NULL);
        uint64_t trip_ns = rondel_clock_ns() - asked_ns;

        if (status != RONDEL_OK)
            return status;
        if (trip_ns < quickest_ns) {
            quickest_ns = trip_ns;
            *offset_ns = control->reply.value - (asked_ns + trip_ns / 2);
        }
    }
    return RONDEL_OK;
}

static rondel_status open_node(rondel_timeline *timeline, int node,
                               uint64_t origin_ns)
{
    const rondel_placement *placement = timeline->placement;
    rondel_control *control = &timeline->control;
    int at = placement->node_start[node];
    rondel_status status = RONDEL_OK;
    uint64_t offset_ns = 0;

    if (node != placement->node)
        status = measure_offset(control, placement->rank_at[at], &offset_ns);
    for (; status == RONDEL_OK && at < placement->node_start[node + 1]; at++)
        status =
            rondel__control_ask(control, placement->rank_at[at], ASK_OPEN,
                                origin_ns + offset_ns, timeline->start_path);
    return status;
}

static rondel_status lead_start(void *context)
{
    rondel_timeline *timeline = context;
    rondel_paths *paths = &timeline->paths;
    int nodes = timeline->placement->node_count;
    uint64_t origin_ns = rondel_clock_ns();
    rondel_status status = rondel__paths_init(paths, timeline->start_path, 0);

    if (status == RONDEL_OK)
        status = rondel__paths_check_job(paths);
    for (int node = 0; status == RONDEL_OK && node < nodes; node++)
        status = open_node(timeline, node, origin_ns);
    if (status == RONDEL_OK)
        status = rondel__paths_rotate(paths->job, timeline->log);
    /* If this job is killed, an older trace must not pass for its own. */
    if (status == RONDEL_OK)
        unlink(paths->job);
    return status;
}

static rondel_status respond_to_start(void *context,
                                      const rondel_timeline_message *query,
                                      rondel_timeline_message *reply)
{
    if (query->topic == ASK_OPEN)
        return open_rank_file(context, query->text, query->value);
    if (query->topic != ASK_TIME)
        return rondel__fail(RONDEL_ERR_STATE, "the timeline is not recording");
    reply->value = rondel_clock_ns();
    return RONDEL_OK;
}

rondel_status rondel__timeline_start(rondel_timeline *timeline,
                                     const char *path, uint64_t timeout_ns)
{
    rondel_control_exchange exchange = {lead_start, respond_to_start, timeline,
                                        timeout_ns};
    rondel_status status;

    if (timeline->writer)
        return rondel__fail(RONDEL_ERR_STATE,
                            "the timeline is already recording to %s",
                            timeline->paths.job);
    timeline->start_path = path;
    status = rondel__control_run(&timeline->control, &exchange);
    if (status == RONDEL_OK) {
        atomic_store(&timeline->recording, timeline->recordings);
    } else if (timeline->writer) {
        rondel__trace_writer_stop(timeline);
        close_rank_file(timeline, false);
    }
    return status;
}

/* ---- Stop ---- */

bool rondel__timeline_is_started(const rondel_timeline *timeline)
{
    return timeline->writer != NULL;
}

static rondel_status append_rank(rondel_control *control, int rank,
                                 rondel_file *file)
{
    const rondel_timeline_message *piece = &control->reply;

    if (rank > 0)
        file->cursor = rondel__json_raw(rondel__file_room(file, 2), ",\n");
    for (uint64_t offset = 0; !file->error; offset += piece->bytes) {
        rondel_status status =
            rondel__control_ask(control, rank, ASK_PIECE, offset, NULL);

        if (status != RONDEL_OK || piece->bytes == 0)
            return status;
        memcpy(rondel__file_room(file, piece->bytes), piece->text,
               piece->bytes);
        file->cursor += piece->bytes;
    }
    return rondel__file_commit(file);
}

static rondel_status lead_stop(void *context)
{
    rondel_timeline *timeline = context;
    int ranks = timeline->placement->size;
    const rondel_paths *paths = &timeline->paths;
    rondel_file file;
    rondel_status status = rondel__file_create(&file, paths->partial, ranks);
    int error;

    if (status != RONDEL_OK)
        return status;
    for (int rank = 0; status == RONDEL_OK && rank < ranks; rank++)
        status = append_rank(&timeline->control, rank, &file);
    if (status == RONDEL_OK)
        status = rondel__file_commit(&file);
    error = rondel__file_close(&file);
    if (status == RONDEL_OK && !error &&
        rename(paths->partial, paths->job) != 0)
        error = errno;
    if (status == RONDEL_OK && error)
        status = rondel__file_fail("write", paths->job, error);
    if (status != RONDEL_OK)
        unlink(paths->partial);
    return status;
}

static rondel_status respond_to_stop(void *context,
                                     const rondel_timeline_message *query,
                                     rondel_timeline_message *reply)
{
    const rondel_timeline *timeline = context;

    if (query->topic != ASK_PIECE)
        return rondel__fail(RONDEL_ERR_STATE, "the timeline is stopping");
    reply->bytes = RONDEL_TIMELINE_TEXT_BYTES;
    return rondel__file_read(&timeline->file, query->value, reply->text,
                             &reply->bytes);
}

rondel_status rondel__timeline_stop(rondel_timeline *timeline,
                                    uint64_t timeout_ns)
{
    rondel_control_exchange exchange = {lead_stop, respond_to_stop, timeline,
                                        timeout_ns};
    rondel_status status;

    if (!timeline->writer)
        return rondel__fail(RONDEL_ERR_STATE, "the timeline is not recording");
    rondel__trace_writer_stop(timeline);
    status = rondel__control_run(&timeline->control, &exchange);
    close_rank_file(timeline, status != RONDEL_OK);
    /* Every rank remembers it, as any of them may be rank 0 of a later engine.
     */
    if (status == RONDEL_OK)
        rondel__paths_remember(timeline->paths.job);
    else
        rondel__set_error("%s; this rank's events stay in %s",
                          rondel_last_error(), timeline->paths.own);
    return status;
}
