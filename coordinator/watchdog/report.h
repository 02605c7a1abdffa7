/* The answers to a roll call, and what they come to in words. */
#ifndef RONDEL_COORDINATOR_WATCHDOG_REPORT_H
#define RONDEL_COORDINATOR_WATCHDOG_REPORT_H

#include "coordinator/watchdog/messages.h"
#include "core/mpi/hosts.h"
#include "core/util/text.h"

#define RONDEL_ACTIVITIES 6 /* that a report tells apart */

typedef enum rondel_wait_kind {
    RONDEL_WAIT_NONE,
    RONDEL_WAIT_MATCH, /* for peers to make a call */
    RONDEL_WAIT_DATA,  /* for an agreed call's data to move */
    RONDEL_WAIT_END    /* for peers to be done with a group */
} rondel_wait_kind;

/* A rank's longest wait, and the next few in its group. */
typedef struct rondel_subject {
    rondel_wait_kind kind;
    uint64_t age_ns, limit_ns; /* the limit may be RONDEL_NEVER */
    rondel_question question;  /* only a MATCH has more than one call */
    char labels[RONDEL_QUESTIONS][RONDEL_WAIT_LABEL_BYTES];
    size_t others; /* calls pending in the group besides those */
} rondel_subject;

typedef struct rondel_attendance {
    bool needed; /* by the subject */
    bool asked, answered, held;
    uint8_t made, activity;
} rondel_attendance;

typedef struct rondel_findings {
    const rondel_placement *placement;
    const rondel_host *hosts; /* by node */
    rondel_attendance *ranks;
    int unanswered;
    bool busy;           /* is any that the subject needs */
    uint64_t silent_ns;  /* the longest that any rank's ward has been */
    uint64_t stuck_ns;   /* the least of any rank */
    uint64_t blocked_ns; /* likewise */
    uint64_t sole_group; /* if that is the same on all */
    int activity_count;  /* the first is to have no wait */
    char activities[RONDEL_ACTIVITIES][RONDEL_WAIT_LABEL_BYTES];
} rondel_findings;

/* Both arguments are borrowed. */
rondel_status rondel__findings_init(rondel_findings *findings,
                                    const rondel_placement *placement,
                                    const rondel_host *hosts);
void rondel__findings_destroy(rondel_findings *findings);

/* To start afresh: clear, mark the ranks that are needed, and open. Either all
 * ranks are asked, or only those and this one. */
void rondel__findings_clear(rondel_findings *findings);
void rondel__findings_open(rondel_findings *findings, bool asking_all);

void rondel__findings_add(rondel_findings *findings,
                          const rondel_answer *answer);

/* Take a rank for silent, though its answer may have come by a detour. */
void rondel__findings_strike(rondel_findings *findings, int rank);

/* Whether every rank has been stuck so long, and some lack the first call. */
bool rondel__findings_deadlocked(const rondel_findings *findings,
                                 uint64_t stuck_ns);

/* Who is silent, whom the subject waits for, and who waits for what. The joint
 * goes between those clauses. The subject may be NULL. */
void rondel__findings_say(const rondel_findings *findings,
                          const rondel_subject *subject, const char *joint,
                          rondel_text *out);

#endif
