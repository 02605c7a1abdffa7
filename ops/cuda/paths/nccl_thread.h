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

rondel_status rondel__nccl_thread_open(rondel_cuda *cuda,
                                       rondel_nccl_thread **out);

/* Runs the step on the thread, and passes on any failure and its message. */
rondel_progress rondel__nccl_thread_run(rondel_nccl_thread *self,
                                        rondel_round_step *step,
                                        rondel_round *round);

/* Tells the thread to call `undo` and exit, without waiting for it. It runs no
 * more steps. Returns true once it is done, and may be repeated until then. */
bool rondel__nccl_thread_stop(rondel_nccl_thread *self,
                              void (*undo)(rondel_cuda *cuda));

/* Joins a thread that has been told to stop, and frees it. */
void rondel__nccl_thread_close(rondel_nccl_thread *self);

#endif
