/* The interface of a back end for host tensors: a resumable state machine that
 * runs one batch at a time. */
#ifndef RONDEL_OPS_BACKEND_H
#define RONDEL_OPS_BACKEND_H

#include "core/net/job.h"
#include "core/node/heap.h"
#include "core/node/segment.h"
#include "core/util/log.h"
#include "core/util/settings.h"
#include "ops/batch.h"

/* What a group gives its back ends to work with. It outlives them. */
typedef struct rondel_backend_context {
    const rondel_settings *settings;
    const rondel_log *log;
    const rondel_placement *placement, *world;
    const rondel_isa *isa;
    rondel_comm *data;
    const uint16_t *tags; /* by rank: the group's first tag; see job.h */
    /* It is shared if `node_shares_segment` is set, and otherwise private. */
    rondel_segment *segment;
    rondel_heap *heap;        /* the engine's, or NULL */
    bool node_shares_segment; /* The node has several ranks, all mapping it. */
    /* The whole group is on this node, so collectives use the shm back end. */
    bool shm_collectives;
    size_t chunk_bytes; /* the same on all ranks */
} rondel_backend_context;

/* Returns the tag with which a rank receives one kind of message. */
static inline int rondel__backend_tag(const rondel_backend_context *ctx,
                                      int rank, int kind)
{
    return ctx->tags[rank] + kind;
}

/* Returns a rank's index in this rank's segment, or -1 if it has none. */
static inline int rondel__backend_local_rank(const rondel_backend_context *ctx,
                                             int rank)
{
    if (ctx->node_shares_segment)
        return rondel__placement_local(ctx->placement, rank);
    return rank == ctx->placement->rank ? 0 : -1;
}

/* The result of a poll. The first four are in order of urgency. */
typedef enum rondel_progress {
    RONDEL_MOVED,   /* It did some work, so poll again. */
    RONDEL_POLLING, /* It waits for something that wakes nobody. */
    RONDEL_BLOCKED, /* It waits for a peer's rondel__segment_notify(). */
    RONDEL_DONE,
    RONDEL_REFUSED, /* A GPU batch failed on all ranks, and changed nothing. */
    RONDEL_BROKEN   /* It failed on this rank, so the group cannot go on. */
} rondel_progress;

/* Combines the results of two polls. Neither may be REFUSED. */
static inline rondel_progress rondel__progress_of_both(rondel_progress a,
                                                       rondel_progress b)
{
    if (a == RONDEL_BROKEN || b == RONDEL_BROKEN)
        return RONDEL_BROKEN;
    return a < b ? a : b;
}

/* One thread at a time calls these, though not always the same one. Only open
 * and close may take long, and no call waits for a peer. */
typedef struct rondel_backend {
    const char *name;
    /* Returns the bytes that open() will reserve in each rank's part of the
     * segment. The context has no segment yet. */
    size_t (*shared_bytes)(const rondel_backend_context *ctx);
    rondel_status (*open)(const rondel_backend_context *ctx, void **self);

    /* The batch is borrowed until poll() ends it, or cancel() returns. */
    void (*start)(void *self, const rondel_batch *batch);
    /* Does a bounded piece of work, and never refuses. BROKEN sets *status and
     * the thread's message. */
    rondel_progress (*poll)(void *self, rondel_status *status);
    /* Stops touching the batch's tensors after a failure. It may be NULL. */
    void (*cancel)(void *self);

    /* These two are NULL unless peers may work on this rank's tensors. The
     * first counts such bytes in the batch that has just ended. The second ends
     * that work for good once the group is broken, and may wait briefly. */
    uint64_t (*zero_copy_bytes)(const void *self);
    void (*withdraw)(void *self);

    void (*close)(void *self);
} rondel_backend;

extern const rondel_backend rondel__backend_shm; /* needs shm_collectives */
extern const rondel_backend rondel__backend_mpi; /* works anywhere */

/* A back end that is open. */
typedef struct rondel_backend_instance {
    const rondel_backend *backend;
    void *self;
} rondel_backend_instance;

#endif
