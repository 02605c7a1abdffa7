#ifndef RONDEL_TENSORFLOW_GPU_H
#define RONDEL_TENSORFLOW_GPU_H

#include "api.h"

/**
 * Give a stream that follows all work now queued in this thread's CUDA context.
 * It stands in for TensorFlow's own stream, which the C interface hides, and
 * serves until this thread's next call.
 */
void *rondel__tf_follow_gpu(tf_status *status);

#endif
