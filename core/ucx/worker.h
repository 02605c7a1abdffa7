/* A UCX worker and its connections, which all communicators of an engine share.
 */
#ifndef RONDEL_CORE_UCX_WORKER_H
#define RONDEL_CORE_UCX_WORKER_H

#include "core/ucx/descriptors.h"
#include "core/ucx/library.h"

#include <pthread.h>
#include <stdbool.h>
#include <sys/queue.h>

/* UCX matches 64 bits. They hold a communicator, the sender and the tag. */
enum { RONDEL_UCX_SENDER_SHIFT = 16, RONDEL_UCX_COMM_SHIFT = 48 };

#define RONDEL_UCX_TAG_MASK UINT64_C(0xffff)
#define RONDEL_UCX_SENDER_MASK (UINT64_C(0xffffffff) << RONDEL_UCX_SENDER_SHIFT)

typedef struct rondel_ucx_worker rondel_ucx_worker;

typedef struct rondel_ucx_peer {
    rondel_ucx_worker *worker;
    struct ucp_ep *endpoint; /* made when it is first needed */
    bool lost;
} rondel_ucx_peer;

struct rondel_ucx_worker {
    const rondel_ucx *ucx; /* NULL until it is started */
    struct ucp_context *context;
    struct ucp_worker *handle;
    int size;
    int machine_leader;   /* the lowest rank that can share memory with this one
                           */
    char *addresses;      /* of all ranks */
    size_t address_bytes; /* of each */
    char description[160];
    rondel_descriptors descriptors; /* that UCX opened as it started */
    LIST_ENTRY(rondel_ucx_worker) link;

    pthread_mutex_t lock; /* guards what follows, and all calls to UCX */
    int users;
    uint64_t last_comm;
    int first_lost; /* a rank, or -1 */
    SLIST_HEAD(, rondel_ucx_buffers) abandoned;
    rondel_ucx_peer peers[];
};

/* Which networks the worker uses, as UCX's variables name them. */
typedef struct rondel_ucx_network {
    const char *transports, *devices, *families;
    bool is_fixed; /* whatever the user has set */
} rondel_ucx_network;

/* It has one user. Returns NULL if memory is short. */
rondel_ucx_worker *rondel__ucx_worker_create(int size);

/* Load UCX, and listen on the network. */
rondel_status rondel__ucx_worker_start(rondel_ucx_worker *self,
                                       const rondel_ucx_network *network);

/* The last user closes all connections, whatever is still on its way. */
void rondel__ucx_worker_release(rondel_ucx_worker *self);

/* Call `release` after that. If memory is short, it is never called. */
void rondel__ucx_release_later(rondel_ucx_worker *self, void (*release)(void *),
                               void *buffers);

static inline void rondel__ucx_lock(rondel_ucx_worker *self)
{
    pthread_mutex_lock(&self->lock);
    rondel__ucx_capture_log();
}

static inline void rondel__ucx_unlock(rondel_ucx_worker *self)
{
    rondel__ucx_release_log();
    pthread_mutex_unlock(&self->lock);
}

/* ---- Under the lock ---- */

/* Make the peer's endpoint, unless it has one or is lost. */
rondel_status rondel__ucx_connect_peer(rondel_ucx_worker *self, int rank);

void rondel__ucx_lose_peer(rondel_ucx_worker *self, int rank);

/* Make progress until there is none. */
void rondel__ucx_drain(rondel_ucx_worker *self);

#endif
