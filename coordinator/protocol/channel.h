/*
 * A channel carries a negotiator's control messages between ranks. One thread
 * at a time uses it, and no call waits.
 */
#ifndef RONDEL_COORDINATOR_PROTOCOL_CHANNEL_H
#define RONDEL_COORDINATOR_PROTOCOL_CHANNEL_H

#include "coordinator/protocol/negotiator.h"
#include "ops/backend.h"

/* The most that a tree channel sends in one message. */
#define RONDEL_FRAME_BYTES (32 * RONDEL_KIB)

typedef struct rondel_channel rondel_channel;

typedef struct rondel_channel_ops {
    /* Whether exchange() has something to do. Needs no lock. */
    bool (*poll)(rondel_channel *channel);
    /* Deliver what has arrived, and send what the negotiator has written. */
    void (*exchange)(rondel_channel *channel, rondel_negotiator *negotiator);
    /* Whether polling must go on for all that was written to be delivered. */
    bool (*busy)(const rondel_channel *channel);
    void (*close)(rondel_channel *channel);

    /* Optional: give up the posted receives until the next exchange. Returns
     * false until they have ended, or if a message has arrived. */
    bool (*pause)(rondel_channel *channel);

    /* These two are optional. The first returns room for an eager payload that
     * leaves with the next exchange, or NULL. While an exchange is delivered,
     * the second returns every rank's payload, or NULL unless all sent one. */
    char *(*reserve_eager)(rondel_channel *channel, size_t bytes);
    const void **(*eager_payloads)(rondel_channel *channel);
    /* A channel that has those has this too. It sends the eager payload with
     * one token, which reports `entry`, and polls for the peers. If all have
     * sent just the same, it returns their payloads and delivers nothing.
     * Otherwise it returns NULL, and exchange() goes on from there. */
    const void **(*exchange_sole_call)(rondel_channel *channel,
                                       const rondel_negotiator *negotiator,
                                       const rondel_entry *entry,
                                       rondel_token token, int polls);
} rondel_channel_ops;

struct rondel_channel {
    const rondel_channel_ops *ops;
    bool notifies; /* every arrival comes with rondel__segment_notify() */
};

/* Between the neighbours of a tree: through the backend context's segment where
 * both share it, and otherwise in messages. The tree is borrowed. */
size_t rondel__tree_channel_bytes(const rondel_backend_context *backend_ctx);
rondel_status
rondel__tree_channel_open(const rondel_tree *tree,
                          const rondel_backend_context *backend_ctx,
                          rondel_comm *comm, rondel_channel **channel);

/* The channel of a replicated tree, through a zeroed region of this size. */
size_t rondel__shm_channel_bytes(void);
rondel_status rondel__shm_channel_open(const rondel_tree *tree,
                                       rondel_segment *segment,
                                       rondel_region region,
                                       rondel_channel **channel);

#endif
