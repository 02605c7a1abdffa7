#include "invocation.h"

#include "bindings/xla/gpu.h"
#include "context.h"
#include "stream.h"

#include <stdio.h>
#include <stdlib.h>

/* This is one byte over the limit, so that the engine refuses a longer name. */
enum { NAME_BYTES = RONDEL_MAX_NAME_BYTES + 2 };

/* ---- The name ---- */

/* TensorFlow numbers the branches and loop bodies of a whole graph, so one more
 * tf.cond on a rank would change its numbers. Names are unique without them. */
static bool is_lowering_number(const char *part, size_t bytes)
{
    return bytes > 1 && part[0] == '_' &&
           strspn(part + 1, "0123456789") == bytes - 1;
}

/* The node's scope tells apart two calls of the same function. */
static size_t write_scope(graph_text node, char *name)
{
    const char *part = node.data, *end = node.data + node.bytes, *slash;
    size_t used = 0;

    for (; (slash = memchr(part, '/', end - part)); part = slash + 1) {
        size_t bytes = slash - part;

        if (is_lowering_number(part, bytes) || used + bytes + 1 >= NAME_BYTES)
            continue;
        memcpy(name + used, part, bytes + 1);
        used += bytes + 1;
    }
    return used;
}

static void write_name(tf_invocation *run, int input, bool scoped, char *name)
{
    int64_t bytes;
    const char *label =
        rondel__tf_vector(run->context, input, &bytes, &run->status);
    size_t used = 0;

    name[0] = '\0';
    if (bytes == 0)
        return;
    if (scoped)
        used = write_scope(tf.GetOpKernelName(run->context), name);
    snprintf(name + used, NAME_BYTES - used, "%.*s",
             bytes < NAME_BYTES ? (int)bytes : NAME_BYTES, label);
}

/* ---- The tensors ---- */

/* Allocate an output with the input's shape, but another number of rows. */
static void *allocate_rows(tf_invocation *run, int index, int64_t *shape,
                           int ndim, int64_t rows)
{
    int64_t input_rows = shape[0];
    void *data;

    shape[0] = rows;
    data = rondel__tf_allocate(run->context, index, shape, ndim ? ndim : 1,
                               &run->status);
    shape[0] = input_rows;
    return data;
}

static void *allocate_host_zeros(tf_invocation *run, int index,
                                 const int64_t *shape, int ndim)
{
    void *data =
        rondel__tf_allocate(run->context, index, shape, ndim, &run->status);

    if (data)
        memset(data, 0,
               rondel__tf_output_bytes(run->context, index, shape, ndim));
    return data;
}

static void allocate_zeros(tf_invocation *run, int index, const int64_t *shape,
                           int ndim)
{
    size_t bytes = rondel__tf_output_bytes(run->context, index, shape, ndim);
    void *data =
        rondel__tf_allocate(run->context, index, shape, ndim, &run->status);

    if (data && bytes > 0 && run->stream)
        rondel__graph_zero(data, bytes, run->stream, &run->status);
    else if (data)
        memset(data, 0, bytes);
}

static rondel_status allocate_collected(const rondel_output *output,
                                        void **memory, void *arg)
{
    tf_invocation *run = arg;

    memcpy(run->rows + output->index * run->ranks, output->splits,
           run->ranks * sizeof *run->rows);
    *memory = rondel__tf_allocate(run->context, (int)output->index,
                                  output->shape, output->ndim, &run->status);
    return run->status.code == GRAPH_OK ? RONDEL_OK : RONDEL_ERR_NOMEM;
}

static void describe_tensor(tf_invocation *run, const rondel_set *set,
                            graph_call *call, int index)
{
    unsigned traits = call_traits(call->collective);
    bool idle = traits & AT_ROOT && set->ranks[set->rank] != call->root;
    rondel_tensor *tensor = &call->tensors[index];
    graph_dtype dtype = tf.ExpectedOutputDataType(run->context, index);
    int64_t *shape;
    int ndim;
    const void *input =
        rondel__tf_input(run->context, index, &shape, &ndim, &run->status);

    *tensor = rondel_tensor_of(input, NULL, 0, ndim, shape);
    rondel__graph_set_dtype(call, tensor, dtype, tf.DataTypeSize(dtype),
                            &run->status);
    if (!shape || run->status.code != GRAPH_OK)
        return;
    if (idle && traits & ALLOCATES)
        allocate_rows(run, index, shape, ndim, 0);
    else if (idle)
        allocate_zeros(run, index, shape, ndim);
    else if (traits & ALLOCATES && call->is_alone)
        tensor->output = allocate_rows(run, index, shape, ndim,
                                       (ndim ? shape[0] : 1) * set->size);
    else if (traits & SHARES)
        tensor->output =
            allocate_rows(run, index, shape, ndim,
                          rondel_share(set->group, set->rank, shape[0]));
    else if (!(traits & ALLOCATES))
        tensor->output =
            rondel__tf_reuse(run->context, index, shape, ndim, &run->status);
}

