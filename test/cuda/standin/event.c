/* Events, within a process and between processes. */
#include "test/cuda/standin/stream.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { RECORDS = 1000 };

/* The processes that have an interprocess event map this. Records are numbered
 * from 1. Those on different streams may be reached in any order, so each
 * writes its number to a slot of its own. */
typedef struct shared_event {
    atomic_uint latest;
    atomic_bool destroyed; /* by the exporter */
    atomic_uint reached[RECORDS];
} shared_event;

struct CUevent_st {
    CUcontext context;
    position recorded;
    capture_point captured; /* if the latest record was captured */
    int references;         /* the owner's, and one for each queued task */
    bool timed;
    double ms;
    shared_event *shared; /* NULL unless it is an interprocess event */
    bool imported;
    standin_file file; /* unless it is imported */
    unsigned number;   /* of this process's latest record */
};

typedef struct record {
    CUevent event;
    unsigned number;
} record;

static _Atomic unsigned event_stalls;

unsigned standin_stalled_event_queries(void)
{
    return event_stalls;
}

/* ---- Lifetime ------------------------------------------------------------ */

static CUevent new_event(void)
{
    CUevent event = standin_allocate(sizeof *event);

    event->context = standin_current();
    event->references = 1;
    standin_live++;
    return event;
}

static void release(CUevent event)
{
    if (--event->references > 0)
        return;
    if (event->shared)
        munmap(event->shared, sizeof(shared_event));
    free(event);
}

static CUresult create_event(CUevent *out, unsigned flags)
{
    bool timed = !(flags & CU_EVENT_DISABLE_TIMING);
    CUevent event;

    if (flags & CU_EVENT_INTERPROCESS && timed)
        return CUDA_ERROR_INVALID_VALUE;
    *out = event = new_event();
    event->timed = timed;
    if (flags & CU_EVENT_INTERPROCESS) {
        event->file = standin_create_file(sizeof(shared_event));
        event->shared = standin_map_file(event->file, sizeof(shared_event));
    }
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *phEvent, unsigned Flags)
{
    return STANDIN_CALL(NEEDS_CONTEXT, create_event(phEvent, Flags));
}

static CUresult destroy_event(CUevent event)
{
    if (!event)
        return CUDA_ERROR_INVALID_HANDLE;
    if (event->shared && !event->imported) {
        event->shared->destroyed = true;
        close(event->file.fd);
    }
    release(event);
    standin_live--;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent hEvent)
{
    return STANDIN_CALL(NEEDS_CONTEXT, destroy_event(hEvent));
}

/* ---- Between processes --------------------------------------------------- */

static CUresult export_event(CUipcEventHandle *handle, CUevent event)
{
    if (!event || !event->shared || event->imported)
        return CUDA_ERROR_INVALID_HANDLE;
    *handle = (CUipcEventHandle){0};
    memcpy(handle->reserved, &event->file, sizeof event->file);
    return CUDA_SUCCESS;
}

CUresult cuIpcGetEventHandle(CUipcEventHandle *pHandle, CUevent event)
{
    return STANDIN_CALL(NEEDS_CONTEXT, export_event(pHandle, event));
}

static CUresult import_event(CUevent *event, const CUipcEventHandle *handle)
{
    shared_event *shared;
    standin_file file;

    memcpy(&file, handle->reserved, sizeof file);
    if (file.pid == getpid())
        return CUDA_ERROR_INVALID_CONTEXT;
    shared = standin_map_file(file, sizeof *shared);
    if (!shared)
        return CUDA_ERROR_INVALID_HANDLE;
    *event = new_event();
    (*event)->shared = shared;
    (*event)->imported = true;
    return CUDA_SUCCESS;
}

CUresult cuIpcOpenEventHandle(CUevent *phEvent, CUipcEventHandle handle)
{
    return STANDIN_CALL(NEEDS_NO_CAPTURE, import_event(phEvent, &handle));
}

static shared_event *shared_part(CUevent event)
{
    if (event->shared->destroyed)
        standin_abort("an event is used after its exporter has destroyed it");
    return event->shared;
}

