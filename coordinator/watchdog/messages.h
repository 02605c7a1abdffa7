/*
 * The messages that the ranks' watchdogs exchange. All ranks are world ranks,
 * and all numbers are in host byte order.
 */
#ifndef RONDEL_COORDINATOR_WATCHDOG_MESSAGES_H
#define RONDEL_COORDINATOR_WATCHDOG_MESSAGES_H

#include "coordinator/protocol/wire.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RONDEL_QUERY_MAX_CALLS 4
#define RONDEL_WAIT_LABEL_BYTES 200

/* Why a status query is made. Each purpose includes those before it. */
typedef enum rondel_query_purpose {
    RONDEL_QUERY_NONE,
    RONDEL_QUERY_CHECK, /* Report only if every rank is waiting. */
    RONDEL_QUERY_REPORT,
    RONDEL_QUERY_DUMP,
    RONDEL_QUERY_ABORT
} rondel_query_purpose;

/* Identifies a query, and orders it against concurrent ones. */
typedef struct rondel_query_id {
    uint64_t serial; /* One more than the highest that its origin had seen. */
    rondel_query_purpose purpose;
    int origin;
} rondel_query_id;

/* A query asks each rank which of these calls it has submitted. */
typedef struct rondel_call_keys {
    uint64_t group;
    uint64_t keys[RONDEL_QUERY_MAX_CALLS];
    int count;
    bool ignores_joined; /* The calls do not wait for a rank that has joined. */
} rondel_call_keys;

/* What a rank is doing. */
typedef struct rondel_activity {
    bool no_progress;    /* No thread is making progress on its engine. */
    bool draining;       /* A group that is closing still moves data. */
    uint64_t stuck_ns;   /* It has waited for a match and completed nothing. */
    uint64_t blocked_ns; /* It has also been blocked, as blocking.h defines. */
    /* If all its pending calls are collectives of one group, this is that
     * group's key. Otherwise it is RONDEL_EVERY_GROUP. */
    uint64_t sole_group;
    char label[RONDEL_WAIT_LABEL_BYTES]; /* Its longest wait, or empty. */
} rondel_activity;

typedef struct rondel_query_reply {
    int rank;
    unsigned submitted; /* One bit for each call in the query. */
    uint64_t
        silence_ns; /* How long the peer that it monitors has been silent. */
    rondel_activity activity;
} rondel_query_reply;

/* Tells ranks to fail one group, or all, with RONDEL_ERR_TIMEOUT. */
typedef struct rondel_abort_order {
    uint64_t group;
    bool peer_lost; /* The group cannot close by agreement. */
    char text[900];
} rondel_abort_order;

typedef enum rondel_watchdog_message_type {
    RONDEL_WATCHDOG_HEARTBEAT,
    RONDEL_WATCHDOG_DISCONNECT, /* The last message to this neighbour. */
    RONDEL_WATCHDOG_QUERY,
    RONDEL_WATCHDOG_REPLY,
    RONDEL_WATCHDOG_ABORT
} rondel_watchdog_message_type;

/* It must stay small enough for any transport to send it eagerly. */
typedef struct rondel_watchdog_message {
    rondel_watchdog_message_type type;
    rondel_query_id query;
    uint64_t reply_timeout_ns; /* How long the origin waits for each reply. */
    union {
        rondel_call_keys calls;
        rondel_query_reply reply;
        rondel_abort_order order;
    };
} rondel_watchdog_message;

#endif
