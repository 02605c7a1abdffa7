/* The kernels of the collectives, the questions about a rank and step marks. */
#ifndef RONDEL_TENSORFLOW_KERNEL_H
#define RONDEL_TENSORFLOW_KERNEL_H

#include "call.h"

/** Read the attributes into a new kernel, which free() deletes. */
void *rondel__tf_kernel_create(tf_construction *construction,
                               tf_collective collective, bool gpu);

/** Submit the call. `done` runs on the engine's thread when it completes. */
tf_async_function rondel__tf_kernel_run;

tf_create_function rondel__tf_query_create;
tf_compute_function rondel__tf_query_run;

tf_create_function rondel__tf_step_create;
tf_compute_function rondel__tf_step_run;

#endif
