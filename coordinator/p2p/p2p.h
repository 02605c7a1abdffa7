/*
 * A group's sends and receives, which bypass the negotiation.
 *
 * They use a rendezvous protocol. The sender sends a request to send (RTS) with
 * its tag and signature. The receiver matches that to a receive, compares the
 * signatures, and answers with a clear to send (CTS), which may carry an error.
 * Data follows only a good CTS, in the order of those. So data is always
 * expected, and never waits for the application.
 *
 * Every RTS is answered, even while the group ends. Device tensors are matched
 * in the same way, and device_transfers.h says how they go on from there.
 */
#ifndef RONDEL_COORDINATOR_P2P_P2P_H
#define RONDEL_COORDINATOR_P2P_P2P_H

#include "coordinator/request/queue.h"
#include "ops/cuda/p2p_staging.h"
#include "ops/p2p_backend.h"

/* An RTS that has arrived. It lasts until its CTS is sent. */
typedef struct rondel_rts rondel_rts;
STAILQ_HEAD(rondel_rts_list, rondel_rts);

/* A rank with which device tensors have been matched. */
typedef struct rondel_device_peer rondel_device_peer;

/* One p2p back end, and the frames that wait to be sent through it. */
typedef struct rondel_endpoint {
    rondel_p2p_backend *backend;
    struct rondel_rts_list cts_to_send;
    struct rondel_requests rts_to_send, data_to_send;
    rondel_p2p_staging *staging; /* NULL before the first device tensor */
    rondel_frame held;           /* awaits the GPU, unless its data is NULL */
} rondel_endpoint;

/* Only the progress owner uses it, without the lock. */
typedef struct rondel_p2p {
    rondel_queue *queue;
    const rondel_backend_context *backend_ctx;
    rondel_endpoint endpoints[2]; /* shared memory, and messages if needed */
    int endpoint_count;
    struct rondel_requests unposted;

    /* By peer and tag. An unexpected RTS is in its queue twice: under its
     * sender, and under RONDEL_ANY_RANK. */
    rondel_keyed_queue unmatched, unexpected_rts;
    /* Sends and receives, by peer and by the send's number. */
    rondel_keyed_queue awaiting_cts, awaiting_data;

    struct rondel_rts_list matched_on_device; /* since the last step */
    struct rondel_requests
        awaiting_stream; /* staged sends that have their CTS */
    rondel_device_peer *device_peers;
    size_t pending; /* requests that have been posted */
    uint64_t next_number;
    bool active;     /* it has something to do or to wait for */
    bool awaits_gpu; /* which must be polled */
} rondel_p2p;

/* It must be zeroed. Call rondel__p2p_close() whatever this returns. */
rondel_status rondel__p2p_open(rondel_p2p *p2p, rondel_queue *queue,
                               const rondel_backend_context *backend_ctx);

/* Free on another thread what closing would wait for the GPU to free. Repeat it
 * until it returns true. A peer may need that until the group is over. */
bool rondel__p2p_release(rondel_p2p *p2p);

/* May be repeated. It needs the transport the first time. */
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

/* Returns DONE if it is not active. Once the group has ended, pass the reason:
 * matched requests finish, and the rest fail. BROKEN sets *status and this
 * thread's error message. */
rondel_progress rondel__p2p_step(rondel_p2p *p2p, const rondel_notice *end,
                                 rondel_status *status);

static inline bool rondel__p2p_moves_data(const rondel_p2p *p2p)
{
    return rondel__keyed_first(&p2p->awaiting_data) ||
           !STAILQ_EMPTY(&p2p->endpoints[0].data_to_send) ||
           !STAILQ_EMPTY(&p2p->endpoints[1].data_to_send);
}

/* The group is idle. Returns false until the back ends have paused. */
bool rondel__p2p_pause(rondel_p2p *p2p);

/* Fail all its requests. It must not be stepped again. Unless `wait` is set, it
 * stays active while kernels may touch their tensors: repeat this meanwhile. */
void rondel__p2p_fail_all(rondel_p2p *p2p, const rondel_notice *why, bool wait);

#endif
