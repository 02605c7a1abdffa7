/*
 * A deadline for start-up and for the exit. A thread warns of a long wait.
 * Calls that block inside MPI cannot be interrupted, so there it also ends the
 * process.
 *
 * The ranks cannot agree here on which of them reports. One that can name a
 * missing rank goes first, and the others follow in order of their local rank.
 */
#ifndef RONDEL_CORE_LAUNCH_DEADLINE_H
#define RONDEL_CORE_LAUNCH_DEADLINE_H

#include "core/os/thread.h"
#include "core/util/settings.h"

typedef enum rondel_phase { RONDEL_STARTING, RONDEL_EXITING } rondel_phase;

typedef struct rondel_deadline {
    rondel_timer timer;
    rondel_phase phase;
    _Atomic(const char *) stage;   /* the call that may be stuck */
    uint64_t warn_ns, limit_ns;    /* either may be RONDEL_NEVER */
    atomic_bool ends_process;      /* since the wait cannot be interrupted */
    _Atomic(const char *) suspect; /* the missing rank, or NULL */
    atomic_bool defers;            /* to a rank that has a suspect */
    pthread_mutex_t lock;          /* guards `cause` */
    char cause[400];
    int local_rank;
    atomic_int log_rank;
    rondel_settings settings;
} rondel_deadline;

/* If no thread can be started, there is no deadline. */
void rondel__deadline_start(rondel_deadline *self, rondel_phase phase,
                            const rondel_settings *settings);
void rondel__deadline_stop(rondel_deadline *self);

/* Name a rank that is missing. The text is borrowed until the deadline stops.
 * NULL means that if any rank is missing, another rank will name it. */
void rondel__deadline_blame(rondel_deadline *self, const char *suspect);

/* Replace the usual explanation of a long wait. "" restores it. */
void rondel__deadline_explain(rondel_deadline *self, const char *format, ...)
    RONDEL_PRINTF(2, 3);

/* For a wait that can be interrupted: RONDEL_OK until the deadline. If that
 * ends the process, the caller then has a second to stop it. */
rondel_status rondel__deadline_check(rondel_deadline *self);

#endif
