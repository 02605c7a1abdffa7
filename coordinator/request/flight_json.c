/* Formats a flight record as JSON. docs/faults.md describes the format. */

#include "coordinator/call/mismatch.h"
#include "coordinator/request/flight_recorder.h"
#include "coordinator/request/queue.h"
#include "core/util/json.h"

#include <inttypes.h>
#include <stdarg.h>
#include <unistd.h>

enum { FORMAT_VERSION = 1, LINE_BYTES = 512 };

typedef struct json_writer {
    const rondel_context *context;
    uint64_t now_ns;
    rondel_buffer *out;
    bool short_of_memory;
    bool list_is_empty;
} json_writer;

/* Returns NULL if memory is short, now or earlier. */
static char *room_for(json_writer *self, size_t bytes)
{
    self->short_of_memory =
        self->short_of_memory || !rondel__buffer_reserve(self->out, bytes);
    return self->short_of_memory ? NULL : self->out->memory + self->out->tail;
}

/* For keys, punctuation and integers, which need no escaping. */
RONDEL_PRINTF(2, 3) static void put(json_writer *self, const char *format, ...)
{
    char *room = room_for(self, LINE_BYTES);
    va_list args;

    va_start(args, format);
    if (room)
        self->out->tail += (size_t)vsnprintf(room, LINE_BYTES, format, args);
    va_end(args);
}

static void put_text(json_writer *self, const char *key, const char *text)
{
    char *room;

    put(self, "\"%s\": \"", key);
    room = room_for(self, RONDEL_JSON_TEXT_BYTES(strlen(text)));
    if (room)
        self->out->tail += (size_t)(rondel__json_text(room, text) - room);
    put(self, "\", ");
}

static void open_list(json_writer *self, const char *key)
{
    put(self, "\n \"%s\": [", key);
    self->list_is_empty = true;
}

static void open_item(json_writer *self)
{
    put(self, "%s\n  {", self->list_is_empty ? "" : ",");
    self->list_is_empty = false;
}

static uint64_t ms_ago(const json_writer *self, uint64_t then_ns)
{
    return (self->now_ns - rondel__min(then_ns, self->now_ns)) / RONDEL_MS;
}

static void put_call(json_writer *self, const rondel_queue *queue,
                     const rondel_call_record *call, const char *state)
{
    rondel_text what = {0};

    open_item(self);
    if (call->role != RONDEL_ROLE_COLLECTIVE)
        put(self, "\"%s\": %d, \"tag\": %" PRId64 ", ",
            call->role == RONDEL_ROLE_SEND ? "to" : "from",
            call->peer < 0 ? -1 : queue->placement->world_rank[call->peer],
            call->number);
    else if (rondel__entry_is_named(call->entry))
        put_text(self, "name", call->entry->key->text);
    else
        put(self, "\"number\": %" PRId64 ", ", call->number);
    rondel__explain_call(rondel__entry_signature(call->entry), &what);
    put_text(self, "call", what.bytes);
    put_text(self, "state", state);
    put(self, "\"made_ms_ago\": %" PRIu64, ms_ago(self, call->created_ns));
    if (call->status != RONDEL_PENDING)
        put(self, ", \"done_ms_ago\": %" PRIu64, ms_ago(self, call->done_ns));
    put(self, "}");
}

static void put_pending(json_writer *self, const rondel_queue *queue)
{
    open_list(self, "pending");
    for (const rondel_request *at = TAILQ_FIRST(&queue->history.pending); at;
         at = TAILQ_NEXT(at, pending)) {
        rondel_call_record call = rondel__call_record(at, RONDEL_PENDING, 0);

        put_call(self, queue, &call, at->agreed ? "agreed" : "unmatched");
    }
    put(self, "],");
}

static void put_recent(json_writer *self, const rondel_queue *queue)
{
    const rondel_history *history = &queue->history;
    uint64_t end = history->completed;

    open_list(self, "recent");
    for (uint64_t at = end - rondel__min(end, RONDEL_RECORDED_CALLS); at < end;
         at++) {
        const rondel_call_record *call =
            &history->past[at % RONDEL_RECORDED_CALLS];

        put_call(self, queue, call,
                 rondel_status_string((rondel_status)call->status));
    }
    put(self, "]");
}

static void put_groups(json_writer *self)
{
    const rondel_context *context = self->context;

    open_list(self, "groups");
    for (const rondel_queue *at = context->queues; at; at = at->next) {
        self->list_is_empty = at == context->queues;
        open_item(self);
        put_text(self, "group", *at->label ? at->label : "world");
        put(self, "\"completed\": %" PRIu64 ",", at->history.completed);
        put_pending(self, at);
        put_recent(self, at);
        put(self, "}");
    }
    put(self, "],");
    open_list(self, "groups_being_made");
    for (const rondel_pending_group *at = LIST_FIRST(&context->pending_groups);
         at; at = LIST_NEXT(at, link)) {
        open_item(self);
        put_text(self, "group", at->queue->label);
        put(self, "\"made_ms_ago\": %" PRIu64 "}",
            ms_ago(self, at->created_ns));
    }
    put(self, "]");
}

static void put_counters(json_writer *self)
{
    const rondel_counters *counters = &self->context->counters;

    put(self,
        "\n \"counters\": {\"calls\": %" PRIu64 ", \"failed_calls\": %" PRIu64
        ", \"batches\": %" PRIu64 ", \"bytes\": %" PRIu64
        ", \"blocked_ns\": %" PRIu64 ", \"zero_copy_bytes\": %" PRIu64 "},",
        counters->calls, counters->failed_calls, counters->batches,
        counters->bytes, counters->blocked_ns, counters->zero_copy_bytes);
    open_list(self, "came_last");
    for (int rank = 0; rank < self->context->job.placement.size; rank++) {
        const rondel_lateness *late = &self->context->lateness[rank];

        if (late->calls == 0)
            continue;
        open_item(self);
        put(self,
            "\"rank\": %d, \"calls\": %" PRIu64 ", \"total_ns\": %" PRIu64
            ", \"worst_ns\": %" PRIu64 "}",
            rank, late->calls, late->total_ns, late->worst_ns);
    }
    put(self, "],");
}

rondel_status rondel__flight_json(const rondel_context *context,
                                  const char *reason, rondel_buffer *out)
{
    const rondel_placement *placement = &context->job.placement;
    json_writer self = {
        .context = context, .now_ns = rondel__coarse_now(context), .out = out};

    put(&self, "{\"format\": \"rondel flight record\", \"version\": %d,\n ",
        FORMAT_VERSION);
    put_text(&self, "reason", reason);
    put_text(&self, "host", context->hosts[placement->node].name);
    put(&self, "\"rank\": %d, \"size\": %d, \"pid\": %ld, \"time\": %lld,",
        placement->rank, placement->size, (long)getpid(),
        (long long)time(NULL));
    put_counters(&self);
    put_groups(&self);
    put(&self, "}\n");
    return self.short_of_memory ? rondel__no_memory("a flight record")
                                : RONDEL_OK;
}
