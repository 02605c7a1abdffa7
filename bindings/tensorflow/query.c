/* Ranks and sizes as they are when a graph runs, not when it was traced. */
#include "context.h"
#include "kernel.h"

#include <stdlib.h>

/* Saved graphs hold these numbers. */
enum { SIZE, RANK, LOCAL_SIZE, LOCAL_RANK, INCLUDED };

typedef struct query {
    int32_t question;
    int32_t set_id;
} query;

void *rondel__tf_query_create(tf_construction *construction)
{
    query *self = calloc(1, sizeof *self);
    tf_status *status = tf.NewStatus();

    if (self)
        tf.OpKernelConstruction_GetAttrInt32(construction, "question",
                                             &self->question, status);
    else
        rondel__tf_blame(status, RONDEL_ERR_NOMEM, "no memory for a kernel");
    if (self && tf_ok(status))
        tf.OpKernelConstruction_GetAttrInt32(construction, "process_set_id",
                                             &self->set_id, status);
    if (!tf_ok(status))
        tf.OpKernelConstruction_Failure(construction, status);
    tf.DeleteStatus(status);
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
    tf_status *status = tf.NewStatus();
    int32_t *output = rondel__tf_allocate(context, 0, NULL, 0, status);
    const char *why;
    const rondel_set *set = rondel_set_acquire(self->set_id, &why);

    if (!set)
        rondel__tf_fail(status, TF_FAILED_PRECONDITION, "%s", why);
    else if (output)
        *output = answer(self->question, set);
    rondel_set_release(set);
    if (!tf_ok(status))
        tf.OpKernelContext_Failure(context, status);
    tf.DeleteStatus(status);
}
