#include "assertion.h"

#include "context.h"

enum { MESSAGE_BYTES = 2048 };

static tf_assertion_handler *python;

void rondel_tensorflow_set_assertion_handler(tf_assertion_handler *handler)
{
    python = handler;
}

void rondel__tf_assert(tf_text description, const double *values, size_t count,
                       tf_status *status)
{
    char message[MESSAGE_BYTES] = "import rondel.tensorflow to run this graph";

    if (python)
        python(description.data, description.bytes, values, count, message,
               sizeof message);
    if (*message)
        tf.SetStatus(status, TF_FAILED_PRECONDITION, message);
}

void rondel__tf_assertion_run(void *kernel, tf_context *context)
{
    tf_status *status = tf.NewStatus();
    int64_t bytes, count;
    const char *description = rondel__tf_vector(context, 0, &bytes, status);
    const double *values = rondel__tf_vector(context, 1, &count, status);

    (void)kernel;
    if (tf_ok(status))
        rondel__tf_assert((tf_text){description, bytes}, values, count, status);
    if (!tf_ok(status))
        tf.OpKernelContext_Failure(context, status);
    tf.DeleteStatus(status);
}
