/* Runs a group's agreed batches in order. For the driver, without the lock. */
#ifndef RONDEL_COORDINATOR_RUNNER_H
#define RONDEL_COORDINATOR_RUNNER_H

#include "coordinator/census.h"
#include "coordinator/channel.h"
#include "ops/backend.h"

typedef struct rondel_path {
    const rondel_backend *backend;
    void *self;
} rondel_path;

typedef struct rondel_runner {
    rondel_group *group;
    rondel_path paths[2]; /* by rondel_memory */

    const rondel_path *running; /* of the planner's latest batch, or NULL */
    bool ragged;                /* it goes by the census */
    bool fenced;                /* its requests have been given its fence */
    uint64_t begin_ns;          /* 0 unless the timeline was recording */
    uint64_t batches;           /* so far */

    rondel_batch offer; /* the latest */
    rondel_kernel offer_kernel;

    rondel_layout layout;
    rondel_census census;
    rondel_planner planner;
} rondel_runner;

size_t rondel__runner_shared_bytes(const rondel_site *site);

/* On a zeroed runner. Call rondel__runner_close() whatever it returns. */
rondel_status rondel__runner_open(rondel_runner *runner, rondel_group *group);
void rondel__runner_detach(rondel_runner *runner);
void rondel__runner_close(rondel_runner *runner);

/* Take an agreed request, which `absent` ranks have not made. This and the next
 * two need the lock. */
void rondel__runner_add(rondel_runner *runner, rondel_request *request,
                        int absent);

/* If the request is small enough, pack it into a parcel for the channel. It
 * must be this rank's only call in flight. */
bool rondel__runner_offer(rondel_runner *runner, rondel_request *request,
                          rondel_channel *channel);

/* It was agreed, and every rank offered it: complete it from their parcels. */
void rondel__runner_accept(rondel_runner *runner, rondel_request *request,
                           const void **parcels);

/* Gives DONE if no batch is ready. After BROKEN, which sets *status and the
 * thread's message, the batch stays until it is dropped. */
rondel_progress rondel__runner_step(rondel_runner *runner,
                                    rondel_status *status);

/* Fail the running batch and all that wait. */
void rondel__runner_drop(rondel_runner *runner, const rondel_notice *why);

static inline bool rondel__runner_has_work(const rondel_runner *runner)
{
    return runner->running || !STAILQ_EMPTY(&runner->planner.queue);
}

#endif
