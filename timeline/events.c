#include "timeline/events.h"

#include "core/util/json.h"

#include <unistd.h>

/* The most that one name and the fields around it take. */
#define EVENT_BYTES (RONDEL_JSON_TEXT_BYTES(RONDEL_MAX_NAME_BYTES) + 1024)

/* Some viewers order tracks by thread number alone. */
enum {
    MARK_TID = 1,
    THREAD_TID = 2,
    BATCH_TID = 1000,
    GPU_TID = 9000,
    NEGOTIATION_TID = 10000
};

typedef struct span {
    uint64_t begin_ns, end_ns; /* in the trace's time */
    size_t tid;
} span;

/* Macros, so that the compiler sees each key as a constant. */
#define NUMBER(out, key, value)                                                \
    rondel__json_number(rondel__json_raw(out, key), value)
#define TIME(out, key, ns) rondel__json_time(rondel__json_raw(out, key), ns)
#define STRING(out, key, text) put_string(rondel__json_raw(out, key), text)

static char *put_string(char *out, const char *text)
{
    *out++ = '"';
    out = rondel__json_text(out, text ? text : "");
    *out++ = '"';
    return out;
}

/* A comma goes before each event, since none knows whether it is the last. */
static char *open_event(rondel_events *events, const char *name, size_t tid)
{
    char *out = rondel__file_room(events->file, EVENT_BYTES);

    out = STRING(out, ",\n{\"name\":", name);
    out = NUMBER(out, ",\"pid\":", (uint64_t)events->rank);
    return NUMBER(out, ",\"tid\":", tid);
}

static void close_args(rondel_events *events, char *out)
{
    events->file->cursor = rondel__json_raw(out, "}}");
}

static void put_sort_index(rondel_events *events, const char *name, size_t tid,
                           uint64_t index)
{
    char *out = open_event(events, name, tid);

    out = NUMBER(out, ",\"ph\":\"M\",\"args\":{\"sort_index\":", index);
    close_args(events, out);
}

/* ---- Tracks ---- */

/* The rank's first event, and so the only one without a comma. */
static void put_process_name(rondel_events *events)
{
    char *out = rondel__file_room(events->file, EVENT_BYTES);
    uint64_t rank = (uint64_t)events->rank;
    char host[256] = "";

    gethostname(host, sizeof host - 1);
    out = NUMBER(out, "{\"name\":\"process_name\",\"pid\":", rank);
    out = rondel__json_raw(out, ",\"tid\":1,\"ph\":\"M\",\"args\":{");
    out = NUMBER(out, "\"name\":\"rank ", rank);
    out = rondel__json_text(rondel__json_raw(out, " on "), host);
    out = STRING(out, "\",\"host\":", host);
    close_args(events, out);
    put_sort_index(events, "process_sort_index", MARK_TID, rank);
}

/* Returns a track's thread number. Tracks come into use in order. */
static size_t use_track(rondel_events *events, rondel_track_group *group,
                        size_t index)
{
    size_t tid = group->first_tid + index;

    if (index == group->count) {
        char *out = open_event(events, "thread_name", tid);

        out = STRING(out, ",\"ph\":\"M\",\"args\":{\"name\":", group->label);
        close_args(events, out);
        put_sort_index(events, "thread_sort_index", tid, tid);
        group->count++;
    }
    return tid;
}

static size_t thread_track(rondel_events *events, uint64_t thread)
{
    size_t last = rondel__min(events->threads.count, RONDEL_THREAD_TRACKS - 1);
    size_t index = 0;

    while (index < last && events->thread_ids[index] != thread)
        index++;
    events->thread_ids[index] = thread;
    return use_track(events, &events->threads, index);
}

static bool take_track(rondel_events *events, rondel_track_group *group,
                       span *at)
{
    size_t track;

    if (!rondel__tracks_take(&group->free_tracks, at->begin_ns, at->end_ns,
                             &track))
        return false;
    at->tid = use_track(events, group, track);
    return true;
}

/* ---- Events ---- */

/* What began before the recording did is shown from there. */
static uint64_t trace_time(const rondel_events *events, uint64_t ns)
{
    return ns > events->origin_ns ? ns - events->origin_ns : 0;
}

static char *open_span(rondel_events *events, const char *name, const span *at)
{
    char *out = open_event(events, name, at->tid);

    out = TIME(out, ",\"ph\":\"X\",\"ts\":", at->begin_ns);
    return TIME(out, ",\"dur\":", at->end_ns - at->begin_ns);
}

/* Marks go on the first track, which stays in view however many follow. */
static char *open_instant(rondel_events *events, const char *name, uint64_t ns)
{
    size_t tid = use_track(events, &events->marks, 0);

    return TIME(open_event(events, name, tid),
                ",\"ph\":\"i\",\"s\":\"t\",\"ts\":", ns);
}

static const char *name_of(const rondel_trace_record *record)
{
    return (const char *)(record + 1);
}

