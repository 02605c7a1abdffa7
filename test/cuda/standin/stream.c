/* Streams. Each is a thread with random delays. */
#include "test/cuda/standin/stream.h"

#include "test/support/random.h"

#include <fenv.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { GATES = 1024 };

typedef struct task {
    struct task *next;
    position after;
    standin_work work; /* may be NULL */
    max_align_t arguments[];
} task;

CUstream standin_streams;
_Atomic unsigned standin_stream_stalls;

static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static uint32_t started;
static _Thread_local CUstream own_stream; /* on a stream's thread */
static _Thread_local CUstream per_thread_streams[MAX_GPUS];
static pthread_key_t thread_exit;
static atomic_uint closed_gates[GATES];

/* ---- Running ------------------------------------------------------------- */

bool standin_is_reached(position at)
{
    return !at.stream || at.stream->done >= at.count;
}

position standin_end_of(CUstream stream)
{
    return (position){stream, stream->queued};
}

void standin_set_stalled(bool stalled)
{
    own_stream->stalled = stalled;
}

CUresult standin_query(position at, _Atomic unsigned *stalls)
{
    if (standin_is_reached(at))
        return CUDA_SUCCESS;
    while (!standin_is_reached(at.stream->first->after))
        at = at.stream->first->after;
    *stalls += at.stream->stalled;
    return CUDA_ERROR_NOT_READY;
}

unsigned standin_stalled_stream_queries(void)
{
    return standin_stream_stalls;
}

void standin_await(position at)
{
    while (!standin_is_reached(at))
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

    standin_await(next->after);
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

CUstream standin_start_stream(CUcontext context, bool blocking)
{
    CUstream stream = standin_allocate(sizeof *stream);
    pthread_t thread;

    stream->context = context;
    stream->blocking = blocking;
    stream->random = standin_setting("STANDIN_SEED", 1) << 32 | started++;
    pthread_cond_init(&stream->has_work, NULL);
    stream->next = standin_streams;
    standin_streams = stream;
    if (pthread_create(&thread, NULL, run_stream, stream) != 0)
        standin_abort("cannot start a stream's thread");
    pthread_detach(thread);
    return stream;
}

void standin_end_stream(CUstream stream)
{
    if (!stream)
        return;
    stream->destroyed = true;
    pthread_cond_signal(&stream->has_work);
}

/* ---- Default streams ----------------------------------------------------- */

static void end_per_thread_streams(void *streams)
{
    pthread_mutex_lock(&standin_lock);
    for (int i = 0; i < MAX_GPUS; i++)
        standin_end_stream(((CUstream *)streams)[i]);
    pthread_mutex_unlock(&standin_lock);
}

static void create_key(void)
{
    pthread_key_create(&thread_exit, end_per_thread_streams);
}

static CUstream per_thread_stream(CUcontext context)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    CUstream *own = &per_thread_streams[context->ordinal];

    if (!*own || (*own)->destroyed) {
        *own = standin_start_stream(context, true);
        (*own)->per_thread = true;
        pthread_once(&once, create_key);
        pthread_setspecific(thread_exit, per_thread_streams);
    }
    return *own;
}

static CUstream legacy_stream(CUcontext context)
{
    if (!context->legacy)
        context->legacy = standin_start_stream(context, true);
    return context->legacy;
}

CUstream standin_resolve(CUstream handle)
{
    CUcontext context = standin_current();

    if (!handle || handle == CU_STREAM_LEGACY)
        return context ? legacy_stream(context) : NULL;
    if (handle == CU_STREAM_PER_THREAD)
        return context ? per_thread_stream(context) : NULL;
    for (CUstream stream = standin_streams; stream; stream = stream->next)
        if (stream == handle && !stream->destroyed)
            return stream;
    return NULL;
}

void standin_retire_context(CUcontext context)
{
    standin_await_context(context);
    for (CUstream stream = standin_streams; stream; stream = stream->next)
        if (stream->context == context && stream->per_thread)
            standin_end_stream(stream);
    standin_end_stream(context->legacy);
    standin_end_stream(context->follower);
    context->legacy = context->follower = NULL;
}

/* ---- Queueing ------------------------------------------------------------ */

position standin_append(CUstream stream, position after, standin_work work,
                        const void *arguments, size_t bytes)
{
    task *last;

    if (!work && (after.stream == stream || standin_is_reached(after)))
        return standin_end_of(stream);
    last = standin_allocate(sizeof *last + bytes);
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
    return standin_end_of(stream);
}

CUresult standin_prepare(CUstream stream)
{
    CUstream legacy;

    if (!stream)
        return CUDA_ERROR_INVALID_HANDLE;
    legacy = stream->context->legacy;
    if (stream == legacy &&
        standin_forbid_captures(stream->context, true) != CUDA_SUCCESS)
        return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    if (!stream->blocking || stream->captured.graph)
        return CUDA_SUCCESS;
    for (CUstream other = standin_streams; other; other = other->next)
        if (other->context == stream->context && other->blocking &&
            (stream == legacy || other == legacy))
            standin_append(stream, standin_end_of(other), NULL, NULL, 0);
    return CUDA_SUCCESS;
}

