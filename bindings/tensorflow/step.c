/* Tells the timeline, from inside a graph, that a training step has ended. */
#include "bindings/steps.h"
#include "kernel.h"

#include <stdlib.h>

void *rondel__tf_step_create(tf_construction *construction)
{
    int32_t *source = calloc(1, sizeof *source);
    tf_status *status = tf.NewStatus();

    if (source)
        tf.OpKernelConstruction_GetAttrInt32(construction, "source", source,
                                             status);
    else
        rondel__tf_blame(status, RONDEL_ERR_NOMEM, "no memory for a kernel");
    if (!tf_ok(status))
        tf.OpKernelConstruction_Failure(construction, status);
    tf.DeleteStatus(status);
    return source;
}

void rondel__tf_step_run(void *source, tf_context *context)
{
    (void)context;
    rondel_steps_report((uint64_t) * (const int32_t *)source);
}
