/* Stream capture and graphs. A graph is the list of steps that were captured.
 * A launch queues them again, each captured stream's on a stream of its own. */
#include "test/cuda/standin/stream.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_BRANCHES = 64, NO_STEP = -1 };

typedef struct step {
    int branch;   /* which captured stream it was on; 0 is the origin */
    int previous; /* the step before it on that stream */
    int after;    /* a step of another stream that it waits for */
    bool joined;  /* The origin's last step depends on it. */
    standin_work work;
    standin_submit submit;
    void *arguments;
    size_t bytes;
    position end; /* in the latest launch */
} step;

struct CUuserObject_st {
    CUhostFn destroy;
    void *arg;
    unsigned references;
};

typedef struct retained {
    struct retained *next;
    CUuserObject object;
    unsigned count;
} retained;

/* A graph is never freed, since events may outlive it. Its steps are. */
struct CUgraph_st {
    CUgraph next;
    CUcontext context;
    cuuint64_t id;
    CUstreamCaptureStatus status;
    CUstreamCaptureMode mode;
    pthread_t thread; /* that began the capture */
    step *steps;
    int step_count, branch_count;
    retained *objects;
    int references; /* the owner's, and one for each executable graph */
};

struct CUgraphExec_st {
    CUgraph graph;
    CUstream branches[MAX_BRANCHES]; /* The first is that of the launch. */
    position end;                    /* of the latest launch */
};

static CUgraph graphs;
static _Thread_local CUstreamCaptureMode thread_mode;

/* ---- User objects -------------------------------------------------------- */

static void *destroy_object(void *arg)
{
    CUuserObject object = arg;

    object->destroy(object->arg);
    free(object);
    return NULL;
}

/* Like the driver, this calls the destructor later and on another thread. */
static CUresult release_object(CUuserObject object, unsigned count)
{
    pthread_t thread;

    if (!object || count == 0 || count > object->references)
        return CUDA_ERROR_INVALID_VALUE;
    object->references -= count;
    if (object->references > 0)
        return CUDA_SUCCESS;
    if (pthread_create(&thread, NULL, destroy_object, object) != 0)
        standin_abort("cannot start a destructor's thread");
    pthread_detach(thread);
    return CUDA_SUCCESS;
}

CUresult cuUserObjectRelease(CUuserObject object, unsigned count)
{
    return STANDIN_CALL(NEEDS_INIT, release_object(object, count));
}

static CUresult create_object(CUuserObject *object, CUhostFn destroy, void *arg,
                              unsigned references)
{
    *object = standin_allocate(sizeof **object);
    **object = (struct CUuserObject_st){destroy, arg, references};
    return CUDA_SUCCESS;
}

CUresult cuUserObjectCreate(CUuserObject *object_out, void *ptr,
                            CUhostFn destroy, unsigned initialRefcount,
                            unsigned flags)
{
    return STANDIN_CALL(
        NEEDS_INIT,
        flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC && initialRefcount > 0
            ? create_object(object_out, destroy, ptr, initialRefcount)
            : CUDA_ERROR_INVALID_VALUE);
}

static CUresult retain_object(CUgraph graph, CUuserObject object,
                              unsigned count, unsigned flags)
{
    retained *first;

    if (!graph || !object || count == 0)
        return CUDA_ERROR_INVALID_VALUE;
    if (!(flags & CU_GRAPH_USER_OBJECT_MOVE))
        object->references += count;
    first = standin_allocate(sizeof *first);
    *first = (retained){graph->objects, object, count};
    graph->objects = first;
    return CUDA_SUCCESS;
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object,
                                 unsigned count, unsigned flags)
{
    return STANDIN_CALL(NEEDS_INIT, retain_object(graph, object, count, flags));
}

void standin_release_with_graph(CUstream stream, CUhostFn release, void *arg)
{
    CUuserObject object;

    create_object(&object, release, arg, 1);
    retain_object(standin_resolve(stream)->captured.graph, object, 1,
                  CU_GRAPH_USER_OBJECT_MOVE);
}

