/* The frames of sends and receives. Each has a header and, on the next cache
 * line, a body. */
#ifndef RONDEL_COORDINATOR_P2P_FRAME_H
#define RONDEL_COORDINATOR_P2P_FRAME_H

#include "coordinator/p2p/p2p.h"

#include <string.h>

typedef enum rondel_frame_type {
    RONDEL_FRAME_RTS = 1, /* The body is the signature. */
    RONDEL_FRAME_CTS,     /* The body is any error message. */
    RONDEL_FRAME_DATA,
    /* The rest concern device tensors that go directly. */
    RONDEL_FRAME_SETUP,     /* The body is a pair's message. */
    RONDEL_FRAME_PROPOSAL,  /* It replaces a good CTS. The body is a stamp. */
    RONDEL_FRAME_AGREEMENT, /* It answers that. The body is a stamp. */
} rondel_frame_type;

enum { RONDEL_FRAME_BODY_AT = 64 };

typedef struct rondel_frame_header {
    rondel_frame_type type;
    rondel_status status;
    uint64_t number;
    int64_t tag;
} rondel_frame_header;

/* Returns false if there is no buffer for it yet. */
static inline bool rondel__frame_write(rondel_endpoint *endpoint, int peer,
                                       rondel_frame_header head,
                                       rondel_bytes body)
{
    rondel_p2p_backend *backend = endpoint->backend;
    char *frame = backend->ops->claim(backend);

    if (!frame)
        return false;
    memcpy(frame, &head, sizeof head);
    memcpy(frame + RONDEL_FRAME_BODY_AT, body.data, body.size);
    backend->ops->send(backend, peer, RONDEL_FRAME_BODY_AT + body.size);
    return true;
}

static inline rondel_status rondel__frame_unexpected(const rondel_p2p *p2p,
                                                     int peer)
{
    return rondel__fail(RONDEL_ERR_PROTOCOL,
                        "rank %d sent a frame that nothing here expects",
                        p2p->queue->placement->world_rank[peer]);
}

#endif
