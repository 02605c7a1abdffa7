/* A path for host tensors: a resumable state machine that runs one batch at a
 * time. */
#ifndef RONDEL_OPS_BACKEND_H
#define RONDEL_OPS_BACKEND_H

#include "core/net/job.h"
#include "core/node/segment.h"
#include "core/util/log.h"
#include "core/util/settings.h"
#include "ops/cpu/kernel.h"

/* Where a back end works. It outlives the back end. */
typedef struct rondel_backend_context {
    const rondel_settings *settings;
    const rondel_log *log;
    const rondel_placement *placement;
    const rondel_isa *isa;
    rondel_comm *data;
    const uint16_t *tags; /* by rank: the first of the group's; see job.h */
    rondel_segment *node;
    bool segment;       /* the node's ranks, more than one, share its memory */
    bool shared;        /* all ranks are on one node, and share its segment */
    bool shm;           /* the same, and host tensors go through it */
    size_t chunk_bytes; /* the same on all ranks */
} rondel_backend_context;

/* The tag under which a rank receives one kind of the group's messages. */
static inline int rondel__backend_tag(const rondel_backend_context *ctx,
                                      int rank, int kind)
{
    return ctx->tags[rank] + kind;
}

/* A rank's place in the site's node; -1 unless this rank can reach it there. */
static inline int rondel__backend_local_rank(const rondel_backend_context *ctx,
                                             int rank)
{
    if (ctx->segment)
        return rondel__placement_local(ctx->placement, rank);
    return rank == ctx->placement->rank ? 0 : -1;
}

/* The first four are in order of urgency. */
typedef enum rondel_progress {
    RONDEL_MOVED,   /* did some work; poll again */
    RONDEL_POLLING, /* waits for something that wakes nobody */
    RONDEL_BLOCKED, /* a peer will call rondel__segment_notify() */
    RONDEL_DONE,
    RONDEL_REFUSED, /* a GPU batch fails alike on all ranks, changing nothing */
    RONDEL_BROKEN   /* failed here alone; the group cannot go on */
} rondel_progress;

/* Of two things that are polled together. Neither may be REFUSED. */
static inline rondel_progress rondel__progress_of_both(rondel_progress a,
                                                       rondel_progress b)
{
    if (a == RONDEL_BROKEN || b == RONDEL_BROKEN)
        return RONDEL_BROKEN;
    return a < b ? a : b;
}

/* Called by one thread at a time, though not always the same one. Only open
 * and close may wait for long, and no call waits for a peer. */
typedef struct rondel_backend {
    const char *name;
    /* Bytes of each rank's part of the segment that open() will carve. The
     * site has no node yet. */
    size_t (*shared_bytes)(const rondel_backend_context *ctx);
    rondel_status (*open)(const rondel_backend_context *ctx, void **self);

    /* The batch is borrowed until poll() ends it, or cancel() returns. */
    void (*start)(void *self, const rondel_batch *batch);
    /* Does a bounded piece of work, and never refuses. BROKEN sets *status and
     * the thread's message. */
    rondel_progress (*poll)(void *self, rondel_status *status);
    /* The group is broken: stop touching the batch's tensors. May be NULL. */
    void (*cancel)(void *self);

    void (*close)(void *self);
} rondel_backend;

extern const rondel_backend rondel__backend_shm; /* needs site->shm */
extern const rondel_backend rondel__backend_mpi; /* works anywhere */

/* A back end that is open. */
typedef struct rondel_backend_instance {
    const rondel_backend *backend;
    void *self;
} rondel_backend_instance;

#endif
