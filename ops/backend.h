/* A data path: a resumable state machine that runs one batch at a time. */
#ifndef RONDEL_OPS_BACKEND_H
#define RONDEL_OPS_BACKEND_H

#include "core/job.h"
#include "core/log.h"
#include "core/node.h"
#include "core/settings.h"
#include "ops/cpu/kernel.h"

/* Where a back end works. It outlives the back end. */
typedef struct rondel_site {
    const rondel_settings *settings;
    const rondel_log *log;
    const rondel_placement *placement;
    const rondel_isa *isa;
    MPI_Comm data;
    rondel_node *node;
    bool segment;       /* the node's ranks, more than one, share its memory */
    bool shared;        /* all ranks are on one node, and share its segment */
    size_t chunk_bytes; /* the same on all ranks */
} rondel_site;

typedef enum rondel_progress {
    RONDEL_MOVED,   /* did some work; poll again */
    RONDEL_BLOCKED, /* a peer will call rondel__node_notify() */
    RONDEL_POLLING, /* waits for something that wakes nobody */
    RONDEL_DONE,
    RONDEL_REFUSED, /* fails alike on all ranks, with no buffer changed */
    RONDEL_BROKEN   /* failed here alone; the group cannot go on */
} rondel_progress;

/* Called by one thread at a time, though not always the same one. Only open
 * and close may wait for long, and no call waits for a peer. */
typedef struct rondel_backend {
    const char *name;
    /* Bytes of each rank's part of the segment that open() will carve. May be
     * NULL. The site has no node yet. */
    size_t (*shared_bytes)(const rondel_site *site);
    rondel_status (*open)(const rondel_site *site, void **self);

    /* The batch is borrowed until poll() ends it, or cancel() returns. */
    void (*start)(void *self, const rondel_batch *batch);
    /* Does a bounded piece of work. The last two outcomes set *status and the
     * thread's message. After the last three, tensors are no longer touched. */
    rondel_progress (*poll)(void *self, rondel_status *status);
    /* The group is broken: stop touching the batch's tensors. May be NULL. */
    void (*cancel)(void *self);

    /* Once the batch's last kernel is queued, a token for
     * rondel__cuda_order_stream(), valid until the next start(); NULL before.
     * May be NULL. */
    void *(*fence)(void *self);

    /* No batch will follow: let go of the peers' resources. Unless the group
     * broke, every rank does so before any closes. May be NULL. */
    void (*detach)(void *self);
    void (*close)(void *self);
} rondel_backend;

extern const rondel_backend rondel__backend_shm;  /* needs site->shared */
extern const rondel_backend rondel__backend_mpi;  /* works anywhere */
extern const rondel_backend rondel__backend_cuda; /* device tensors */

#endif
