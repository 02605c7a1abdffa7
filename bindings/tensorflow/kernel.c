#include "kernel.h"

#include "job.h"

#include <stdlib.h>

/* An urgent call does the engine's work for this long, which spares a small
 * one two changes of thread. Waiting to the end could deadlock. */
enum { URGENT_WAIT_NS = 200 * 1000 };

typedef struct kernel {
    tf_call call; /* what the attributes say */
    unsigned char ignore_name_scope;
    unsigned char urgent;
} kernel;

/* ---- Attributes ---- */

static void read_attributes(kernel *self, tf_construction *from,
                            tf_status *status)
{
    unsigned traits = rondel__tf_traits(self->call.collective);
    int32_t compression = RONDEL_COMPRESS_NONE;
    const struct {
        const char *name;
        int32_t *value;
        bool wanted;
    } numbers[] = {{"process_set_id", &self->call.set_id, true},
                   {"reduction", &self->call.reduction, traits & REDUCES},
                   {"compression", &compression, traits & REDUCES},
                   {"root_rank", &self->call.root, traits & ROOTED}};

    tf.OpKernelConstruction_GetAttrBool(from, "urgent", &self->urgent, status);
    if (tf_ok(status))
        tf.OpKernelConstruction_GetAttrBool(from, "ignore_name_scope",
                                            &self->ignore_name_scope, status);
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
        if (numbers[i].wanted && tf_ok(status))
            tf.OpKernelConstruction_GetAttrInt32(from, numbers[i].name,
                                                 numbers[i].value, status);
    self->call.options.compression = (rondel_compression)compression;
}

void *rondel__tf_kernel_create(tf_construction *construction,
                               tf_collective collective, bool gpu)
{
    kernel *self = calloc(1, sizeof *self);
    tf_status *status = tf.NewStatus();

    if (self) {
        self->call.collective = collective;
        self->call.options = (rondel_options)RONDEL_OPTIONS_INIT;
        if (gpu && (rondel__tf_traits(collective) & (MOVES | ON_HOST)) == MOVES)
            self->call.options.memory = RONDEL_CUDA;
        read_attributes(self, construction, status);
    } else {
        rondel__tf_blame(status, RONDEL_ERR_NOMEM, "no memory for a kernel");
    }
    if (!tf_ok(status))
        tf.OpKernelConstruction_Failure(construction, status);
    tf.DeleteStatus(status);
    return self;
}

/* ---- Running ---- */

static void finish(tf_job *job)
{
    if (!tf_ok(job->status))
        tf.OpKernelContext_Failure(job->context, job->status);
    tf.DeleteStatus(job->status);
    rondel__tf_done_run(&job->done);
}

static void complete(rondel_request *request, rondel_status result, void *arg)
{
    tf_job *job = arg;

    rondel__tf_blame(job->status, result, rondel_request_error(request));
    rondel_release(request);
    finish(job);
    free(job);
}

/* With no job there is no way to wait, or to make the call that peers expect.
 */
static void give_up(tf_job *job)
{
    static const char reason[] = "no memory to run a TensorFlow op";
    const char *why;
    const rondel_set *world = rondel_set_acquire(RONDEL_GLOBAL_SET, &why);

    if (world)
        rondel_abort(world->engine, reason);
    rondel_set_release(world);
    rondel__tf_blame(job->status, RONDEL_ERR_NOMEM, reason);
    finish(job);
}

void rondel__tf_kernel_run(void *arg, tf_context *context, void *done)
{
    tf_job begun = {context, tf.NewStatus(),
                    .done = rondel__tf_done_keep(done)};
    tf_job *job = malloc(sizeof *job);
    const kernel *self = arg;
    rondel_request *request;

    if (!job) {
        give_up(&begun);
        return;
    }
    *job = begun;
    request = rondel__tf_job_submit(job, self->call, !self->ignore_name_scope);
    if (!request) {
        finish(job);
        free(job);
    } else if ((self->urgent &&
                rondel_wait_for(request, URGENT_WAIT_NS) == RONDEL_OK) ||
               rondel_on_done(request, complete, job) != RONDEL_OK) {
        complete(request, rondel_wait(request), job);
    }
}
