/* Collects the replies to a status query, and words the stall report. */
#ifndef RONDEL_COORDINATOR_WATCHDOG_REPORT_H
#define RONDEL_COORDINATOR_WATCHDOG_REPORT_H

#include "coordinator/watchdog/messages.h"
#include "core/host/host.h"
#include "core/net/placement.h"
#include "core/util/text.h"

#define RONDEL_REPORT_MAX_LABELS 6

typedef enum rondel_wait_kind {
    RONDEL_WAIT_NONE,
    RONDEL_WAIT_MATCH, /* Peers have yet to submit a call. */
    RONDEL_WAIT_DATA,  /* An agreed call's data has yet to move. */
    RONDEL_WAIT_END    /* Peers have yet to close a group. */
} rondel_wait_kind;

/* A rank's longest wait. A wait for a match also lists the next few calls. */
typedef struct rondel_longest_wait {
    rondel_wait_kind kind;
    uint64_t age_ns, limit_ns; /* The limit may be RONDEL_NEVER. */
    rondel_call_keys calls;
    char labels[RONDEL_QUERY_MAX_CALLS][RONDEL_WAIT_LABEL_BYTES];
    size_t unlisted; /* So many more calls are pending in the group. */
} rondel_longest_wait;

typedef struct rondel_rank_status {
    bool needed; /* The origin's longest wait depends on this rank. */
    bool asked, replied, no_progress;
    uint8_t submitted, label_index;
} rondel_rank_status;

typedef struct rondel_replies {
    const rondel_placement *placement;
    const rondel_host *hosts;  /* One for each node. */
    rondel_rank_status *ranks; /* One for each rank. */
    int outstanding;
    bool draining;                 /* A needed rank is draining. */
    uint64_t silence_ns;           /* The maximum over the replies. */
    uint64_t stuck_ns, blocked_ns; /* The minima over the replies. */
    uint64_t sole_group; /* It is RONDEL_EVERY_GROUP unless all agree. */
    /* The distinct waits. The first label is empty, for ranks with no wait. */
    int label_count;
    char labels[RONDEL_REPORT_MAX_LABELS][RONDEL_WAIT_LABEL_BYTES];
} rondel_replies;

/* Begin a query. It asks all ranks, or else this one and those that are marked
 * as needed. The caller has zeroed the other fields of `ranks`. */
void rondel__replies_begin(rondel_replies *replies, bool ask_all);

/* The origin must add its own reply first. */
void rondel__replies_add(rondel_replies *replies,
                         const rondel_query_reply *reply);

/* Whether all have been stuck for so long, and some lack the first call. */
bool rondel__replies_show_deadlock(const rondel_replies *replies,
                                   uint64_t stuck_ns);

/* After the heading, say who is silent, whom `wait` is waiting for (unless it
 * is NULL), and what each rank waits in. The separator joins these clauses. */
rondel_text rondel__stall_report(const rondel_replies *replies,
                                 const rondel_longest_wait *wait,
                                 const char *heading, const char *separator);

#endif
