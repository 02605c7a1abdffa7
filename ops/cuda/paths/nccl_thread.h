/*
 * A thread that makes all of Rondel's NCCL calls, while the progress owner
 * waits for it.
 *
 * NCCL keeps the state of an unfinished call in the calling thread. On an
 * application's thread, that state would clash with the application's own
 * calls.
 */
#ifndef RONDEL_OPS_CUDA_PATHS_NCCL_THREAD_H
#define RONDEL_OPS_CUDA_PATHS_NCCL_THREAD_H

#include "ops/cuda/round/state.h"

/* Starts the thread, and sets cuda->nccl_thread. */
rondel_status rondel__nccl_thread_open(rondel_cuda *cuda);

/* Runs the step on the thread, and passes on any failure and its message. */
rondel_progress rondel__nccl_thread_run(rondel_nccl_thread *self,
                                        rondel_round_step *step,
                                        rondel_round *round);

/* Tells the thread, if there is one, to abort the communicator and exit. That
 * waits for NCCL's kernels, which may be queued behind the caller's work, so
 * this does not wait. Repeat it until it returns true. */
bool rondel__nccl_thread_stop(rondel_cuda *cuda);

/* Stops the thread, if there is one, joins it and frees it. */
void rondel__nccl_thread_close(rondel_cuda *cuda);

#endif
