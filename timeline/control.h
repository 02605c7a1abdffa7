/*
 * The exchange of bootstrap messages that starts or stops a timeline.
 *
 * Rank 0 sends queries, to one rank at a time, and ends with a result for all.
 * The others only reply, so an exchange that fails halfway leaves no message
 * behind. Rank 0 sends heartbeats to the ranks that wait for their turn, so the
 * timeout bounds a silence and not the whole exchange.
 */
#ifndef RONDEL_TIMELINE_CONTROL_H
#define RONDEL_TIMELINE_CONTROL_H

#include "core/net/job.h"
#include "core/util/util.h"

#define RONDEL_TIMELINE_TEXT_BYTES (128 * RONDEL_KIB)

typedef struct rondel_timeline_message {
    int32_t topic; /* above 0; its meaning is the caller's */
    int32_t status;
    uint64_t value;
    size_t bytes; /* of the text, which is terminated on arrival */
    char text[RONDEL_TIMELINE_TEXT_BYTES + 1];
} rondel_timeline_message;

typedef struct rondel_control_exchange {
    /* Runs on rank 0, and calls rondel__control_ask(). */
    rondel_status (*lead)(void *context);
    /* Runs on the rank that is asked. The reply starts empty. */
    rondel_status (*respond)(void *context,
                             const rondel_timeline_message *query,
                             rondel_timeline_message *reply);
    void *context;
    uint64_t timeout_ns;
} rondel_control_exchange;

typedef struct rondel_control {
    rondel_bootstrap bootstrap;
    const rondel_control_exchange *exchange; /* the one in progress */
    uint64_t heartbeat_at_ns;
    bool lost;       /* a rank was given up on, so all later exchanges fail */
    int silent_rank; /* that rank, or -1 */
    rondel_timeline_message query, reply;
} rondel_control;

void rondel__control_init(rondel_control *self, rondel_job *job);

/* Collective. All ranks get the status and the message of `lead`. */
rondel_status rondel__control_run(rondel_control *self,
                                  const rondel_control_exchange *exchange);

/* Ask any rank, rank 0 too, and leave its answer in `reply`. `text` may be
 * NULL. The message of a failure names the rank. */
rondel_status rondel__control_ask(rondel_control *self, int rank, int topic,
                                  uint64_t value, const char *text);

#endif
