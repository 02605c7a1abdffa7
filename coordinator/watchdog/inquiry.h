/*
 * An inquiry lets a caller ask the watchdog which ranks have not made a call.
 * The watchdog answers it by a status query.
 */
#ifndef RONDEL_COORDINATOR_WATCHDOG_INQUIRY_H
#define RONDEL_COORDINATOR_WATCHDOG_INQUIRY_H

#include "coordinator/group/group_list.h"
#include "coordinator/watchdog/report.h"

/* The engine's lock guards it. There is at most one at a time. */
typedef struct rondel_inquiry {
    const rondel_group *group; /* NULL while nobody asks */
    rondel_call_keys call;
    int *ranks; /* the caller's */
    int count;  /* of the ranks, or -1 until it is answered */
} rondel_inquiry;

/* This is rondel_find_missing(). Call it without the lock. */
rondel_status rondel__inquiry_ask(rondel_inquiry *self,
                                  const rondel_group *group, int *ranks,
                                  int *count);

/* ---- For the watchdog, under the lock ---- */

static inline bool rondel__inquiry_is_open(const rondel_inquiry *self)
{
    return self->group && self->count < 0;
}

/* Make the call the subject of a query, which needs all members of its group.
 */
void rondel__inquiry_describe(const rondel_inquiry *self,
                              rondel_longest_wait *wait,
                              rondel_rank_status *ranks);

/* Take the replies to a query, unless that was about another call. */
void rondel__inquiry_answer(rondel_inquiry *self, const rondel_call_keys *asked,
                            const rondel_rank_status *ranks);

#endif
