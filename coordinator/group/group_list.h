/*
 * An engine's groups, as a list that starts with the world. It changes under
 * the lock. Only the progress owner removes a group, so that thread can walk
 * the list without the lock. The same holds for the list of active groups.
 */
#ifndef RONDEL_COORDINATOR_GROUP_GROUP_LIST_H
#define RONDEL_COORDINATOR_GROUP_GROUP_LIST_H

#include "coordinator/group/idle_groups.h"

/* Under the engine's lock. */
typedef struct rondel_group_list {
    rondel_context *context;
    rondel_group world;
    bool taken[RONDEL_MOST_GROUPS]; /* by range of tags */
    rondel_idle_groups idle;
    rondel_notice end; /* why this rank has left all groups, if it has */
} rondel_group_list;

/* ---- Under the lock ---- */

/* Reserve a range of tags and return its first, or 0 if none is free. */
uint16_t rondel__groups_take_tags(rondel_group_list *groups);
void rondel__groups_return_tags(rondel_group_list *groups, uint16_t first);

void rondel__groups_add(rondel_group_list *groups, rondel_group *group);

/* Leave every group, and any that is added later. */
void rondel__groups_leave(rondel_group_list *groups, rondel_status status,
                          const char *format, ...) RONDEL_PRINTF(3, 4);

/* Abort the group with this key, or all for RONDEL_EVERY_GROUP, also if it is
 * still being created. The watchdog of rank `origin` has ordered it. */
void rondel__groups_abort(rondel_group_list *groups, uint64_t key, int origin,
                          rondel_status status, const char *text,
                          bool peer_lost);

/* Do not call these two while another thread owns progress. */
bool rondel__groups_have_work(const rondel_group_list *groups);
bool rondel__groups_are_over(const rondel_group_list *groups);

/* For the progress owner: the least rondel__group_report_in(). */
uint64_t rondel__groups_report_in(const rondel_group_list *groups, bool flush);

/* ---- For the progress owner, without the lock ---- */

/* Give each active group a step, and close those that are over and freed. */
rondel_progress rondel__groups_step(rondel_group_list *groups,
                                    rondel_step_flags flags);

bool rondel__groups_move_data(const rondel_group_list *groups);

/* ---- Once the progress thread has stopped ---- */

void rondel__groups_close(rondel_group_list *groups);

#endif
