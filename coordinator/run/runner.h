/*
 * Runs a group's agreed batches in order, on the host back end or the GPU path.
 * Only the progress owner uses it, without the lock unless stated otherwise.
 */
#ifndef RONDEL_COORDINATOR_RUN_RUNNER_H
#define RONDEL_COORDINATOR_RUN_RUNNER_H

#include "coordinator/protocol/channel.h"
#include "coordinator/request/queue.h"
#include "coordinator/run/size_exchange.h"
#include "ops/cuda/device.h"

/* A batch, from its start until its requests complete. */
typedef struct rondel_run {
    const rondel_batch *batch;
    rondel_item *const *items;
    uint64_t number;
    uint64_t begin_ns; /* 0 unless the timeline was recording */
    uint64_t zero_copy_bytes;
    bool fenced; /* its requests have been given its fence */
} rondel_run;

/* A copy of a batch that the GPU path has taken, so that fusion can form the
 * next one meanwhile. */
typedef struct rondel_inflight_batch {
    rondel_run run;     /* without its items */
    rondel_batch batch; /* without its spans and flows */
    struct rondel_items items;
} rondel_inflight_batch;

typedef struct rondel_runner {
    rondel_queue *queue;
    const rondel_backend_context *backend_ctx;
    rondel_backend_instance host, adasum;
    rondel_cuda *cuda;

    bool running;   /* fusion's latest batch is running */
    rondel_run run; /* of that batch */
    bool on_gpu;    /* it has been given to the GPU path */
    const rondel_backend_instance *on_host; /* or else to this */
    bool ragged;                            /* it needs a size exchange */
    bool halting;     /* failed batches wait for their kernels */
    uint64_t batches; /* started so far */

    /* How many GPU batches have got this far. A host batch waits until all are
     * fenced, since until then they may use the host back end. */
    uint64_t taken, fenced, finished;
    rondel_inflight_batch *inflight; /* a ring of RONDEL_GPU_INFLIGHT */
    rondel_item **ending;            /* room for the items of one of them */

    /* These have failed after an early launch, and wait for their kernels. */
    struct rondel_requests cancelled;
    bool gpu_aborted;

    rondel_batch eager_batch; /* the latest that was packed */
    rondel_kernel eager_kernel;
    bool eager_place; /* its place was packed, and not its data */

    rondel_flow_table table;
    rondel_size_exchange size_exchange;
    rondel_fusion fusion;
} rondel_runner;

size_t rondel__runner_shared_bytes(const rondel_backend_context *backend_ctx);

/* The runner must be zeroed. Call rondel__runner_close() whatever this returns.
 * `world_cuda` is NULL for the world. */
rondel_status rondel__runner_open(rondel_runner *runner, rondel_queue *queue,
                                  const rondel_backend_context *backend_ctx,
                                  rondel_cuda *world_cuda);
void rondel__runner_close(rondel_runner *runner);

/* Add an agreed request, which `absent` ranks have not made. This function and
 * the next four need the lock. */
void rondel__runner_add(rondel_runner *runner, rondel_request *request,
                        int absent);

/* Fail a request that has not been added. */
void rondel__runner_reject(rondel_runner *runner, rondel_request *request,
                           rondel_status status, const char *message);

/* The eager path: if the request is small enough, pack its data to travel with
 * its report, or else the place of its shared tensor. It must be this rank's
 * only call in flight. */
bool rondel__runner_pack_eager(rondel_runner *runner, rondel_request *request,
                               rondel_channel *channel);

/* The same for a request whose data this kernel has packed already. */
void rondel__runner_adopt_eager(rondel_runner *runner, rondel_request *request,
                                const rondel_kernel *kernel);

/* Complete or add an agreed request, with the eager payloads of all ranks. */
void rondel__runner_run_eager(rondel_runner *runner, rondel_request *request,
                              const void **eager_payloads);

/* Returns DONE if no batch is ready. BROKEN sets *status and this thread's
 * error message, and the batch stays until rondel__runner_fail_all(). */
rondel_progress rondel__runner_step(rondel_runner *runner,
                                    rondel_status *status);

/* Keep the peers away from this rank's shared tensors. Call this when the group
 * breaks, before any request fails. */
void rondel__runner_withdraw(rondel_runner *runner);

/* Fail the running and the queued batches. If kernels may still touch their
 * tensors, it either waits for those or leaves the batches for the next
 * call. */
void rondel__runner_fail_all(rondel_runner *runner, const rondel_notice *why,
                             bool wait);

/* A batch that is fenced does not count: nobody waits for this rank's host. */
static inline bool rondel__runner_moves_data(const rondel_runner *runner)
{
    return runner->running || runner->fenced < runner->taken;
}

/* Whether the next step aborts the GPU path, to end launches that have failed.
 */
static inline bool rondel__runner_cancels_next(const rondel_runner *runner)
{
    return !STAILQ_EMPTY(&runner->cancelled) && !runner->running &&
           runner->finished == runner->taken &&
           STAILQ_EMPTY(&runner->fusion.queue);
}

static inline bool rondel__runner_has_work(const rondel_runner *runner)
{
    return runner->running || runner->finished < runner->taken ||
           !STAILQ_EMPTY(&runner->cancelled) ||
           !STAILQ_EMPTY(&runner->fusion.queue);
}

#endif
