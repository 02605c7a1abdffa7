/*
 * Gives the launches on a rank's communicators one order on all ranks. NCCL
 * needs that: a GPU may run two kernels one after the other, so two ranks that
 * launch them in opposite orders would wait for each other.
 *
 * This is Skeen's algorithm. Before a launch, each of its ranks proposes a time
 * stamp, and all adopt the latest. A rank launches in the order of the stamps.
 * Proposals are made once the ranks have agreed on the launch, so a turn waits
 * only for engines, and never for an application.
 *
 * The world's launches need no exchange. Its turn is always pending, at the end
 * of the current *epoch*, and each of its launches begins the next epoch.
 *
 * Only the progress owner uses this.
 */
#ifndef RONDEL_OPS_CUDA_NCCL_LAUNCH_ORDER_H
#define RONDEL_OPS_CUDA_NCCL_LAUNCH_ORDER_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

/* The latest of several stamps is their maximum in each field. */
typedef struct rondel_launch_stamp {
    int64_t epoch, count;
} rondel_launch_stamp;

typedef struct rondel_turn {
    LIST_ENTRY(rondel_turn) link;
    bool pending;
    rondel_launch_stamp stamp;
    uint64_t key; /* breaks ties; the same on all ranks of the launch */
} rondel_turn;

/* All zeros is an empty order. */
typedef struct rondel_launch_order {
    rondel_launch_stamp latest; /* Every proposal is later than this. */
    LIST_HEAD(, rondel_turn) pending;
} rondel_launch_order;

void rondel__launch_stamp_merge(rondel_launch_stamp *stamp,
                                rondel_launch_stamp other);

/* Makes the turn pending, with this rank's proposal as its stamp. */
void rondel__turn_propose(rondel_launch_order *order, rondel_turn *turn);

/* Call this with the latest of all proposals, before asking for the turn. */
void rondel__turn_agree(rondel_launch_order *order, rondel_turn *turn,
                        rondel_launch_stamp stamp);

/* Makes the world's turn pending, at the end of an epoch. */
void rondel__turn_end_epoch(rondel_launch_order *order, rondel_turn *turn,
                            int64_t epoch);

/* Returns true once no other turn can come before this one. */
bool rondel__turn_take(rondel_launch_order *order, const rondel_turn *turn);

/* Call this after the launch, or to give it up. It may be repeated. */
void rondel__turn_release(rondel_turn *turn);

#endif
