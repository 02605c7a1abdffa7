/* The interface of a back end for sends and receives. It carries frames between
 * two ranks of a group, in order for each pair. It has a fixed number of
 * buffers, is used by one thread at a time, and never waits. */
#ifndef RONDEL_OPS_P2P_BACKEND_H
#define RONDEL_OPS_P2P_BACKEND_H

#include "ops/backend.h"

typedef struct rondel_p2p_backend rondel_p2p_backend;

typedef struct rondel_frame {
    int peer;
    char *data; /* aligned to a cache line */
    size_t size;
} rondel_frame;

typedef struct rondel_p2p_ops {
    const char *name;
    /* Claim a buffer, which is NULL while none is free, fill it and send it. */
    char *(*claim)(rondel_p2p_backend *backend);
    void (*send)(rondel_p2p_backend *backend, int peer, size_t bytes);
    /* Peek at the next received frame, if any, and consume it after reading. */
    bool (*peek)(rondel_p2p_backend *backend, rondel_frame *frame);
    void (*consume)(rondel_p2p_backend *backend);
    void (*close)(void *backend);
    /* Optional: give up the posted receives until peek() finds a frame. Returns
     * false until they have ended, or if a frame has arrived. */
    bool (*pause)(rondel_p2p_backend *backend);
} rondel_p2p_ops;

struct rondel_p2p_backend {
    const rondel_p2p_ops *ops;
    size_t frame_bytes; /* the most in one frame; 8 KiB or more */
    bool busy;          /* Sends are in flight, and need calls of peek(). */
    rondel_error error; /* Nothing moves after the first error. */
};

/* This one reaches the ranks that share this rank's segment. It calls
 * rondel__segment_notify() for every frame and every freed buffer. */
size_t rondel__shm_p2p_bytes(void);
rondel_status rondel__shm_p2p_open(const rondel_backend_context *ctx,
                                   rondel_p2p_backend **backend);

/* This one reaches any rank. */
rondel_status rondel__mpi_p2p_open(const rondel_backend_context *ctx,
                                   rondel_p2p_backend **backend);

#endif
