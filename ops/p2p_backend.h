/*
 * Frames from one rank of a group to another, in order for each pair. It has a
 * fixed number of buffers, is used by one thread at a time, and never waits.
 */
#ifndef RONDEL_OPS_P2P_BACKEND_H
#define RONDEL_OPS_P2P_BACKEND_H

#include "ops/backend.h"

typedef struct rondel_p2p_backend rondel_p2p_backend;

typedef struct rondel_frame {
    int peer;
    char *data; /* aligned to a line */
    size_t size;
} rondel_frame;

typedef struct rondel_p2p_ops {
    const char *name;
    /* Room for the next frame to go, or NULL for now; then send it. */
    char *(*claim)(rondel_p2p_backend *backend);
    void (*send)(rondel_p2p_backend *backend, int peer, size_t bytes);
    /* The next frame that has come, if any; then give its buffer back. */
    bool (*peek)(rondel_p2p_backend *backend, rondel_frame *frame);
    void (*consume)(rondel_p2p_backend *backend);
    void (*close)(rondel_p2p_backend *backend);
} rondel_p2p_ops;

struct rondel_p2p_backend {
    const rondel_p2p_ops *ops;
    size_t frame_bytes; /* the most in one frame; 8 KiB or more */
    bool busy;          /* frames leave only if peek() goes on being called */
    rondel_error error; /* nothing moves after the first */
};

/* To this rank and its neighbours; see rondel__backend_local_rank(). Every
 * arrival, and every buffer that comes free, brings a rondel__segment_notify().
 */
size_t rondel__shm_p2p_bytes(void);
rondel_status rondel__shm_p2p_open(const rondel_backend_context *ctx,
                                   rondel_p2p_backend **backend);

/* To any rank. */
rondel_status rondel__mpi_p2p_open(const rondel_backend_context *ctx,
                                   rondel_p2p_backend **backend);

#endif
