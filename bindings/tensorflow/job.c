#include "job.h"

#include "context.h"
#include "gpu.h"

#include <stdio.h>
#include <stdlib.h>

/* One byte over the limit, so that the engine refuses a longer name. */
enum { NAME_ROOM = RONDEL_MAX_NAME_BYTES + 2 };

/* ---- The name ---- */

/* Lowering numbers the branches and bodies of a whole graph, so a rank with one
 * more tf.cond anywhere would have other numbers. The names are unique without.
 */
static bool is_lowering_number(const char *part, size_t bytes)
{
    return bytes > 1 && part[0] == '_' &&
           strspn(part + 1, "0123456789") == bytes - 1;
}

/* The node's scope tells apart the copies of a function that is called twice.
 */
static size_t write_scope(tf_text node, char *name)
{
    const char *part = node.data, *end = node.data + node.bytes, *slash;
    size_t used = 0;

    for (; (slash = memchr(part, '/', end - part)); part = slash + 1) {
        size_t bytes = slash - part;

        if (is_lowering_number(part, bytes) || used + bytes + 1 >= NAME_ROOM)
            continue;
        memcpy(name + used, part, bytes + 1);
        used += bytes + 1;
    }
    return used;
}

static void write_name(tf_job *job, int input, bool scoped, char *name)
{
    int64_t bytes;
    const char *label =
        rondel__tf_vector(job->context, input, &bytes, job->status);
    size_t used = 0;

    name[0] = '\0';
    if (bytes == 0)
        return;
    if (scoped)
        used = write_scope(tf.GetOpKernelName(job->context), name);
    snprintf(name + used, NAME_ROOM - used, "%.*s",
             bytes < NAME_ROOM ? (int)bytes : NAME_ROOM, label);
}

/* ---- The tensors ---- */

static void *allocate_share(tf_job *job, const rondel_set *set, int index,
                            int64_t *shape, int ndim)
{
    int64_t rows = shape[0];
    void *data;

    shape[0] = rondel_share(set->group, set->rank, rows);
    data = rondel__tf_allocate(job->context, index, shape, ndim, job->status);
    shape[0] = rows;
    return data;
}

static rondel_status allocate_collected(const rondel_output *output,
                                        void **memory, void *arg)
{
    tf_job *job = arg;

    memcpy(job->rows + output->index * job->ranks, output->splits,
           job->ranks * sizeof *job->rows);
    *memory = rondel__tf_allocate(job->context, (int)output->index,
                                  output->shape, output->ndim, job->status);
    return tf_ok(job->status) ? RONDEL_OK : RONDEL_ERR_NOMEM;
}

static bool describe_tensor(tf_job *job, const rondel_set *set, tf_call *call,
                            int index)
{
    unsigned traits = rondel__tf_traits(call->collective);
    rondel_tensor *tensor = &call->tensors[index];
    int64_t *shape;
    int ndim;
    const void *input =
        rondel__tf_input(job->context, index, &shape, &ndim, job->status);

    *tensor = rondel_tensor_of(input, NULL, 0, ndim, shape);
    if (!shape)
        return false;
    rondel__tf_set_dtype(call, tensor,
                         tf.ExpectedOutputDataType(job->context, index),
                         job->status);
    if (traits & SHARES)
        tensor->output = allocate_share(job, set, index, shape, ndim);
    else if (!(traits & COLLECTS))
        tensor->output =
            rondel__tf_reuse(job->context, index, shape, ndim, job->status);
    return true;
}

static bool describe_tensors(tf_job *job, const rondel_set *set, tf_call *call)
{
    call->tensors = calloc(call->count, sizeof *call->tensors);
    if (!call->tensors) {
        rondel__tf_blame(job->status, RONDEL_ERR_NOMEM,
                         "no memory for the list of tensors");
        return false;
    }
    for (size_t i = 0; i < call->count; i++)
        if (!describe_tensor(job, set, call, (int)i))
            return false;
    return true;
}

static void forget_tensors(tf_call *call)
{
    for (size_t i = 0; call->tensors && i < call->count; i++)
        free((void *)call->tensors[i].shape);
    free(call->tensors);
    call->tensors = NULL;
}

/* ---- The rest of the call ---- */

static bool read_scales(tf_job *job, tf_call *call)
{
    int64_t elements;
    const double *scales = rondel__tf_vector(job->context, (int)call->count + 1,
                                             &elements, job->status);

    if (elements != 2) {
        rondel__tf_fail(job->status, TF_INVALID_ARGUMENT,
                        "\"%s\": the two scales must be scalars", call->name);
        return false;
    }
    call->options.prescale = scales[0];
    call->options.postscale = scales[1];
    return true;
}

/* No splits at all ask for even ones. */
static bool read_splits(tf_job *job, tf_call *call)
{
    int64_t elements, wanted = (int64_t)call->count * job->ranks;
    const int64_t *splits = rondel__tf_vector(
        job->context, (int)call->count + 1, &elements, job->status);

    if (elements == wanted)
        call->splits = splits;
    else if (elements > 0)
        rondel__tf_fail(job->status, TF_INVALID_ARGUMENT,
                        "\"%s\": there are %lld splits for %d ranks",
                        call->name, (long long)elements, job->ranks);
    return elements == wanted || elements == 0;
}

static bool expect_rows(tf_job *job, tf_call *call)
{
    int64_t shape[] = {(int64_t)call->count, job->ranks};

    job->rows = rondel__tf_allocate(job->context, (int)call->count, shape, 2,
                                    job->status);
    call->options.allocator = allocate_collected;
    call->options.allocator_arg = job;
    return job->rows != NULL;
}

/* Gives false after a failure that the engine would not find by itself. */
static bool describe(tf_job *job, const rondel_set *set, tf_call *call)
{
    unsigned traits = rondel__tf_traits(call->collective);

    if (call->collective == TF_JOIN)
        call->last_rank =
            rondel__tf_allocate(job->context, 0, NULL, 0, job->status);
    if (!(traits & MOVES))
        return true;
    if ((traits & REDUCES && !read_scales(job, call)) ||
        (traits & SPLITS && !read_splits(job, call)) ||
        (traits & COLLECTS && !expect_rows(job, call)) ||
        !describe_tensors(job, set, call))
        return false;
    /* Last, as earlier work may still use the memory of the new outputs. */
    return call->options.memory == RONDEL_HOST ||
           rondel__tf_follow_gpu(&call->options.stream, job->status);
}

rondel_request *rondel__tf_job_submit(tf_job *job, tf_call call, bool scoped)
{
    const rondel_set *set = rondel__tf_acquire(call.set_id, job->status);
    rondel_request *request;
    char name[NAME_ROOM];

    if (!set)
        return NULL;
    job->ranks = set->size;
    call.count =
        tf.NumInputs(job->context) - rondel__tf_extra_inputs(call.collective);
    write_name(job, (int)call.count, scoped, name);
    call.name = name;
    if (!describe(job, set, &call))
        forget_tensors(&call);
    request = rondel__tf_submit(&call, set, job->status);
    forget_tensors(&call);
    rondel_set_release(set);
    return request;
}
