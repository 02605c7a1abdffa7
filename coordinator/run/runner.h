/* Runs a group's agreed batches in order. For the driver, without the lock. */
#ifndef RONDEL_COORDINATOR_RUN_RUNNER_H
#define RONDEL_COORDINATOR_RUN_RUNNER_H

#include "coordinator/protocol/channel.h"
#include "coordinator/request/queue.h"
#include "coordinator/run/size_exchange.h"
#include "ops/cuda/device.h"

/* A batch, from its start until its requests are told. */
typedef struct rondel_run {
    const rondel_batch *batch;
    rondel_item *const *items;
    uint64_t number;
    uint64_t begin_ns; /* 0 unless the timeline was recording */
    bool fenced;       /* its requests have been given its fence */
} rondel_run;

/* A batch that the GPU path has taken, which frees the planner for the next. */
typedef struct rondel_inflight_batch {
    rondel_run run;
    rondel_batch batch; /* without its spans and flows */
    rondel_item *items[RONDEL_BATCH_SPANS];
} rondel_inflight_batch;

typedef struct rondel_runner {
    rondel_queue *queue;
    const rondel_backend_context *backend_ctx;
    rondel_backend_instance host;
    rondel_cuda *cuda;

    bool running;     /* the planner's latest batch */
    rondel_run run;   /* of that */
    bool on_gpu;      /* it has been given to the GPU path */
    bool ragged;      /* it goes by the census */
    bool halting;     /* it and the trailers wait for their kernels to end */
    uint64_t batches; /* started so far */

    /* Counts of trailers. Host batches wait until all have finished. */
    uint64_t taken, fenced, finished;
    rondel_inflight_batch
        *trailers; /* [RONDEL_GPU_DEPTH], which they take in turn */

    rondel_batch offer; /* the latest */
    rondel_kernel offer_kernel;

    rondel_flow_table table;
    rondel_size_exchange size_exchange;
    rondel_fusion fusion;
} rondel_runner;

size_t rondel__runner_shared_bytes(const rondel_backend_context *backend_ctx);

/* On a zeroed runner. Call rondel__runner_close() whatever it returns. */
rondel_status rondel__runner_open(rondel_runner *runner, rondel_queue *queue,
                                  const rondel_backend_context *backend_ctx,
                                  rondel_cuda *world_cuda);
void rondel__runner_detach(rondel_runner *runner);
void rondel__runner_close(rondel_runner *runner);

/* Take an agreed request, which `absent` ranks have not made. This and the next
 * two need the lock. */
void rondel__runner_add(rondel_runner *runner, rondel_request *request,
                        int absent);

/* If the request is small enough, pack it into a parcel for the channel. It
 * must be this rank's only call in flight. */
bool rondel__runner_pack_eager(rondel_runner *runner, rondel_request *request,
                               rondel_channel *channel);

/* It was agreed, and every rank offered it: complete it from their parcels. */
void rondel__runner_reduce_eager(rondel_runner *runner, rondel_request *request,
                                 const void **eager_payloads);

/* Gives DONE if no batch is ready. After BROKEN, which sets *status and the
 * thread's message, the batch stays until it is dropped. */
rondel_progress rondel__runner_step(rondel_runner *runner,
                                    rondel_status *status);

/* Fail the running batches and all that wait. While kernels may still touch
 * their tensors it either waits, or leaves them for the next call. */
void rondel__runner_fail_all(rondel_runner *runner, const rondel_notice *why,
                             bool wait);

static inline bool rondel__runner_moves_data(const rondel_runner *runner)
{
    return runner->running || runner->finished < runner->taken;
}

static inline bool rondel__runner_has_work(const rondel_runner *runner)
{
    return rondel__runner_moves_data(runner) ||
           !STAILQ_EMPTY(&runner->fusion.queue);
}

#endif
