/*
 * A blocking NCCL communicator.
 *
 * NCCL waits for its peers when a communicator is made, and again whenever a
 * call is the first to need some connection. Such work runs as a *job* on a
 * thread of its own. Other calls are launched from the calling thread.
 *
 * One thread at a time may launch or poll, with the GPU's context current.
 */
#ifndef RONDEL_OPS_CUDA_NCCL_COMMUNICATOR_H
#define RONDEL_OPS_CUDA_NCCL_COMMUNICATOR_H

#include "ops/cuda/nccl/launch.h"
#include "ops/cuda/nccl/window.h"

typedef struct rondel_communicator rondel_communicator;

/* Starts the job that connects the ranks. NCCL sets no time limit on that, and
 * only a non-blocking communicator can be aborted meanwhile. So first open a
 * `probe`, which is non-blocking and takes no launches, unless these ranks are
 * known to reach each other. */
rondel_status rondel__communicator_open(const rondel_gpu *gpu,
                                        const rondel_nccl *nccl,
                                        const rondel_nccl_id *id, int rank,
                                        int size, bool probe,
                                        rondel_communicator **out);

/* An abort needs no peer, but waits for queued kernels. So unless `wait` is
 * set, repeat this until it returns true. Set `idle` if no launch has failed
 * and none is unfinished. Another thread may be launching, and then fails. */
bool rondel__communicator_abort(rondel_communicator *self, bool idle,
                                bool wait);

/* Aborts it, if that has not been done, and frees it. NULL is ignored. */
void rondel__communicator_close(rondel_communicator *self);

/* Returns RONDEL_PENDING while a job runs, and then its result. */
rondel_status rondel__communicator_poll(rondel_communicator *self);

/* Reports a failure of kernels that were launched earlier. */
rondel_status rondel__communicator_check(rondel_communicator *self);

/* Tells whether the launch needs no job. Once true, that stays so. Any thread
 * may ask. It frees the launch's calls. */
bool rondel__communicator_is_connected(rondel_communicator *self,
                                       rondel_nccl_launch *launch);

/* Queues the calls on the stream, and frees them. After RONDEL_PENDING a job is
 * doing that, so poll before queueing anything else on the stream. */
rondel_status rondel__communicator_launch(rondel_communicator *self,
                                          rondel_nccl_launch *launch,
                                          CUstream stream);

/* These start jobs, which all ranks must do in one order. The end of the
 * communicator deregisters what is left. */
rondel_status rondel__communicator_register(rondel_communicator *self,
                                            rondel_window *window);
rondel_status rondel__communicator_deregister(rondel_communicator *self,
                                              rondel_window *window);

enum { RONDEL_MOST_WINDOWS = 256 }; /* that are registered at a time */

#endif
