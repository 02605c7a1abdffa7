/*
 * A group's sends and receives, which bypass the negotiation.
 *
 * A sender makes an *offer* with its tag and signature. The receiver matches
 * it, compares the signatures and *answers*. Only after a good answer does the
 * data follow, in the order of the answers. So data is always expected, and
 * never waits for the application. Every offer is answered, also while the
 * group ends. To keep that true of device tensors, a request is not looked at,
 * and nor are later ones, until its stream has come to it.
 */
#ifndef RONDEL_COORDINATOR_P2P_P2P_H
#define RONDEL_COORDINATOR_P2P_P2P_H

#include "coordinator/request/queue.h"
#include "ops/cuda/p2p_staging.h"
#include "ops/p2p_backend.h"

/* An offer that has arrived, until it has been answered. */
typedef struct rondel_offer rondel_offer;
STAILQ_HEAD(rondel_offers, rondel_offer);

/* What waits to leave by one p2p backend. */
typedef struct rondel_dock {
    rondel_p2p_backend *backend;
    struct rondel_offers answers;
    struct rondel_requests unoffered, accepted;
    rondel_p2p_staging *staging; /* from the first device tensor on */
    rondel_frame held; /* has come, and awaits the GPU; else its data is NULL */
} rondel_dock;

/* The driver's, and used without the lock. */
typedef struct rondel_courier {
    rondel_queue *queue;
    const rondel_backend_context *backend_ctx;
    rondel_dock docks[2]; /* for neighbours, and if need be for the others */
    int dock_count;
    struct rondel_requests fresh;
    struct rondel_requests offered;   /* sends that await an answer */
    struct rondel_requests unmatched; /* receives */
    struct rondel_requests arriving;  /* receives that await data */
    struct rondel_offers unclaimed;
    size_t pending; /* requests past `fresh` */
    uint64_t next_number;
    bool active;     /* it has something to do or to wait for */
    bool awaits_gpu; /* which wakes nobody */
} rondel_courier;

/* On a zeroed courier. Call rondel__courier_close() whatever it returns. */
rondel_status rondel__courier_open(rondel_courier *courier, rondel_queue *queue,
                                   const rondel_backend_context *backend_ctx);

/* May be repeated. It needs MPI the first time. */
void rondel__courier_close(rondel_courier *courier);

/* Take over a list of new requests. */
static inline void rondel__courier_take(rondel_courier *courier,
                                        struct rondel_requests *requests)
{
    if (STAILQ_EMPTY(requests))
        return;
    STAILQ_CONCAT(&courier->fresh, requests);
    courier->active = true;
}

/* Gives DONE if it is not active. Once the group has ended, pass the reason:
 * what has been matched finishes, and the rest fails. BROKEN sets *status and
 * the thread's message. */
rondel_progress rondel__courier_step(rondel_courier *courier,
                                     const rondel_notice *end,
                                     rondel_status *status);

static inline bool rondel__courier_moves_data(const rondel_courier *courier)
{
    return !STAILQ_EMPTY(&courier->arriving) ||
           !STAILQ_EMPTY(&courier->docks[0].accepted) ||
           !STAILQ_EMPTY(&courier->docks[1].accepted);
}

/* Fail all its requests. It must not step again. */
void rondel__courier_drop(rondel_courier *courier, const rondel_notice *why);

#endif
