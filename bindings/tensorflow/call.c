#include "call.h"

#include <stdarg.h>
#include <stdio.h>

unsigned rondel__tf_traits(tf_collective collective)
{
#define TF_COLLECTIVE_TRAITS(name, op, traits) (traits),
    static const unsigned traits[] = {TF_COLLECTIVES(TF_COLLECTIVE_TRAITS)};
#undef TF_COLLECTIVE_TRAITS

    return traits[collective];
}

void rondel__tf_fail(tf_status *status, tf_code code, const char *format, ...)
{
    char message[512];
    va_list arguments;

    if (!tf_ok(status))
        return;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    tf.SetStatus(status, code, message);
}

static tf_code code_of(rondel_status error)
{
    switch (error) {
    case RONDEL_ERR_MISMATCH:
    case RONDEL_ERR_STATE:
        return TF_FAILED_PRECONDITION;
    case RONDEL_ERR_INVALID:
    case RONDEL_ERR_BUSY:
    case RONDEL_ERR_UNSUPPORTED:
        return TF_INVALID_ARGUMENT;
    case RONDEL_ERR_NOMEM:
        return TF_RESOURCE_EXHAUSTED;
    default:
        return TF_UNKNOWN;
    }
}

void rondel__tf_blame(tf_status *status, rondel_status error,
                      const char *message)
{
    if (error < RONDEL_OK && tf_ok(status))
        tf.SetStatus(status, code_of(error), message);
}

const rondel_set *rondel__tf_acquire(int set_id, tf_status *status)
{
    const char *why;
    const rondel_set *set = rondel_set_acquire(set_id, &why);

    if (!set) {
        rondel__tf_fail(status, TF_FAILED_PRECONDITION, "%s", why);
        return NULL;
    }
    if (set->group)
        return set;
    rondel__tf_fail(status, TF_INVALID_ARGUMENT,
                    "rank %d is not in process set %d",
                    rondel_rank(rondel_world(set->engine)), set_id);
    rondel_set_release(set);
    return NULL;
}

static rondel_dtype dtype_of(tf_dtype dtype)
{
    static const rondel_dtype numbers[] = {[TF_FLOAT] = RONDEL_FLOAT32,
                                           [TF_DOUBLE] = RONDEL_FLOAT64,
                                           [TF_HALF] = RONDEL_FLOAT16,
                                           [TF_BFLOAT16] = RONDEL_BFLOAT16,
                                           [TF_INT8] = RONDEL_INT8,
                                           [TF_UINT8] = RONDEL_UINT8,
                                           [TF_INT16] = RONDEL_INT16,
                                           [TF_UINT16] = RONDEL_UINT16,
                                           [TF_INT32] = RONDEL_INT32,
                                           [TF_UINT32] = RONDEL_UINT32,
                                           [TF_INT64] = RONDEL_INT64,
                                           [TF_UINT64] = RONDEL_UINT64,
                                           [TF_COMPLEX64] = RONDEL_COMPLEX64,
                                           [TF_COMPLEX128] = RONDEL_COMPLEX128,
                                           [TF_BOOL] = RONDEL_BOOL};

    if ((size_t)dtype < sizeof numbers / sizeof *numbers && numbers[dtype])
        return numbers[dtype];
    return RONDEL_OPAQUE;
}

void rondel__tf_set_dtype(const tf_call *call, rondel_tensor *tensor,
                          tf_dtype dtype, tf_status *status)
{
    bool reduces = rondel__tf_traits(call->collective) & REDUCES;

    tensor->dtype = dtype_of(dtype);
    if (tensor->dtype != RONDEL_OPAQUE)
        return;
    /* 0 for strings, variants and resources, which hold pointers. */
    tensor->element_bytes = tf.DataTypeSize(dtype);
    if (reduces || tensor->element_bytes == 0)
        rondel__tf_fail(
            status, TF_INVALID_ARGUMENT,
            "the dtype of tensor %td is not supported. Rondel reduces "
            "float16, bfloat16, float32, float64, complex64, complex128, bool "
            "and integers of 8 to 64 bits, and moves any dtype of a fixed "
            "size. For strings, use broadcast_object or allgather_object",
            tensor - call->tensors);
}

static rondel_status start(const tf_call *call, const rondel_set *set, int root,
                           rondel_request **request)
{
    rondel_op op = rondel_op_of_constant(call->reduction);
    rondel_group *group = set->group;

    switch (call->collective) {
    case TF_ALLREDUCE:
        return rondel_allreduce_async(group, call->name, call->tensors,
                                      call->count, op, &call->options, request);
    case TF_BROADCAST:
        return rondel_broadcast_async(group, call->name, call->tensors,
                                      call->count, root, &call->options,
                                      request);
    case TF_ALLGATHER:
        return rondel_allgather_async(group, call->name, call->tensors,
                                      call->count, &call->options, request);
    case TF_ALLTOALL:
        return rondel_alltoall_async(group, call->name, call->tensors,
                                     call->count, call->splits, &call->options,
                                     request);
    case TF_REDUCESCATTER:
        return rondel_reduce_scatter_async(group, call->name, call->tensors,
                                           call->count, op, &call->options,
                                           request);
    case TF_REDUCE:
        return rondel_reduce_async(group, call->name, call->tensors,
                                   call->count, op, root, &call->options,
                                   request);
    case TF_GATHER:
        return rondel_gather_async(group, call->name, call->tensors,
                                   call->count, root, &call->options, request);
    case TF_SCATTER:
        return rondel_scatter_async(group, call->name, call->tensors,
                                    call->count, root, &call->options, request);
    case TF_BARRIER:
        return rondel_barrier_async(group, call->name, request);
    default:
        return rondel_join_async(group, call->last_rank, request);
    }
}

rondel_request *rondel__tf_submit(tf_call *call, const rondel_set *set,
                                  tf_status *status)
{
    int root = rondel_set_member(set, call->root);
    rondel_request *request;
    rondel_status result;

    if (rondel__tf_traits(call->collective) & ROOTED && root < 0)
        rondel__tf_fail(status, TF_INVALID_ARGUMENT,
                        "root_rank %d is not in the process set", call->root);
    if (!tf_ok(status))
        call->options.refusal = tf.Message(status);
    result = start(call, set, root, &request);
    /* The engine's report will say the same, with the name and the rank. */
    if (tf.GetCode(status) == TF_INVALID_ARGUMENT)
        tf.SetStatus(status, TF_OK, "");
    rondel__tf_blame(status, result, rondel_last_error());
    return request;
}
