/* Streams and events. Each stream is a thread with random delays. */
#include "test/cuda/standin/standin.h"
#include "test/support/random.h"

#include <fenv.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* The point after a stream's first `count` tasks. The stream may be NULL. */
typedef struct position {
    CUstream stream;
    uint64_t count;
} position;

typedef struct task {
    struct task *next;
    position after;
    standin_work work; /* may be NULL */
    max_align_t arguments[];
} task;

/* A stream is never freed, since positions may outlive it. */
struct CUstream_st {
    CUstream next;
    CUcontext context;
    bool blocking, capturing, destroyed;
    _Atomic bool stalled; /* Its first task waits for the test. */
    task *first, *last;
    uint64_t queued, done;
    uint64_t random;
    pthread_cond_t has_work;
};

struct CUevent_st {
    CUcontext context;
    position recorded;
    bool timed;
    int stamps;     /* The event is not freed while any are queued. */
    bool destroyed; /* The last stamp frees it. */
    double ms;
};

static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static CUstream streams;
static uint32_t started;
static bool capturing_globally;
static _Thread_local CUstreamCaptureMode capture_mode;
static _Thread_local CUstream own_stream; /* on a stream's thread */
static _Atomic unsigned event_stalls;
_Atomic unsigned standin_stream_stalls;

/* ---- Running ------------------------------------------------------------- */

static bool is_reached(position at)
{
    return !at.stream || at.stream->done >= at.count;
}

static position end_of(CUstream stream)
{
    return (position){stream, stream->queued};
}

void standin_set_stalled(bool stalled)
{
    own_stream->stalled = stalled;
}

/* Answers a query, and counts it if the work waits for a stalled stream. */
static CUresult query(position at, _Atomic unsigned *stalls)
{
    if (is_reached(at))
        return CUDA_SUCCESS;
    while (!is_reached(at.stream->first->after))
        at = at.stream->first->after;
    *stalls += at.stream->stalled;
    return CUDA_ERROR_NOT_READY;
}

unsigned standin_stalled_event_queries(void)
{
    return event_stalls;
}

unsigned standin_stalled_stream_queries(void)
{
    return standin_stream_stalls;
}

static void await(position at)
{
    while (!is_reached(at))
        pthread_cond_wait(&changed, &standin_lock);
}

/* Most tasks are not delayed, and a few long enough for peers to run ahead. */
static void random_delay(CUstream stream)
{
    uint64_t draw = random_below(&stream->random, 64);

    if (draw < 8)
        usleep(random_below(&stream->random, draw == 0 ? 4000 : 200));
}

static void perform(CUstream stream, const task *next)
{
    CUresult result;

    await(next->after);
    if (!next->work || stream->context->fault != CUDA_SUCCESS)
        return;
    pthread_mutex_unlock(&standin_lock);
    random_delay(stream);
    result = next->work(stream->context, next->arguments);
    pthread_mutex_lock(&standin_lock);
    if (result != CUDA_SUCCESS)
        stream->context->fault = result;
}

static void *run_stream(void *arg)
{
    CUstream stream = arg;

    /* A thread inherits its creator's floating-point mode, and a GPU does
     * not. */
    fesetenv(FE_DFL_ENV);
    own_stream = stream;
    pthread_mutex_lock(&standin_lock);
    while (stream->first || !stream->destroyed) {
        task *next = stream->first;

        if (!next) {
            pthread_cond_wait(&stream->has_work, &standin_lock);
            continue;
        }
        perform(stream, next);
        stream->first = next->next;
        stream->done++;
        free(next);
        pthread_cond_broadcast(&changed);
    }
    pthread_mutex_unlock(&standin_lock);
    return NULL;
}

/* ---- Queueing ------------------------------------------------------------ */

static CUstream start_stream(bool blocking)
{
    CUstream stream = standin_allocate(sizeof *stream);
    pthread_t thread;

    stream->context = standin_current();
    stream->blocking = blocking;
    stream->random = standin_setting("STANDIN_SEED", 1) << 32 | started++;
    pthread_cond_init(&stream->has_work, NULL);
    stream->next = streams;
    streams = stream;
    if (pthread_create(&thread, NULL, run_stream, stream) != 0)
        standin_abort("cannot start a stream's thread");
    pthread_detach(thread);
    return stream;
}