static void release_graph(CUgraph graph)
{
    if (--graph->references > 0)
        return;
    for (int i = 0; i < graph->step_count; i++)
        free(graph->steps[i].arguments);
    free(graph->steps);
    graph->steps = NULL;
    while (graph->objects) {
        retained *first = graph->objects;

        graph->objects = first->next;
        release_object(first->object, first->count);
        free(first);
    }
}

/* ---- What a capture forbids ---------------------------------------------- */

CUresult standin_invalidate(CUgraph graph, CUresult cause)
{
    if (graph->status == CU_STREAM_CAPTURE_STATUS_NONE)
        return CUDA_ERROR_INVALID_VALUE;
    graph->status = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
    return cause;
}

static bool conflicts(CUstream stream, CUcontext context, bool only_blocking)
{
    return stream->captured.graph && stream->context == context &&
           (stream->blocking || !only_blocking);
}

CUresult standin_forbid_captures(CUcontext context, bool only_blocking)
{
    CUresult result = CUDA_SUCCESS;

    for (CUstream stream = standin_streams; stream; stream = stream->next)
        if (conflicts(stream, context, only_blocking))
            result = standin_invalidate(stream->captured.graph,
                                        CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return result;
}

static bool forbids_unsafe_calls(CUgraph graph)
{
    if (graph->status == CU_STREAM_CAPTURE_STATUS_NONE ||
        graph->mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
        thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
        return false;
    return pthread_equal(graph->thread, pthread_self()) ||
           (graph->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
            thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL);
}

CUresult standin_check_unsafe_call(void)
{
    CUresult result = CUDA_SUCCESS;

    for (CUgraph graph = graphs; graph; graph = graph->next)
        if (forbids_unsafe_calls(graph))
            result = standin_invalidate(graph,
                                        CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return result;
}

static CUresult exchange_mode(CUstreamCaptureMode *mode)
{
    CUstreamCaptureMode before = thread_mode;

    thread_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    return STANDIN_CALL(NEEDS_INIT, exchange_mode(mode));
}

/* ---- Capturing ----------------------------------------------------------- */

/* Adds a step that does nothing. A stream's first step starts a branch. */
static step *add_step(CUgraph graph, CUstream stream)
{
    int previous = stream->captured.graph ? stream->captured.step : NO_STEP;
    int index = graph->step_count++;

    graph->steps = realloc(graph->steps, (size_t)(index + 1) * sizeof(step));
    if (!graph->steps || graph->branch_count == MAX_BRANCHES)
        standin_abort("a graph is too large");
    graph->steps[index] =
        (step){.branch = previous == NO_STEP ? graph->branch_count++
                                             : graph->steps[previous].branch,
               .previous = previous,
               .after = NO_STEP};
    stream->captured = (capture_point){graph, index};
    return &graph->steps[index];
}

CUresult standin_capture(CUstream stream, standin_work work,
                         standin_submit submit, const void *arguments,
                         size_t bytes)
{
    CUgraph graph = stream->captured.graph;
    step *last;

    if (graph->status == CU_STREAM_CAPTURE_STATUS_INVALIDATED)
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    last = add_step(graph, stream);
    last->work = work;
    last->submit = submit;
    last->bytes = bytes;
    if (bytes > 0)
        last->arguments = memcpy(standin_allocate(bytes), arguments, bytes);
    return CUDA_SUCCESS;
}

CUresult standin_capture_wait(CUstream stream, capture_point point)
{
    CUgraph own = stream->captured.graph;

    if (point.graph->status == CU_STREAM_CAPTURE_STATUS_NONE)
        return CUDA_ERROR_INVALID_VALUE;
    if (point.graph->status == CU_STREAM_CAPTURE_STATUS_INVALIDATED)
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    if (stream == stream->context->legacy)
        return standin_invalidate(point.graph,
                                  CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    if (own && own != point.graph)
        return standin_invalidate(own, CUDA_ERROR_STREAM_CAPTURE_MERGE);
    add_step(point.graph, stream)->after = point.step;
    return CUDA_SUCCESS;
}

static CUresult begin_capture(CUstream stream, CUstreamCaptureMode mode)
{
    CUgraph graph;

    if (!stream)
        return CUDA_ERROR_INVALID_HANDLE;
    if (stream == stream->context->legacy)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (stream->captured.graph)
        return CUDA_ERROR_ILLEGAL_STATE;
    graph = standin_allocate(sizeof *graph);
    *graph = (struct CUgraph_st){.next = graphs,
                                 .context = stream->context,
                                 .id = graphs ? graphs->id + 1 : 1,
                                 .status = CU_STREAM_CAPTURE_STATUS_ACTIVE,
                                 .mode = mode,
                                 .thread = pthread_self(),
                                 .references = 1};
    graphs = graph;
    add_step(graph, stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode)
{
    return STANDIN_CALL(NEEDS_CONTEXT,
                        begin_capture(standin_resolve(hStream), mode));
}

static bool is_node(const step *at)
{
    return at->work || at->submit;
}

static bool all_work_is_joined(CUgraph graph, int last)
{
    graph->steps[last].joined = true;
    for (int i = graph->step_count - 1; i >= 0; i--) {
        const step *at = &graph->steps[i];

        if (!at->joined && is_node(at))
            return false;
        if (at->joined && at->previous != NO_STEP)
            graph->steps[at->previous].joined = true;
        if (at->joined && at->after != NO_STEP)
            graph->steps[at->after].joined = true;
    }
    return true;
}

static CUresult judge_capture(CUgraph graph, int last)
{
    if (graph->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
        !pthread_equal(graph->thread, pthread_self()))
        return CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
    if (graph->status == CU_STREAM_CAPTURE_STATUS_INVALIDATED)
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    return all_work_is_joined(graph, last) ? CUDA_SUCCESS
                                           : CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
}

static CUresult end_capture(CUstream stream, CUgraph *out)
{
    CUgraph graph = stream ? stream->captured.graph : NULL;
    CUresult result;

    if (!graph)
        return stream ? CUDA_ERROR_ILLEGAL_STATE : CUDA_ERROR_INVALID_HANDLE;
    if (graph->steps[stream->captured.step].branch != 0)
        return standin_invalidate(graph, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    result = judge_capture(graph, stream->captured.step);
    graph->status = CU_STREAM_CAPTURE_STATUS_NONE;
    for (CUstream each = standin_streams; each; each = each->next)
        if (each->captured.graph == graph)
            each->captured = (capture_point){0};
    if (result == CUDA_SUCCESS)
        *out = graph;
    else
        release_graph(graph);
    return result;
}

CUresult cuStreamEndCapture(CUstream hStream, CUgraph *phGraph)
{
    *phGraph = NULL;
    return STANDIN_CALL(NEEDS_CONTEXT,
                        end_capture(standin_resolve(hStream), phGraph));
}

bool standin_is_captured(CUstream stream)
{
    stream = standin_resolve(stream);
    return stream && stream->captured.graph;
}

static CUresult describe(CUstream stream, CUstreamCaptureStatus *status,
                         cuuint64_t *id, CUgraph *graph)
{
    CUgraph found;

    if (!stream)
        return CUDA_ERROR_INVALID_HANDLE;
    if (stream == stream->context->legacy)
        for (CUstream other = standin_streams; other; other = other->next)
            if (conflicts(other, stream->context, true))
                return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    found = stream->captured.graph;
    *status = found ? found->status : CU_STREAM_CAPTURE_STATUS_NONE;
    if (found && id)
        *id = found->id;
    if (found && graph)
        *graph = found;
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream hStream,
                             CUstreamCaptureStatus *captureStatus)
{
    return STANDIN_CALL(NEEDS_CONTEXT, describe(standin_resolve(hStream),
                                                captureStatus, NULL, NULL));
}

/* Nodes have no handles here, so no dependencies are given. */
CUresult cuStreamGetCaptureInfo(CUstream hStream,
                                CUstreamCaptureStatus *captureStatus_out,
                                cuuint64_t *id_out, CUgraph *graph_out,
                                const CUgraphNode **dependencies_out,
#if CUDA_VERSION >= 13000
                                const CUgraphEdgeData **edgeData_out,
#endif
                                size_t *numDependencies_out)
{
    if (dependencies_out)
        *dependencies_out = NULL;
#if CUDA_VERSION >= 13000
    if (edgeData_out)
        *edgeData_out = NULL;
#endif
    if (numDependencies_out)
        *numDependencies_out = 0;
    return STANDIN_CALL(NEEDS_CONTEXT,
                        describe(standin_resolve(hStream), captureStatus_out,
                                 id_out, graph_out));
}

/* ---- Graphs -------------------------------------------------------------- */

static bool is_graph(CUgraph graph)
{
    return graph && graph->references > 0 &&
           graph->status == CU_STREAM_CAPTURE_STATUS_NONE;
}

static CUresult count_nodes(CUgraph graph, size_t *count)
{
    if (!graph || graph->references == 0)
        return CUDA_ERROR_INVALID_VALUE;
    *count = 0;
    for (int i = 0; i < graph->step_count; i++)
        *count += is_node(&graph->steps[i]);
    return CUDA_SUCCESS;
}

/* The count tells only whether the graph is empty: counting is a step too. */
CUresult cuGraphGetNodes(CUgraph hGraph, CUgraphNode *nodes, size_t *numNodes)
{
    return STANDIN_CALL(NEEDS_INIT, nodes ? CUDA_ERROR_NOT_SUPPORTED
                                          : count_nodes(hGraph, numNodes));
}

static CUresult destroy_graph(CUgraph graph)
{
    if (!is_graph(graph))
        return CUDA_ERROR_INVALID_VALUE;
    release_graph(graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph hGraph)
{
    return STANDIN_CALL(NEEDS_INIT, destroy_graph(hGraph));
}

static CUresult instantiate(CUgraphExec *exec, CUgraph graph)
{
    if (!is_graph(graph))
        return CUDA_ERROR_INVALID_VALUE;
    *exec = standin_allocate(sizeof **exec);
    (*exec)->graph = graph;
    for (int i = 1; i < graph->branch_count; i++)
        (*exec)->branches[i] = standin_start_stream(graph->context, false);
    graph->references++;
    standin_live++;
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *phGraphExec, CUgraph hGraph,
                                     unsigned long long flags)
{
    (void)flags;
    return STANDIN_CALL(NEEDS_CONTEXT, instantiate(phGraphExec, hGraph));
}

/* Launches of one executable graph run one after the other. */
static void submit_graph(CUstream stream, const void *arguments)
{
    CUgraphExec exec = *(const CUgraphExec *)arguments;
    step *steps = exec->graph->steps;

    exec->branches[0] = stream;
    standin_append(stream, exec->end, NULL, NULL, 0);
    for (step *at = steps; at < steps + exec->graph->step_count; at++) {
        CUstream branch = exec->branches[at->branch];

        if (at->submit)
            at->submit(branch, at->arguments);
        at->end = standin_append(
            branch, at->after == NO_STEP ? (position){0} : steps[at->after].end,
            at->work, at->arguments, at->work ? at->bytes : 0);
    }
    exec->end = standin_end_of(stream);
    standin_add(GRAPH_LAUNCHES, 1);
}

static CUresult launch(CUgraphExec exec, CUstream stream)
{
    if (!exec)
        return CUDA_ERROR_INVALID_VALUE;
    if (standin_is_captured(stream))
        return standin_invalidate(standin_resolve(stream)->captured.graph,
                                  CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return standin_defer(stream, submit_graph, &exec, sizeof(CUgraphExec));
}

CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream)
{
    return STANDIN_CALL(NEEDS_CONTEXT, launch(hGraphExec, hStream));
}

static CUresult run_release(CUcontext context, const void *arguments)
{
    (void)context;
    pthread_mutex_lock(&standin_lock);
    release_graph(*(const CUgraph *)arguments);
    pthread_mutex_unlock(&standin_lock);
    return CUDA_SUCCESS;
}

/* The graph's user objects last until its last launch has finished. */
static CUresult destroy_exec(CUgraphExec exec)
{
    if (!exec)
        return CUDA_ERROR_INVALID_VALUE;
    for (int i = 1; i < exec->graph->branch_count; i++)
        standin_end_stream(exec->branches[i]);
    if (standin_is_reached(exec->end))
        release_graph(exec->graph);
    else
        standin_append(exec->end.stream, (position){0}, run_release,
                       &exec->graph, sizeof(CUgraph));
    free(exec);
    standin_live--;
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec hGraphExec)
{
    return STANDIN_CALL(NEEDS_INIT, destroy_exec(hGraphExec));
}
