/*
 * Blocking agreements and messages among some ranks, for setting things up.
 *
 * A collective of the transport would need a communicator, and making one waits
 * for ever if a rank has gone. So the members send messages up a tree to the
 * first member, the root, and its result comes back down.
 *
 * A member whose wait fails *abandons* the bootstrap. The members may then be
 * out of step, so all its later agreements with that key fail at once.
 */
#ifndef RONDEL_CORE_NET_BOOTSTRAP_H
#define RONDEL_CORE_NET_BOOTSTRAP_H

#include "core/net/placement.h"
#include "core/transport/comm.h"
#include "core/util/status.h"

#include <pthread.h>
#include <sys/queue.h>

/* Receives the messages of all bootstraps on a communicator, which may run on
 * several threads at once. The lock guards the last two fields. */
typedef struct rondel_inbox {
    rondel_comm *comm;
    int tag;
    pthread_mutex_t lock;
    TAILQ_HEAD(, rondel_inbox_entry) entries; /* in order of arrival */
    /* After an error of the transport a message may be lost, so all later
     * bootstraps fail. */
    rondel_error error;
} rondel_inbox;

void rondel__inbox_open(rondel_inbox *inbox, rondel_comm *comm, int tag);

/* Drop the messages that nobody has taken. It may be repeated. */
void rondel__inbox_close(rondel_inbox *inbox);

typedef struct rondel_wait_info {
    int rank;           /* the peer that is waited for, in the communicator */
    bool sending;       /* to that peer, rather than receiving from it */
    uint64_t since_ns;  /* when this wait began */
    uint64_t passed_ns; /* since the last poll, less any suspension */
} rondel_wait_info;

/* A group's key is a hash of its ranks. These are the other keys. */
enum {
    RONDEL_KEY_WORLD,
    RONDEL_KEY_STARTUP,
    RONDEL_KEY_TIMELINE,
    RONDEL_KEY_LINKS
};

typedef struct rondel_bootstrap {
    rondel_inbox *inbox;
    uint64_t key; /* tells it from others that run at the same time */
    /* The members, who all talk to the root. At start-up it is NULL, and all
     * ranks of the communicator form a binary tree. */
    const rondel_placement *placement;
    bool local;        /* only the placement's ranks on this node take part */
    bool never_sleeps; /* it only yields, for the least latency */
    bool is_watched; /* by the watchdog, so the loss of a peer is left to it */
    /* Called between polls, unless it is NULL. An error ends the wait. */
    rondel_status (*should_wait)(void *context, const rondel_wait_info *wait);
    void *context;
} rondel_bootstrap;

bool rondel__bootstrap_is_abandoned(const rondel_bootstrap *self);

/* ---- Collective: all members make the same calls, with the same sizes ---- */

/* If any member passes an error, all fail with the status and the message of
 * the lowest such member. */
rondel_status rondel__bootstrap_agree(const rondel_bootstrap *self,
                                      rondel_status status);

/* Agree, and replace the data by the bitwise OR of all members' data. To gather
 * a table, each member fills in its own entry and leaves the others zero. */
rondel_status rondel__bootstrap_merge(const rondel_bootstrap *self,
                                      rondel_status status, void *data,
                                      size_t bytes);

/* Copy the root's data to all. The root does not wait for the others first. */
rondel_status rondel__bootstrap_broadcast(const rondel_bootstrap *self,
                                          void *data, size_t bytes);

/* ---- Between two members. These work on an abandoned bootstrap too. ---- */

rondel_status rondel__bootstrap_send(const rondel_bootstrap *self, int member,
                                     const void *data, size_t bytes);

/* `*bytes` is the capacity on entry, and what was stored on return. */
rondel_status rondel__bootstrap_recv(const rondel_bootstrap *self, int member,
                                     void *data, size_t *bytes);

#endif
