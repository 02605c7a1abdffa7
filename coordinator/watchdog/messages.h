/* What watches say to each other. Ranks are the world's. Host byte order. */
#ifndef RONDEL_COORDINATOR_WATCHDOG_MESSAGES_H
#define RONDEL_COORDINATOR_WATCHDOG_MESSAGES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RONDEL_QUESTIONS 4
#define RONDEL_WAIT_LABEL_BYTES 200
#define RONDEL_EVERY_GROUP 0 /* in place of a group's key */

/* Of a roll call. Each serves the ones before it too. */
typedef enum rondel_purpose {
    RONDEL_TO_DO_NOTHING,
    RONDEL_TO_CHECK, /* report only if every rank is waiting */
    RONDEL_TO_REPORT,
    RONDEL_TO_DUMP,
    RONDEL_TO_FAIL
} rondel_purpose;

/* Tells roll calls apart, and orders them. */
typedef struct rondel_roll {
    uint64_t serial; /* one more than any that its caller had heard of */
    rondel_purpose purpose;
    int caller;
} rondel_roll;

/* Which of these calls have you made? */
typedef struct rondel_question {
    uint64_t group;
    uint64_t calls[RONDEL_QUESTIONS];
    int count;
    bool excuses_joined; /* they do not wait for a rank that has joined */
} rondel_question;

/* What a rank is doing. */
typedef struct rondel_activity {
    bool held;           /* its engine's work is not being done */
    bool busy;           /* with the last transfers of a group that is ending */
    uint64_t stuck_ns;   /* waiting for a match, and completing nothing */
    uint64_t blocked_ns; /* of that time: see blocking.h */
    /* The group of all its calls if they are collectives of just one, or else
     * RONDEL_EVERY_GROUP. */
    uint64_t sole_group;
    char label[RONDEL_WAIT_LABEL_BYTES]; /* its longest wait; empty if none */
} rondel_activity;

typedef struct rondel_answer {
    int rank;
    unsigned made;    /* a bit for each call of the question */
    uint64_t deaf_ns; /* since it has heard from its ward */
    rondel_activity activity;
} rondel_answer;

typedef struct rondel_verdict {
    uint64_t group;
    bool deserted; /* it cannot end in good order */
    char text[900];
} rondel_verdict;

typedef enum rondel_signal_type {
    RONDEL_SIGNAL_BEAT,
    RONDEL_SIGNAL_BYE, /* the last to this neighbour */
    RONDEL_SIGNAL_CALL,
    RONDEL_SIGNAL_ANSWER,
    RONDEL_SIGNAL_VERDICT
} rondel_signal_type;

/* Short enough for every MPI to send without asking the receiver. */
typedef struct rondel_signal {
    rondel_signal_type type;
    rondel_roll roll;
    uint64_t grace_ns; /* that its caller waits for the next answer */
    union {
        rondel_question question;
        rondel_answer answer;
        rondel_verdict verdict;
    };
} rondel_signal;

#endif
