/* One run of a collective's kernel, and the call that its inputs ask for. */
#ifndef RONDEL_TENSORFLOW_JOB_H
#define RONDEL_TENSORFLOW_JOB_H

#include "call.h"
#include "done.h"

/* Once the call is submitted, only the engine's calls back may touch this. */
typedef struct tf_job {
    tf_context *context;
    tf_status *status;
    tf_done done;
    int64_t *rows; /* the output: for each tensor, the rows from each rank */
    int ranks;
    void *gpu; /* the CUDA context, if the tensors are in device memory */
} tf_job;

/*
 * A collective's inputs are its tensors, its label, and then its scales or its
 * splits if it has any. Its outputs are its tensors, and then the rows that
 * came from each rank if it COLLECTS.
 */
static inline int rondel__tf_extra_inputs(tf_collective collective)
{
    return rondel__tf_traits(collective) & (REDUCES | SPLITS) ? 2 : 1;
}

/**
 * Complete the call that the attributes began, and submit it. Gives NULL if it
 * has failed at once.
 *
 * @param scoped  Whether the node's name scope goes in front of the label.
 */
rondel_request *rondel__tf_job_submit(tf_job *job, tf_call call, bool scoped);

#endif