/* Returns NULL if the handle is not a stream. */
static CUstream resolve(CUstream handle)
{
    CUcontext context = standin_current();

    if (!handle || handle == CU_STREAM_LEGACY) {
        if (!context->legacy)
            context->legacy = start_stream(true);
        return context->legacy;
    }
    for (CUstream stream = streams; stream; stream = stream->next)
        if (stream == handle && !stream->destroyed)
            return stream;
    return NULL;
}

static void append(CUstream stream, position after, standin_work work,
                   const void *arguments, size_t bytes)
{
    task *last = standin_allocate(sizeof *last + bytes);

    last->after = after;
    last->work = work;
    if (bytes > 0)
        memcpy(last->arguments, arguments, bytes);
    if (stream->first)
        stream->last->next = last;
    else
        stream->first = last;
    stream->last = last;
    stream->queued++;
    pthread_cond_signal(&stream->has_work);
}

/* The legacy stream and the blocking streams wait for each other. */
static void order_with_legacy(CUstream stream)
{
    CUstream legacy = stream->context->legacy;

    for (CUstream other = streams; other; other = other->next)
        if (other != stream && other->context == stream->context &&
            other->blocking && stream->blocking &&
            (stream == legacy || other == legacy) && !is_reached(end_of(other)))
            append(stream, end_of(other), NULL, NULL, 0);
}

CUresult standin_queue(CUstream stream, standin_work work,
                       const void *arguments, size_t bytes)
{
    stream = resolve(stream);
    if (!stream || stream->context != standin_current())
        return CUDA_ERROR_INVALID_HANDLE;
    order_with_legacy(stream);
    append(stream, (position){0}, work, arguments, bytes);
    return CUDA_SUCCESS;
}

CUresult standin_await_stream(CUstream stream)
{
    stream = resolve(stream);
    if (!stream)
        return CUDA_ERROR_INVALID_HANDLE;
    order_with_legacy(stream);
    await(end_of(stream));
    return stream->context->fault;
}

CUresult standin_await_context(CUcontext context)
{
    for (CUstream stream = streams; stream; stream = stream->next)
        if (stream->context == context)
            await(end_of(stream));
    return context->fault;
}

void standin_retire_context(CUcontext context)
{
    standin_await_context(context);
    if (context->legacy) {
        context->legacy->destroyed = true;
        pthread_cond_signal(&context->legacy->has_work);
    }
    context->legacy = NULL;
}

/* ---- Streams ------------------------------------------------------------- */

static CUresult create_stream(CUstream *stream, unsigned flags)
{
    *stream = start_stream(!(flags & CU_STREAM_NON_BLOCKING));
    standin_live++;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *phStream, unsigned Flags)
{
    return STANDIN_CALL(NEEDS_CONTEXT, create_stream(phStream, Flags));
}

CUresult cuStreamCreateWithPriority(CUstream *phStream, unsigned flags,
                                    int priority)
{
    (void)priority;
    return STANDIN_CALL(NEEDS_CONTEXT, create_stream(phStream, flags));
}

static CUresult destroy_stream(CUstream stream)
{
    if (!stream || resolve(stream) != stream)
        return CUDA_ERROR_INVALID_HANDLE;
    stream->destroyed = true;
    standin_live--;
    pthread_cond_signal(&stream->has_work);
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream hStream)
{
    return STANDIN_CALL(NEEDS_CONTEXT, destroy_stream(hStream));
}

static CUresult query_stream(CUstream stream)
{
    if (!stream)
        return CUDA_ERROR_INVALID_HANDLE;
    return query(end_of(stream), &standin_stream_stalls);
}

CUresult cuStreamQuery(CUstream hStream)
{
    return STANDIN_CALL(NEEDS_CONTEXT, query_stream(resolve(hStream)));
}

CUresult cuStreamSynchronize(CUstream hStream)
{
    return STANDIN_CALL(NEEDS_CONTEXT, standin_await_stream(hStream));
}

typedef struct host_call {
    CUhostFn function;
    void *arg;
} host_call;

static CUresult call_host(CUcontext context, const void *arguments)
{
    const host_call *call = arguments;

    (void)context;
    standin_set_stalled(true);
    call->function(call->arg);
    standin_set_stalled(false);
    return CUDA_SUCCESS;
}

CUresult cuLaunchHostFunc(CUstream hStream, CUhostFn fn, void *userData)
{
    host_call call = {fn, userData};

    return STANDIN_CALL(NEEDS_CONTEXT,
                        standin_queue(hStream, call_host, &call, sizeof call));
}

