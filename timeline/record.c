/* The recording calls. They only copy, and leave the formatting to the writer.
 */
#include "timeline/state.h"

#include <pthread.h>
#include <string.h>

/* Acquire: whoever sees a recording also sees its ring. */
static uint32_t current(const rondel_timeline *timeline)
{
    return atomic_load_explicit(&timeline->recording, memory_order_acquire);
}

bool rondel__timeline_active(const rondel_timeline *timeline)
{
    return current(timeline) != 0;
}

/* The bytes that a name takes in a record, with its terminator. */
static size_t name_bytes(const char *name)
{
    return (name ? strnlen(name, RONDEL_MAX_NAME_BYTES) : 0) + 1;
}

static void copy_name(char *out, const char *name, size_t bytes)
{
    if (name)
        memcpy(out, name, bytes - 1);
    out[bytes - 1] = '\0';
}

static void put_named(rondel_timeline *timeline, rondel_trace_kind kind,
                      const char *name, uint64_t begin_ns, uint64_t end_ns,
                      uint64_t value)
{
    uint32_t recording = current(timeline);
    rondel_trace_record *record;
    rondel_claim claim;
    size_t bytes;

    if (recording == 0)
        return;
    bytes = name_bytes(name);
    if (!rondel__ring_claim(timeline->ring, sizeof *record + bytes, &claim))
        return;
    record = claim.data;
    *record = (rondel_trace_record){recording, kind, begin_ns, end_ns, value};
    copy_name((char *)(record + 1), name, bytes);
    rondel__ring_publish(timeline->ring, &claim);
}

static uint64_t this_thread(void)
{
    return (uintptr_t)pthread_self();
}

void rondel__timeline_negotiation(rondel_timeline *timeline, const char *name,
                                  uint64_t begin_ns, uint64_t end_ns,
                                  int last_rank, bool has_callback)
{
    uint64_t last = last_rank < 0 ? 0 : (uint64_t)last_rank + 1;

    put_named(timeline, RONDEL_TRACE_NEGOTIATION, name, begin_ns, end_ns,
              last | (has_callback ? RONDEL_TRACE_CALLBACK : 0));
}

void rondel__timeline_gpu(rondel_timeline *timeline, const char *name,
                          uint64_t begin_ns, uint64_t end_ns)
{
    put_named(timeline, RONDEL_TRACE_GPU, name, begin_ns, end_ns, 0);
}

void rondel__timeline_blocked(rondel_timeline *timeline, const char *name,
                              uint64_t begin_ns, uint64_t end_ns)
{
    put_named(timeline, RONDEL_TRACE_BLOCKED, name, begin_ns, end_ns,
              this_thread());
}

void rondel__timeline_span(rondel_timeline *timeline, const char *name,
                           uint64_t begin_ns, uint64_t end_ns)
{
    put_named(timeline, RONDEL_TRACE_SPAN, name, begin_ns, end_ns,
              this_thread());
}

void rondel__timeline_step(rondel_timeline *timeline, uint64_t step,
                           uint64_t at_ns)
{
    put_named(timeline, RONDEL_TRACE_STEP, NULL, at_ns, at_ns, step);
}

void rondel__timeline_generation(rondel_timeline *timeline, const char *change,
                                 uint64_t generation)
{
    uint64_t now_ns = rondel_clock_ns();

    put_named(timeline, RONDEL_TRACE_GENERATION, change, now_ns, now_ns,
              generation);
}

/*
 * Walk the first members, as many as fit in *bytes, and copy their names unless
 * `out` is NULL. Returns their count, and sets *bytes to what they take.
 */
static size_t list_members(const rondel_batch_event *event, char *out,
                           size_t *bytes)
{
    size_t used = 0;
    size_t listed = 0;

    for (; listed < event->member_count; listed++) {
        const char *name = event->member(event->context, listed);
        size_t needed = name_bytes(name);

        if (used + needed > *bytes)
            break;
        if (out)
            copy_name(out + used, name, needed);
        used += needed;
    }
    *bytes = used;
    return listed;
}

void rondel__timeline_batch(rondel_timeline *timeline,
                            const rondel_batch_event *event)
{
    uint32_t recording = current(timeline);
    rondel_batch_record *batch;
    size_t bytes = RONDEL_LARGEST_RECORD_BYTES - sizeof *batch;
    rondel_claim claim;

    if (recording == 0)
        return;
    list_members(event, NULL, &bytes);
    if (!rondel__ring_claim(timeline->ring, sizeof *batch + bytes, &claim))
        return;
    batch = claim.data;
    *batch = (rondel_batch_record){
        .record = {recording, RONDEL_TRACE_BATCH, event->begin_ns,
                   event->end_ns, event->number},
        .bytes = event->bytes,
        .collective = event->collective,
        .path = event->path,
        .dtype = event->dtype,
        .member_count = event->member_count,
    };
    if (event->group)
        memcpy(batch->group, event->group,
               strnlen(event->group, sizeof batch->group - 1));
    batch->listed = list_members(event, (char *)(batch + 1), &bytes);
    rondel__ring_publish(timeline->ring, &claim);
}
