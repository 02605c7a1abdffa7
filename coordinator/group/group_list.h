/*
 * An engine's groups, as a list that starts with the world. It changes under
 * the lock. Only the driver removes a group, so it can walk the list without.
 */
#ifndef RONDEL_COORDINATOR_GROUP_GROUP_LIST_H
#define RONDEL_COORDINATOR_GROUP_GROUP_LIST_H

#include "coordinator/group/group.h"
#include "coordinator/watchdog/messages.h"

/* A thread that is making a group. */
typedef struct rondel_founder {
    LIST_ENTRY(rondel_founder) link;
    rondel_group *group; /* its `sentence` ends the meeting */
    rondel_bootstrap meeting;
    uint64_t born_ns; /* on the watchdog's clock */
    bool on_main_thread;
    bool all_came, last_round;
    uint64_t waited_ns; /* that count against its patience */
} rondel_founder;

/* Under the engine's lock. */
typedef struct rondel_roster {
    LIST_HEAD(, rondel_founder) founders;
    bool taken[RONDEL_MOST_GROUPS]; /* ranges of tags, but the world's */
    rondel_notice end;       /* why this rank has left all groups, if it has */
    rondel_notice abandoned; /* of the first group whose peer did not answer */
    bool broken;             /* a group that is gone may have left messages */
} rondel_roster;

/* ---- Under the lock ---- */

/* The first tag of a range that no group has; 0 if there is none. */
uint16_t rondel__roster_take_tags(rondel_roster *roster);
void rondel__roster_return_tags(rondel_roster *roster, uint16_t first);

void rondel__roster_add(rondel_engine *engine, rondel_group *group);

/* Leave every group, and any that is added later. */
void rondel__roster_leave(rondel_engine *engine, rondel_status status,
                          const char *format, ...) RONDEL_PRINTF(3, 4);

/* Fail the groups, made or in the making, that a rank's verdict is on. */
void rondel__roster_condemn(rondel_engine *engine, int judge,
                            const rondel_abort_order *verdict);

/* These two must not be asked while another thread drives. */
bool rondel__roster_has_work(const rondel_engine *engine);
bool rondel__roster_is_over(const rondel_engine *engine);

/* For the driver: the soonest rondel__group_report_in(). */
uint64_t rondel__roster_report_in(const rondel_engine *engine, bool hurried);

/* ---- For the driver, without the lock ---- */

/* Give each group a step, and close those that are over and freed. */
rondel_progress rondel__roster_step(rondel_engine *engine,
                                    rondel_manner manner);

bool rondel__roster_moves_data(const rondel_engine *engine);

/* ---- Once the engine's thread has stopped ---- */

/* The part of closing that needs MPI. Gives false if messages may be left. */
bool rondel__roster_disconnect(rondel_engine *engine);
void rondel__roster_close(rondel_engine *engine);

#endif