static void describe_tensors(tf_invocation *run, const rondel_set *set,
                             graph_call *call)
{
    call->tensors = calloc(call->count, sizeof *call->tensors);
    if (!call->tensors) {
        rondel__graph_fail_as(&run->status, RONDEL_ERR_NOMEM,
                              "no memory for the list of tensors");
        return;
    }
    for (size_t i = 0; i < call->count && run->status.code == GRAPH_OK; i++)
        describe_tensor(run, set, call, (int)i);
}

static void forget_tensors(graph_call *call)
{
    for (size_t i = 0; call->tensors && i < call->count; i++)
        free((void *)call->tensors[i].shape);
    free(call->tensors);
}

/* ---- The rest of the call ---- */

static void read_scales(tf_invocation *run, graph_call *call)
{
    int64_t elements;
    const double *scales = rondel__tf_vector(run->context, (int)call->count + 1,
                                             &elements, &run->status);

    if (elements != 2) {
        rondel__graph_fail(&run->status, GRAPH_INVALID_ARGUMENT,
                           "the two scales must be scalars");
        return;
    }
    call->options.prescale = scales[0];
    call->options.postscale = scales[1];
}

/* An empty list of splits asks for equal ones. */
static void read_splits(tf_invocation *run, graph_call *call)
{
    int64_t elements;
    const int64_t *splits = rondel__tf_vector(
        run->context, (int)call->count + 1, &elements, &run->status);

    if (elements == (int64_t)call->count * run->ranks)
        call->splits = splits;
    else if (elements > 0)
        rondel__graph_fail(&run->status, GRAPH_INVALID_ARGUMENT,
                           "there are %lld splits for %d ranks",
                           (long long)elements, run->ranks);
}

/* The numbers have 64 bits, so in an output of int32 each takes two words. */
static void expect_rows(tf_invocation *run, graph_call *call)
{
    graph_dtype word =
        tf.ExpectedOutputDataType(run->context, (int)call->count);
    int64_t words = word == GRAPH_INT32 ? 2 : 1;
    int64_t shape[] = {(int64_t)call->count, run->ranks * words};

    run->rows = allocate_host_zeros(run, (int)call->count, shape, 2);
    call->options.allocator = allocate_collected;
    call->options.allocator_arg = run;
}

static void describe(tf_invocation *run, const rondel_set *set,
                     graph_call *call)
{
    unsigned traits = call_traits(call->collective);

    if (call->options.memory == RONDEL_CUDA)
        call->options.stream = run->stream =
            rondel__tf_stream(run->context, &run->status);
    if (call->collective == CALL_JOIN)
        call->last_rank = allocate_host_zeros(run, 0, NULL, 0);
    if (traits & REDUCES)
        read_scales(run, call);
    if (traits & SPLITS)
        read_splits(run, call);
    if (traits & ALLOCATES)
        expect_rows(run, call);
    if (traits & READS)
        describe_tensors(run, set, call);
}

rondel_request *rondel__tf_submit(tf_invocation *run, graph_call call,
                                  bool scoped)
{
    const rondel_set *set = rondel__graph_acquire(&call, &run->status);
    rondel_request *request;
    char name[NAME_BYTES];

    if (!set)
        return NULL;
    run->ranks = set->size;
    call.count =
        tf.NumInputs(run->context) - rondel__tf_extra_inputs(call.collective);
    write_name(run, (int)call.count, scoped, name);
    call.name = name;
    describe(run, set, &call);
    request = rondel__graph_submit(&call, set, &run->status);
    forget_tensors(&call);
    rondel_set_release(set);
    return request;
}
