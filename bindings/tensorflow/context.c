#include "context.h"

#include <stdlib.h>

/* Keep the first failure in `status`, and delete TensorFlow's own status. */
static void merge_status(graph_status *status, tf_status *latest)
{
    if (!tf_ok(latest))
        rondel__graph_fail(status, tf.GetCode(latest), "%s",
                           tf.Message(latest));
    tf.DeleteStatus(latest);
}

void rondel__tf_report(tf_context *context, const graph_status *status)
{
    tf_status *failure;

    if (status->code == GRAPH_OK)
        return;
    failure = tf.NewStatus();
    tf.SetStatus(failure, status->code, status->message);
    tf.OpKernelContext_Failure(context, failure);
    tf.DeleteStatus(failure);
}

/* Delete a handle and return its data. Keeping it would prevent reuse. */
static void *take_data(tf_tensor *handle)
{
    void *data;

    if (!handle)
        return NULL;
    data = tf.TensorData(handle);
    tf.DeleteTensor(handle);
    return data;
}

size_t rondel__tf_output_bytes(tf_context *context, int index,
                               const int64_t *shape, int ndim)
{
    size_t bytes = tf.DataTypeSize(tf.ExpectedOutputDataType(context, index));

    for (int axis = 0; axis < ndim; axis++)
        bytes *= (size_t)shape[axis];
    return bytes;
}

void *rondel__tf_allocate(tf_context *context, int index, const int64_t *shape,
                          int ndim, graph_status *status)
{
    tf_status *latest = tf.NewStatus();
    tf_tensor *output = tf.AllocateOutput(
        context, index, tf.ExpectedOutputDataType(context, index), shape, ndim,
        rondel__tf_output_bytes(context, index, shape, ndim), latest);

    merge_status(status, latest);
    return take_data(output);
}

void *rondel__tf_reuse(tf_context *context, int index, const int64_t *shape,
                       int ndim, graph_status *status)
{
    tf_status *latest = tf.NewStatus();
    tf_tensor *output = tf.ForwardInputOrAllocateOutput(
        context, &index, 1, index, shape, ndim, NULL, latest);

    merge_status(status, latest);
    return take_data(output);
}

static tf_tensor *get_input(tf_context *context, int index,
                            graph_status *status)
{
    tf_status *latest = tf.NewStatus();
    tf_tensor *input = NULL;

    tf.GetInput(context, index, &input, latest);
    merge_status(status, latest);
    return input;
}

const void *rondel__tf_input(tf_context *context, int index, int64_t **shape,
                             int *ndim, graph_status *status)
{
    tf_tensor *input = get_input(context, index, status);

    *ndim = input ? tf.NumDims(input) : 0;
    *shape = input ? calloc(*ndim + 1, sizeof **shape) : NULL;
    if (!*shape)
        rondel__graph_fail(status, GRAPH_RESOURCE_EXHAUSTED,
                           "no memory for a shape");
    for (int axis = 0; *shape && axis < *ndim; axis++)
        (*shape)[axis] = tf.Dim(input, axis);
    return take_data(input);
}

const void *rondel__tf_vector(tf_context *context, int index, int64_t *elements,
                              graph_status *status)
{
    tf_tensor *input = get_input(context, index, status);

    *elements = input ? tf.TensorElementCount(input) : 0;
    return take_data(input);
}