static atomic_uint *slot_of(record which)
{
    return &which.event->shared->reached[which.number % RECORDS];
}

/* Finds the latest record, if another process made it and has not reached it.
 */
static bool is_pending_elsewhere(CUevent event, record *latest)
{
    *latest = (record){event, event->shared ? shared_part(event)->latest : 0};
    return latest->number != event->number &&
           *slot_of(*latest) < latest->number;
}

static position own_record(CUevent event)
{
    bool replaced = event->shared && event->shared->latest != event->number;

    return replaced ? (position){0} : event->recorded;
}

/* This runs without the lock. */
static void await_elsewhere(record which)
{
    unsigned seen;

    while ((seen = *slot_of(which)) < which.number)
        standin_sleep_on(slot_of(which), seen);
}

/* ---- Recording ----------------------------------------------------------- */

static CUresult run_record(CUcontext context, const void *arguments)
{
    const record *which = arguments;
    struct timespec now;

    (void)context;
    clock_gettime(CLOCK_MONOTONIC, &now);
    pthread_mutex_lock(&standin_lock);
    which->event->ms = (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
    if (which->event->shared && *slot_of(*which) < which->number) {
        *slot_of(*which) = which->number;
        standin_wake(slot_of(*which));
    }
    release(which->event);
    pthread_mutex_unlock(&standin_lock);
    return CUDA_SUCCESS;
}

static void submit_record(CUstream stream, const void *arguments)
{
    CUevent event = *(const CUevent *)arguments;

    if (event->shared)
        event->number = ++shared_part(event)->latest;
    if (event->timed || event->shared) {
        event->references++;
        standin_append(stream, (position){0}, run_record,
                       &(record){event, event->number}, sizeof(record));
    }
    event->recorded = standin_end_of(stream);
    event->captured = (capture_point){0};
}

static CUresult record_on(CUstream stream, CUevent event, unsigned flags)
{
    CUresult result = event && stream && event->context == stream->context
                          ? standin_prepare(stream)
                          : CUDA_ERROR_INVALID_HANDLE;

    if (result != CUDA_SUCCESS)
        return result;
    if (!stream->captured.graph) {
        if (flags & CU_EVENT_RECORD_EXTERNAL)
            return CUDA_ERROR_ILLEGAL_STATE;
        submit_record(stream, &event);
        return CUDA_SUCCESS;
    }
    if (flags & CU_EVENT_RECORD_EXTERNAL)
        return standin_capture(stream, NULL, submit_record, &event,
                               sizeof(CUevent));
    if (event->shared)
        return standin_invalidate(stream->captured.graph,
                                  CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    result = standin_capture(stream, NULL, NULL, NULL, 0);
    event->captured = stream->captured;
    return result;
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream)
{
    return STANDIN_CALL(NEEDS_CONTEXT,
                        record_on(standin_resolve(hStream), hEvent, 0));
}

CUresult cuEventRecordWithFlags(CUevent hEvent, CUstream hStream,
                                unsigned flags)
{
    return STANDIN_CALL(NEEDS_CONTEXT,
                        record_on(standin_resolve(hStream), hEvent, flags));
}

static CUresult record_context(CUcontext context, CUevent event)
{
    if (!context || context->references == 0)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (!event || event->context != context)
        return CUDA_ERROR_INVALID_HANDLE;
    if (standin_forbid_captures(context, false) != CUDA_SUCCESS)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (!context->follower)
        context->follower = standin_start_stream(context, false);
    for (CUstream other = standin_streams; other; other = other->next)
        if (other->context == context)
            standin_append(context->follower, standin_end_of(other), NULL, NULL,
                           0);
    return record_on(context->follower, event, 0);
}

CUresult cuCtxRecordEvent(CUcontext hCtx, CUevent hEvent)
{
    return STANDIN_CALL(NEEDS_INIT, record_context(hCtx, hEvent));
}

/* ---- Streams that wait --------------------------------------------------- */

static CUresult run_wait(CUcontext context, const void *arguments)
{
    const record *which = arguments;

    (void)context;
    standin_set_stalled(true);
    await_elsewhere(*which);
    standin_set_stalled(false);
    pthread_mutex_lock(&standin_lock);
    release(which->event);
    pthread_mutex_unlock(&standin_lock);
    return CUDA_SUCCESS;
}

static void submit_wait(CUstream stream, const void *arguments)
{
    CUevent event = *(const CUevent *)arguments;
    record latest;

    if (is_pending_elsewhere(event, &latest)) {
        event->references++;
        standin_append(stream, (position){0}, run_wait, &latest, sizeof latest);
    } else {
        standin_append(stream, own_record(event), NULL, NULL, 0);
    }
}

static CUresult wait_on(CUstream stream, CUevent event, unsigned flags)
{
    CUresult result =
        event ? standin_prepare(stream) : CUDA_ERROR_INVALID_HANDLE;

    if (result != CUDA_SUCCESS)
        return result;
    if (flags & CU_EVENT_WAIT_EXTERNAL)
        return stream->captured.graph
                   ? standin_capture(stream, NULL, submit_wait, &event,
                                     sizeof(CUevent))
                   : CUDA_ERROR_ILLEGAL_STATE;
    if (event->captured.graph)
        return standin_capture_wait(stream, event->captured);
    if (!stream->captured.graph)
        submit_wait(stream, &event);
    else if (event->recorded.stream || event->shared)
        return standin_invalidate(stream->captured.graph,
                                  CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned Flags)
{
    return STANDIN_CALL(NEEDS_CONTEXT,
                        wait_on(standin_resolve(hStream), hEvent, Flags));
}

CUresult standin_follow(CUstream waiter, CUstream other)
{
    struct CUevent_st event = {.context = standin_current()};
    CUresult result = record_on(standin_resolve(other), &event, 0);

    return result == CUDA_SUCCESS ? wait_on(standin_resolve(waiter), &event, 0)
                                  : result;
}

/* ---- Hosts that ask or wait ---------------------------------------------- */

static CUresult query_event(CUevent event)
{
    record latest;

    if (!event)
        return CUDA_ERROR_INVALID_HANDLE;
    if (event->captured.graph)
        return standin_invalidate(event->captured.graph,
                                  CUDA_ERROR_CAPTURED_EVENT);
    if (!is_pending_elsewhere(event, &latest))
        return standin_query(own_record(event), &event_stalls);
    event_stalls++;
    return CUDA_ERROR_NOT_READY;
}

CUresult cuEventQuery(CUevent hEvent)
{
    return STANDIN_CALL(NEEDS_NO_CAPTURE, query_event(hEvent));
}

static CUresult await_event(CUevent event)
{
    CUresult result = query_event(event);
    record latest;

    standin_add(HOST_WAITS, 1);
    if (result != CUDA_ERROR_NOT_READY)
        return result;
    if (is_pending_elsewhere(event, &latest)) {
        pthread_mutex_unlock(&standin_lock);
        await_elsewhere(latest);
        pthread_mutex_lock(&standin_lock);
    } else {
        standin_await(own_record(event));
    }
    return standin_current()->fault;
}

CUresult cuEventSynchronize(CUevent hEvent)
{
    return STANDIN_CALL(NEEDS_NO_CAPTURE, await_event(hEvent));
}

static CUresult measure(float *ms, CUevent from, CUevent to)
{
    if (!from->timed || !to->timed || !from->recorded.stream ||
        !to->recorded.stream)
        return CUDA_ERROR_INVALID_HANDLE;
    if (!standin_is_reached(from->recorded) ||
        !standin_is_reached(to->recorded))
        return CUDA_ERROR_NOT_READY;
    *ms = (float)(to->ms - from->ms);
    return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *pMilliseconds, CUevent hStart, CUevent hEnd)
{
    return STANDIN_CALL(NEEDS_CONTEXT, measure(pMilliseconds, hStart, hEnd));
}