static CUresult put(CUstream stream, standin_work work, standin_submit submit,
                    const void *arguments, size_t bytes)
{
    CUresult result = stream && stream->context == standin_current()
                          ? standin_prepare(stream)
                          : CUDA_ERROR_INVALID_HANDLE;

    if (result != CUDA_SUCCESS)
        return result;
    if (stream->captured.graph)
        return standin_capture(stream, work, submit, arguments, bytes);
    if (submit)
        submit(stream, arguments);
    else
        standin_append(stream, (position){0}, work, arguments, bytes);
    return CUDA_SUCCESS;
}

CUresult standin_queue(CUstream stream, standin_work work,
                       const void *arguments, size_t bytes)
{
    return put(standin_resolve(stream), work, NULL, arguments, bytes);
}

CUresult standin_defer(CUstream stream, standin_submit submit,
                       const void *arguments, size_t bytes)
{
    return put(standin_resolve(stream), NULL, submit, arguments, bytes);
}

/* ---- Waiting ------------------------------------------------------------- */

static CUresult check_not_captured(CUstream stream)
{
    if (!stream)
        return CUDA_ERROR_INVALID_HANDLE;
    if (!stream->captured.graph)
        return CUDA_SUCCESS;
    return standin_invalidate(stream->captured.graph,
                              CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

CUresult standin_await_stream(CUstream stream)
{
    CUresult result;

    stream = standin_resolve(stream);
    result = check_not_captured(stream);
    if (result == CUDA_SUCCESS)
        result = standin_prepare(stream);
    if (result != CUDA_SUCCESS)
        return result;
    standin_add(HOST_WAITS, 1);
    standin_await(standin_end_of(stream));
    return stream->context->fault;
}

CUresult standin_await_context(CUcontext context)
{
    standin_add(HOST_WAITS, 1);
    for (CUstream stream = standin_streams; stream; stream = stream->next)
        if (stream->context == context)
            standin_await(standin_end_of(stream));
    return context->fault;
}

static CUresult synchronise(CUcontext context)
{
    CUresult result = standin_forbid_captures(context, false);

    return result == CUDA_SUCCESS ? standin_await_context(context) : result;
}

CUresult cuCtxSynchronize(void)
{
    return STANDIN_CALL(NEEDS_CONTEXT, synchronise(standin_current()));
}

CUresult cuStreamSynchronize(CUstream hStream)
{
    return STANDIN_CALL(NEEDS_NO_CAPTURE, standin_await_stream(hStream));
}

static CUresult query_stream(CUstream stream)
{
    CUresult result = check_not_captured(stream);

    if (result != CUDA_SUCCESS)
        return result;
    return standin_query(standin_end_of(stream), &standin_stream_stalls);
}

CUresult cuStreamQuery(CUstream hStream)
{
    return STANDIN_CALL(NEEDS_NO_CAPTURE,
                        query_stream(standin_resolve(hStream)));
}

/* ---- Streams ------------------------------------------------------------- */

static CUresult create_stream(CUstream *stream, unsigned flags)
{
    *stream = standin_start_stream(standin_current(),
                                   !(flags & CU_STREAM_NON_BLOCKING));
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
    if (!stream || standin_resolve(stream) != stream)
        return CUDA_ERROR_INVALID_HANDLE;
    standin_end_stream(stream);
    standin_live--;
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream hStream)
{
    return STANDIN_CALL(NEEDS_CONTEXT, destroy_stream(hStream));
}

static CUresult give_context(CUstream stream, CUcontext *context)
{
    if (!stream)
        return CUDA_ERROR_INVALID_HANDLE;
    *context = stream->context;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream hStream, CUcontext *pctx)
{
    return STANDIN_CALL(NEEDS_INIT,
                        give_context(standin_resolve(hStream), pctx));
}

/* ---- Host functions and gates -------------------------------------------- */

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

static CUresult pass_gate(CUcontext context, const void *arguments)
{
    atomic_uint *closed = &closed_gates[*(const int *)arguments];

    (void)context;
    standin_set_stalled(true);
    while (*closed)
        standin_sleep_on(closed, true);
    standin_set_stalled(false);
    return CUDA_SUCCESS;
}

int standin_close_gate(CUstream stream)
{
    static unsigned made;
    int gate;

    pthread_mutex_lock(&standin_lock);
    gate = (int)(made++ % GATES);
    stream = standin_resolve(stream);
    if (standin_prepare(stream) != CUDA_SUCCESS || stream->captured.graph)
        standin_abort("a gate needs a stream that is not being captured");
    closed_gates[gate] = true;
    standin_append(stream, (position){0}, pass_gate, &gate, sizeof gate);
    pthread_mutex_unlock(&standin_lock);
    return gate;
}

void standin_open_gate(int gate)
{
    closed_gates[gate] = false;
    standin_wake(&closed_gates[gate]);
}
