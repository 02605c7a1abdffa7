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
typedef struct rondel_rts rondel_rts;
STAILQ_HEAD(rondel_rts_list, rondel_rts);

/* What waits to leave by one p2p backend. */
typedef struct rondel_endpoint {
    rondel_p2p_backend *backend;
    struct rondel_rts_list cts_to_send;
    struct rondel_requests rts_to_send, data_to_send;
    rondel_p2p_staging *staging; /* from the first device tensor on */
    rondel_frame held; /* has come, and awaits the GPU; else its data is NULL */
} rondel_endpoint;

/* The driver's, and used without the lock. */
typedef struct rondel_p2p {
    rondel_queue *queue;
    const rondel_backend_context *backend_ctx;
    rondel_endpoint
        endpoints[2]; /* for neighbours, and if need be for the others */
    int endpoint_count;
    struct rondel_requests unposted;
    struct rondel_requests awaiting_cts;  /* sends that await an answer */
    struct rondel_requests unmatched;     /* receives */
    struct rondel_requests awaiting_data; /* receives that await data */
    struct rondel_rts_list unexpected_rts;
    size_t pending; /* requests past `unposted` */
    uint64_t next_number;
    bool active;     /* it has something to do or to wait for */
    bool awaits_gpu; /* which wakes nobody */
} rondel_p2p;

/* On a zeroed courier. Call rondel__p2p_close() whatever it returns. */
rondel_status rondel__p2p_open(rondel_p2p *p2p, rondel_queue *queue,
                               const rondel_backend_context *backend_ctx);

/* May be repeated. It needs MPI the first time. */
void rondel__p2p_close(rondel_p2p *p2p);

/* Take over a list of new requests. */
static inline void rondel__p2p_take(rondel_p2p *p2p,
                                    struct rondel_requests *requests)
{
    if (STAILQ_EMPTY(requests))
        return;
    STAILQ_CONCAT(&p2p->unposted, requests);
    p2p->active = true;
}

/* Gives DONE if it is not active. Once the group has ended, pass the reason:
 * what has been matched finishes, and the rest fails. BROKEN sets *status and
 * the thread's message. */
rondel_progress rondel__p2p_step(rondel_p2p *p2p, const rondel_notice *end,
                                 rondel_status *status);

static inline bool rondel__p2p_moves_data(const rondel_p2p *p2p)
{
    return !STAILQ_EMPTY(&p2p->awaiting_data) ||
           !STAILQ_EMPTY(&p2p->endpoints[0].data_to_send) ||
           !STAILQ_EMPTY(&p2p->endpoints[1].data_to_send);
}

/* Fail all its requests. It must not step again. */
void rondel__p2p_fail_all(rondel_p2p *p2p, const rondel_notice *why);

#endif
