/*
 * This process as a worker of an elastic job. The supervisor alone decides who
 * is in each generation. A worker tells it these lines, and orders.h has the
 * answers:
 *
 *     hello VERSION WORKER
 *     alive                     four times a second
 *     ready                     for the next generation
 *     data G HEX                its part of an allgather
 *     started G
 *     failed G RANK TEXT        it has given G up, because of RANK unless -1
 *     committed G COUNT DISK    it holds the job's state, and DISK if a file
 * does leaving                   it has had SIGTERM
 *
 * A process is in one generation at a time. Any thread may call these.
 */
#ifndef RONDEL_CORE_ELASTIC_MEMBERSHIP_H
#define RONDEL_CORE_ELASTIC_MEMBERSHIP_H

#include "core/os/thread.h"
#include "core/util/settings.h"

#define RONDEL_MEMBERSHIP_TEXT_BYTES 512

/* This worker's place in a generation. In an ordinary job it is all zeros. */
typedef struct rondel_membership {
    uint64_t generation;
    int rank, size;
    long job;
    bool is_newcomer;                          /* no engine has run here yet */
    char change[RONDEL_MEMBERSHIP_TEXT_BYTES]; /* who has left or joined */
} rondel_membership;

/* Wait, without limit, for a place in the next generation. If this succeeds,
 * call rondel__membership_end() once nothing of that generation is left. */
rondel_status rondel__membership_begin(rondel_membership *membership);
void rondel__membership_end(void);

/* The allgather of a rondel_exchange, through the supervisor. */
rondel_status rondel__membership_allgather(void *unused, const void *mine,
                                           void *all, size_t bytes);

/* The engine is up. Until the next call, wake this timer if the generation
 * fails. Pass NULL before the timer stops. */
void rondel__membership_watch(rondel_timer *watchdog);

/* Fails with RONDEL_ERR_GENERATION and the cause if this process is in a
 * generation that has failed. It is cheap otherwise. */
rondel_status rondel__membership_check(void);

/* Fail the generation with this thread's message, unless it has failed already.
 * `suspect` is the rank that seems to be the cause, or -1. */
void rondel__membership_fail(int suspect);

void rondel__membership_count_commit(bool is_on_disk);

/* Whether this worker wants the generation to end at the next commit. */
bool rondel__membership_is_changing(void);

/* How long a peer may be silent. The supervisor knows more of the cause, and so
 * gets the time to notice first. */
static inline uint64_t
rondel__membership_silence_ns(const rondel_settings *settings)
{
    return settings->silence_seconds * RONDEL_SECOND * 3 / 2;
}

#endif
