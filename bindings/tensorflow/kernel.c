#include "kernel.h"

#include "bindings/common/steps.h"
#include "completion.h"
#include "context.h"

#include <stdlib.h>

typedef struct kernel {
    graph_call call; /* what the attributes say */
    bool ignore_name_scope;
    bool urgent;
    int backward_pass;
} kernel;

/* ---- Making a kernel. TensorFlow keeps the first failure. ---- */

static void check_and_delete(tf_construction *from, tf_status *status)
{
    if (!tf_ok(status))
        tf.OpKernelConstruction_Failure(from, status);
    tf.DeleteStatus(status);
}

static void *allocate_kernel(tf_construction *from, size_t bytes)
{
    void *self = calloc(1, bytes);
    tf_status *status = tf.NewStatus();

    if (!self)
        tf.SetStatus(status, GRAPH_RESOURCE_EXHAUSTED,
                     "no memory for a kernel");
    check_and_delete(from, status);
    return self;
}

static int32_t int_attribute(tf_construction *from, const char *name)
{
    tf_status *status = tf.NewStatus();
    int32_t value = 0;

    tf.OpKernelConstruction_GetAttrInt32(from, name, &value, status);
    check_and_delete(from, status);
    return value;
}

static bool bool_attribute(tf_construction *from, const char *name)
{
    tf_status *status = tf.NewStatus();
    unsigned char value = 0;

    tf.OpKernelConstruction_GetAttrBool(from, name, &value, status);
    check_and_delete(from, status);
    return value;
}

/* ---- Collectives ---- */

void *rondel__tf_kernel_create(tf_construction *from, call_kind collective,
                               bool gpu)
{
    kernel *self = allocate_kernel(from, sizeof *self);
    unsigned traits = call_traits(collective);

    if (!self)
        return NULL;
    self->urgent = bool_attribute(from, "urgent");
    self->ignore_name_scope = bool_attribute(from, "ignore_name_scope");
    self->call.collective = collective;
    self->call.set_id = int_attribute(from, "process_set_id");
    self->call.options = (rondel_options)RONDEL_OPTIONS_INIT;
    self->call.options.flags = RONDEL_EXIT_ON_LATE_ERROR;
    if (gpu && traits & READS)
        self->call.options.memory = RONDEL_CUDA;
    if (gpu && collective == CALL_ALLREDUCE)
        self->backward_pass = int_attribute(from, "backward_pass");
    if (collective == CALL_ALLREDUCE)
        self->call.feedback = bool_attribute(from, "feedback");
    if (rondel__tf_may_run_alone(collective))
        self->call.may_run_alone = bool_attribute(from, "may_run_alone");
    if (traits & REDUCES) {
        self->call.reduction = int_attribute(from, "reduction");
        self->call.options.compression =
            (rondel_compression)int_attribute(from, "compression");
    }
    if (traits & ROOTED)
        self->call.root = int_attribute(from, "root_rank");
    return self;
}

/* This rank can neither wait nor make the call that its peers expect, so it
 * aborts the engine. */
static void abort_without_memory(tf_context *context, tf_done done)
{
    static const char reason[] = "no memory to run a TensorFlow op";
    tf_invocation failed = {.context = context, .done = done};
    const char *why;
    const rondel_set *world = rondel_set_acquire(RONDEL_GLOBAL_SET, &why);

    if (world)
        rondel_abort(world->engine, reason);
    rondel_set_release(world);
    rondel__graph_fail_as(&failed.status, RONDEL_ERR_NOMEM, reason);
    rondel__tf_finish(&failed);
}

void rondel__tf_kernel_run(void *arg, tf_context *context, void *done)
{
    tf_invocation *run = calloc(1, sizeof *run);
    const kernel *self = arg;

    if (!run) {
        abort_without_memory(context, rondel__tf_done_keep(done));
        return;
    }
    run->context = context;
    run->done = rondel__tf_done_keep(done);
    if (self->backward_pass)
        run->backward = rondel__tf_backward(context, self->backward_pass);
    run->request = rondel__tf_submit(run, self->call, !self->ignore_name_scope);
    if (run->request) {
        rondel__tf_await(run, self->urgent);
    } else {
        rondel__tf_finish(run);
        free(run);
    }
}

/* ---- Ranks and sizes, as they are when the graph runs ---- */

/* Saved graphs hold these numbers. */
enum { SIZE, RANK, LOCAL_SIZE, LOCAL_RANK, INCLUDED };

typedef struct query {
    int question;
    int set_id;
} query;

void *rondel__tf_query_create(tf_construction *from)
{
    query *self = allocate_kernel(from, sizeof *self);

    if (self)
        *self = (query){int_attribute(from, "question"),
                        int_attribute(from, "process_set_id")};
    return self;
}

static int32_t answer(int question, const rondel_set *set)
{
    switch (question) {
    case SIZE:
        return set->size;
    case RANK:
        return set->rank;
    case LOCAL_SIZE:
        return rondel_local_size(set->group);
    case LOCAL_RANK:
        return rondel_local_rank(set->group);
    default:
        return set->group != NULL;
    }
}

void rondel__tf_query_run(void *arg, tf_context *context)
{
    const query *self = arg;
    graph_status status = {0};
    int32_t *output = rondel__tf_allocate(context, 0, NULL, 0, &status);
    const char *why;
    const rondel_set *set = rondel_set_acquire(self->set_id, &why);

    if (!set)
        rondel__graph_fail(&status, GRAPH_FAILED_PRECONDITION, "%s", why);
    else if (output)
        *output = answer(self->question, set);
    rondel_set_release(set);
    rondel__tf_report(context, &status);
}

/* ---- Marks and assertions ---- */

void *rondel__tf_mark_create(tf_construction *from)
{
    uint64_t *source = allocate_kernel(from, sizeof *source);

    if (source)
        *source = (uint64_t)int_attribute(from, "source");
    return source;
}

void rondel__tf_step_run(void *source, tf_context *context)
{
    (void)context;
    rondel_steps_report(*(const uint64_t *)source);
}

void rondel__tf_backward_end_run(void *source, tf_context *context)
{
    int number = (int)*(const uint64_t *)source;

    rondel__tf_end_backward(rondel__tf_backward(context, number));
}

void rondel__tf_assertion_run(void *unused, tf_context *context)
{
    graph_status status = {0};
    int64_t bytes, count;
    const char *description = rondel__tf_vector(context, 0, &bytes, &status);
    const double *values = rondel__tf_vector(context, 1, &count, &status);

    (void)unused;
    if (status.code == GRAPH_OK)
        rondel__graph_assert((graph_text){description, bytes}, values, count,
                             &status);
    rondel__tf_report(context, &status);
}