static bool put_negotiation(rondel_events *events,
                            const rondel_trace_record *record, span at)
{
    uint32_t last = (uint32_t)record->value;
    char *out;

    if (!take_track(events, &events->negotiations, &at))
        return false;
    out = open_span(events, name_of(record), &at);
    out = rondel__json_raw(out, ",\"cat\":\"negotiation\",\"args\":{");
    if (last > 0)
        out = NUMBER(out, "\"last_rank\":", last - 1);
    if (record->value & RONDEL_TRACE_CALLBACK)
        out = rondel__json_raw(out, last > 0 ? ",\"callback\":true"
                                             : "\"callback\":true");
    close_args(events, out);
    return true;
}

static void put_members(rondel_file *file, const rondel_batch_record *batch)
{
    const char *name = (const char *)(batch + 1);

    for (size_t i = 0; i < batch->listed; i++) {
        char *out = rondel__file_room(file, EVENT_BYTES);

        if (i > 0)
            *out++ = ',';
        file->cursor = put_string(out, name);
        name += strlen(name) + 1;
    }
}

static bool put_batch(rondel_events *events, const rondel_batch_record *batch,
                      span at)
{
    char *out;

    if (!take_track(events, &events->batches, &at))
        return false;
    out = open_span(events, batch->collective, &at);
    out = rondel__json_raw(out, ",\"cat\":\"batch\",\"args\":{");
    out = NUMBER(out, "\"number\":", batch->record.value);
    if (*batch->group)
        out = STRING(out, ",\"group\":", batch->group);
    out = STRING(out, ",\"path\":", batch->path);
    out = STRING(out, ",\"dtype\":", batch->dtype);
    out = NUMBER(out, ",\"bytes\":", batch->bytes);
    out = NUMBER(out, ",\"member_count\":", batch->member_count);
    events->file->cursor = rondel__json_raw(out, ",\"members\":[");
    put_members(events->file, batch);
    close_args(events, rondel__json_raw(events->file->cursor, "]"));
    return true;
}

static void put_span(rondel_events *events, const rondel_trace_record *record,
                     span at, const char *category)
{
    char *out = open_span(events, name_of(record), &at);

    out = STRING(out, ",\"cat\":", category);
    events->file->cursor = rondel__json_raw(out, "}");
}

static void put_step(rondel_events *events, uint64_t step, uint64_t ns)
{
    char name[32];
    char *out;

    *NUMBER(name, "step ", step) = '\0';
    out = open_instant(events, name, ns);
    out = NUMBER(out, ",\"cat\":\"step\",\"args\":{\"step\":", step);
    close_args(events, out);
}

static void put_generation(rondel_events *events,
                           const rondel_trace_record *record, uint64_t ns)
{
    char *out = open_instant(events, (const char *)(record + 1), ns);

    out = NUMBER(out, ",\"cat\":\"generation\",\"args\":{\"generation\":",
                 record->value);
    close_args(events, out);
}

bool rondel__events_add(rondel_events *events,
                        const rondel_trace_record *record)
{
    span at = {.end_ns = trace_time(events, record->end_ns)};

    at.begin_ns = rondel__min(trace_time(events, record->begin_ns), at.end_ns);
    switch (record->kind) {
    case RONDEL_TRACE_NEGOTIATION:
        return put_negotiation(events, record, at);
    case RONDEL_TRACE_BATCH:
        return put_batch(events, (const rondel_batch_record *)record, at);
    case RONDEL_TRACE_GPU:
        if (!take_track(events, &events->gpu, &at))
            return false;
        put_span(events, record, at, "gpu");
        break;
    case RONDEL_TRACE_BLOCKED:
    case RONDEL_TRACE_SPAN:
        at.tid = thread_track(events, record->value);
        put_span(events, record, at,
                 record->kind == RONDEL_TRACE_SPAN ? "span" : "blocked");
        break;
    case RONDEL_TRACE_STEP:
        put_step(events, record->value, at.end_ns);
        break;
    case RONDEL_TRACE_GENERATION:
        put_generation(events, record, at.end_ns);
        break;
    }
    return true;
}

void rondel__events_add_mark(rondel_events *events, const char *name,
                             uint64_t dropped)
{
    char *out =
        open_instant(events, name, trace_time(events, rondel_clock_ns()));

    out = NUMBER(out, ",\"cat\":\"trace\",\"args\":{\"dropped\":", dropped);
    close_args(events, out);
}

void rondel__events_init(rondel_events *events, rondel_file *file, int rank,
                         uint64_t origin_ns)
{
    *events = (rondel_events){
        .file = file,
        .rank = rank,
        .origin_ns = origin_ns,
        .marks = {.label = "marks", .first_tid = MARK_TID},
        .threads = {.label = "thread", .first_tid = THREAD_TID},
        .batches = {.label = "batches", .first_tid = BATCH_TID},
        .gpu = {.label = "GPU", .first_tid = GPU_TID},
        .negotiations = {.label = "negotiation", .first_tid = NEGOTIATION_TID},
    };
    put_process_name(events);
}

void rondel__events_destroy(rondel_events *events)
{
    rondel__tracks_destroy(&events->batches.free_tracks);
    rondel__tracks_destroy(&events->gpu.free_tracks);
    rondel__tracks_destroy(&events->negotiations.free_tracks);
}