/* Capture is only a flag: there are no graphs. */
static CUresult set_capturing(CUstream stream, bool capturing, bool globally)
{
    if (!stream)
        return CUDA_ERROR_INVALID_HANDLE;
    stream->capturing = capturing;
    capturing_globally = globally;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode)
{
    return STANDIN_CALL(NEEDS_CONTEXT,
                        set_capturing(resolve(hStream), true,
                                      mode == CU_STREAM_CAPTURE_MODE_GLOBAL));
}

CUresult cuStreamEndCapture(CUstream hStream, CUgraph *phGraph)
{
    *phGraph = NULL;
    return STANDIN_CALL(NEEDS_CONTEXT,
                        set_capturing(resolve(hStream), false, false));
}

static CUresult exchange_mode(CUstreamCaptureMode *mode)
{
    CUstreamCaptureMode before = capture_mode;

    capture_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    return STANDIN_CALL(NEEDS_INIT, exchange_mode(mode));
}

static CUresult get_capturing(CUstream stream, CUstreamCaptureStatus *status)
{
    if (!stream)
        return CUDA_ERROR_INVALID_HANDLE;
    *status = stream->capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                : CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream hStream,
                             CUstreamCaptureStatus *captureStatus)
{
    return STANDIN_CALL(NEEDS_CONTEXT,
                        get_capturing(resolve(hStream), captureStatus));
}

/* ---- Events -------------------------------------------------------------- */

static CUresult create_event(CUevent *event, unsigned flags)
{
    *event = standin_allocate(sizeof **event);
    (*event)->timed = !(flags & CU_EVENT_DISABLE_TIMING);
    (*event)->context = standin_current();
    standin_live++;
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
    event->destroyed = true;
    if (event->stamps == 0)
        free(event);
    standin_live--;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent hEvent)
{
    return STANDIN_CALL(NEEDS_CONTEXT, destroy_event(hEvent));
}

static CUresult stamp(CUcontext context, const void *arguments)
{
    CUevent event = *(const CUevent *)arguments;
    struct timespec now;

    (void)context;
    clock_gettime(CLOCK_MONOTONIC, &now);
    pthread_mutex_lock(&standin_lock);
    event->ms = (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
    if (--event->stamps == 0 && event->destroyed)
        free(event);
    pthread_mutex_unlock(&standin_lock);
    return CUDA_SUCCESS;
}

static CUresult record(CUevent event, CUstream stream)
{
    if (!event || !stream || event->context != stream->context)
        return CUDA_ERROR_INVALID_HANDLE;
    order_with_legacy(stream);
    if (event->timed) {
        event->stamps++;
        append(stream, (position){0}, stamp, &event, sizeof(CUevent));
    }
    event->recorded = end_of(stream);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream)
{
    return STANDIN_CALL(NEEDS_CONTEXT, record(hEvent, resolve(hStream)));
}

static CUresult query_event(CUevent event)
{
    if (!event)
        return CUDA_ERROR_INVALID_HANDLE;
    if (capturing_globally && capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    return query(event->recorded, &event_stalls);
}

CUresult cuEventQuery(CUevent hEvent)
{
    return STANDIN_CALL(NEEDS_CONTEXT, query_event(hEvent));
}

static CUresult measure(float *ms, CUevent from, CUevent to)
{
    if (!from->timed || !to->timed || !from->recorded.stream ||
        !to->recorded.stream)
        return CUDA_ERROR_INVALID_HANDLE;
    if (!is_reached(from->recorded) || !is_reached(to->recorded))
        return CUDA_ERROR_NOT_READY;
    *ms = (float)(to->ms - from->ms);
    return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *pMilliseconds, CUevent hStart, CUevent hEnd)
{
    return STANDIN_CALL(NEEDS_CONTEXT, measure(pMilliseconds, hStart, hEnd));
}

static CUresult wait_for_event(CUstream stream, CUevent event)
{
    if (!event || !stream)
        return CUDA_ERROR_INVALID_HANDLE;
    if (!is_reached(event->recorded))
        append(stream, event->recorded, NULL, NULL, 0);
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned Flags)
{
    (void)Flags;
    return STANDIN_CALL(NEEDS_CONTEXT,
                        wait_for_event(resolve(hStream), hEvent));
}
