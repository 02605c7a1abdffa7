/*
 * A deadline round calls that block inside MPI, at start-up and at exit. They
 * cannot be interrupted, so its thread says what is stuck and ends the process.
 *
 * Ranks cannot agree here on who speaks. One that can name a missing rank goes
 * first, and the others take turns by their local rank.
 */
#ifndef RONDEL_CORE_MPI_DEADLINE_H
#define RONDEL_CORE_MPI_DEADLINE_H

#include "core/os/timer_thread.h"
#include "core/util/settings.h"

typedef enum rondel_passage { RONDEL_STARTING, RONDEL_EXITING } rondel_passage;

typedef struct rondel_deadline {
    rondel_timer timer;
    rondel_passage passage;
    _Atomic(const char *) stage;   /* what it waits in: a static string */
    uint64_t warn_ns, limit_ns;    /* either may be RONDEL_NEVER */
    _Atomic(const char *) suspect; /* or NULL */
    atomic_bool defers;            /* to a rank that has a suspect */
    pthread_mutex_t lock;          /* guards `cause` */
    char cause[400];
    int local_rank;
    rondel_log log;
    rondel_settings settings;
} rondel_deadline;

/* If there is no thread to be had, it guards nothing. */
void rondel__deadline_start(rondel_deadline *guard, rondel_passage passage);
void rondel__deadline_stop(rondel_deadline *guard);

/* Name a rank that is missing; the text is borrowed until the dismissal. NULL
 * says that if any is, another rank will name it. */
void rondel__deadline_blame(rondel_deadline *guard, const char *suspect);

/* Give the cause of a wait in other words than the usual, or with "" no longer.
 */
void rondel__deadline_explain(rondel_deadline *guard, const char *format, ...)
    RONDEL_PRINTF(2, 3);

/* For a wait that can be interrupted: RONDEL_OK until the deadline. The guard
 * leaves a second in which to dismiss it. */
rondel_status rondel__deadline_check(rondel_deadline *guard);

#endif
