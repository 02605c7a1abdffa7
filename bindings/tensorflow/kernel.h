/* The kernels of all ops: collectives, queries, marks and assertions. */
#ifndef RONDEL_BINDINGS_TENSORFLOW_KERNEL_H
#define RONDEL_BINDINGS_TENSORFLOW_KERNEL_H

#include "api.h"

/** Read the attributes into a new kernel, which free() deletes. */
void *rondel__tf_kernel_create(tf_construction *from, call_kind collective,
                               bool gpu);

/** Submit the call. completion.h says when `done` runs. */
tf_async_function rondel__tf_kernel_run;

tf_create_function rondel__tf_query_create;
tf_compute_function rondel__tf_query_run;

tf_create_function rondel__tf_mark_create;
tf_compute_function rondel__tf_step_run;
tf_compute_function rondel__tf_backward_end_run;

tf_compute_function rondel__tf_assertion_run;

#endif
