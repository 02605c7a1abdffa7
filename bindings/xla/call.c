#include "call.h"

#include "gpu.h"
#include "plans.h"

#include <string.h>

const rondel_set *rondel__graph_acquire(graph_call *call, graph_status *status)
{
    const char *why = rondel_process_refusal();
    const rondel_set *set = NULL;

    call->is_alone = why && call->may_run_alone;
    if (!why || call->is_alone)
        set = rondel_set_acquire(call->set_id, &why);
    if (!set) {
        rondel__graph_fail(status, GRAPH_FAILED_PRECONDITION, "%s", why);
        return NULL;
    }
    if (set->group)
        return set;
    rondel__graph_fail(status, GRAPH_INVALID_ARGUMENT,
                       "rank %d is not in process set %d",
                       rondel_rank(rondel_world(set->engine)), call->set_id);
    rondel_set_release(set);
    return NULL;
}

static rondel_dtype dtype_of(graph_dtype dtype)
{
    static const rondel_dtype numbers[] = {[GRAPH_FLOAT] = RONDEL_FLOAT32,
                                           [GRAPH_DOUBLE] = RONDEL_FLOAT64,
                                           [GRAPH_HALF] = RONDEL_FLOAT16,
                                           [GRAPH_BFLOAT16] = RONDEL_BFLOAT16,
                                           [GRAPH_INT8] = RONDEL_INT8,
                                           [GRAPH_UINT8] = RONDEL_UINT8,
                                           [GRAPH_INT16] = RONDEL_INT16,
                                           [GRAPH_UINT16] = RONDEL_UINT16,
                                           [GRAPH_INT32] = RONDEL_INT32,
                                           [GRAPH_UINT32] = RONDEL_UINT32,
                                           [GRAPH_INT64] = RONDEL_INT64,
                                           [GRAPH_UINT64] = RONDEL_UINT64,
                                           [GRAPH_COMPLEX64] = RONDEL_COMPLEX64,
                                           [GRAPH_COMPLEX128] =
                                               RONDEL_COMPLEX128,
                                           [GRAPH_BOOL] = RONDEL_BOOL};

    if ((size_t)dtype < sizeof numbers / sizeof *numbers && numbers[dtype])
        return numbers[dtype];
    return RONDEL_OPAQUE;
}

void rondel__graph_set_dtype(const graph_call *call, rondel_tensor *tensor,
                             graph_dtype dtype, size_t element_bytes,
                             graph_status *status)
{
    bool reduces = call_traits(call->collective) & REDUCES;

    tensor->dtype = dtype_of(dtype);
    if (tensor->dtype != RONDEL_OPAQUE)
        return;
    tensor->element_bytes = element_bytes;
    if (reduces || tensor->element_bytes == 0)
        rondel__graph_fail(
            status, GRAPH_INVALID_ARGUMENT,
            "the dtype of tensor %td is not supported. Rondel reduces "
            "float16, bfloat16, float32, float64, complex64, complex128, bool "
            "and integers of 8 to 64 bits, and moves any dtype of a fixed "
            "size. For strings, use broadcast_object or allgather_object",
            tensor - call->tensors);
}

static size_t elements_of(const rondel_tensor *tensor)
{
    size_t elements = 1;

    for (int axis = 0; axis < tensor->ndim; axis++)
        elements *= (size_t)tensor->shape[axis];
    return elements;
}

static void copy(const graph_call *call, void *to, const void *from,
                 size_t bytes, graph_status *status)
{
    if (to == from || bytes == 0)
        return;
    if (call->options.memory == RONDEL_CUDA)
        rondel__graph_copy(to, from, bytes, call->options.stream, status);
    else
        memcpy(to, from, bytes);
}

/* The engine updates a residual in place, so it gets the op's output. */
static void attach_residual(const graph_call *call, rondel_tensor *tensor,
                            const rondel_tensor *residual, graph_status *status)
{
    size_t elements = elements_of(residual), bytes = elements * sizeof(float);

    if (elements == 0)
        return;
    if (residual->dtype != RONDEL_FLOAT32 || elements != elements_of(tensor) ||
        !residual->input || !residual->output) {
        rondel__graph_fail(status, GRAPH_INVALID_ARGUMENT,
                           "gradient %td has another size than its variable",
                           tensor - call->tensors);
        return;
    }
    tensor->residual = residual->output;
    copy(call, residual->output, residual->input, bytes, status);
}

static void run_alone(const graph_call *call, const rondel_set *set,
                      graph_status *status)
{
    size_t copies = call->collective == CALL_ALLGATHER ? (size_t)set->size : 1;

    for (size_t i = 0; i < call->count && status->code == GRAPH_OK; i++) {
        const rondel_tensor *tensor = &call->tensors[i];
        size_t bytes =
            elements_of(tensor) * (tensor->dtype == RONDEL_OPAQUE
                                       ? tensor->element_bytes
                                       : rondel_dtype_bytes(tensor->dtype));

        if (bytes > 0 && (!tensor->input || !tensor->output)) {
            rondel__graph_fail(status, GRAPH_INVALID_ARGUMENT,
                               "tensor %zu has no memory", i);
            return;
        }
        for (size_t k = 0; bytes > 0 && k < copies; k++)
            copy(call, (char *)tensor->output + k * bytes, tensor->input, bytes,
                 status);
    }
}

static rondel_request *submit(graph_call *call, const rondel_set *set,
                              graph_status *status)
{
    const call_spec spec = {.kind = call->collective,
                            .name = call->name,
                            .tensors = call->tensors,
                            .count =
                                call->feedback ? call->count / 2 : call->count,
                            .op = rondel_op_of_constant(call->reduction),
                            .root = rondel_set_member(set, call->root),
                            .splits = call->splits,
                            .rank = call->last_rank,
                            .options = &call->options};
    rondel_request *request;
    rondel_status result;

    if (call_traits(call->collective) & ROOTED && spec.root < 0)
        rondel__graph_fail(status, GRAPH_INVALID_ARGUMENT,
                           "root_rank %d is not in the process set",
                           call->root);
    for (size_t i = 0;
         call->feedback && i < spec.count && status->code == GRAPH_OK; i++)
        attach_residual(call, &call->tensors[i], &call->tensors[spec.count + i],
                        status);
    if (status->code != GRAPH_OK)
        call->options.refusal = status->message;
    result = rondel__graph_start(set, &spec, &request);
    /* The engine's report will say the same, with the name and the rank. */
    if (status->code == GRAPH_INVALID_ARGUMENT)
        status->code = GRAPH_OK;
    rondel__graph_fail_as(status, result, rondel_last_error());
    return request;
}

rondel_request *rondel__graph_submit(graph_call *call, const rondel_set *set,
                                     graph_status *status)
{
    if (!call->is_alone)
        return submit(call, set, status);
    run_alone(call, set, status);
    return NULL;
}

/* ---- Assertions ---- */

enum { MESSAGE_BYTES = 2048 };

static graph_assertion_handler *python;

void rondel_graph_set_assertion_handler(graph_assertion_handler *handler)
{
    python = handler;
}

void rondel__graph_assert(graph_text description, const double *values,
                          size_t count, graph_status *status)
{
    char message[MESSAGE_BYTES] = "import rondel.tensorflow to run this graph";

    if (python)
        python(description.data, description.bytes, values, count, message,
               sizeof message);
    if (*message)
        rondel__graph_fail(status, GRAPH_FAILED_PRECONDITION, "%s", message);
}
