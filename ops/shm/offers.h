/*
 * Lets the ranks of one node work on each other's shared tensors.
 *
 * For each batch, a rank either declines or *offers* its tensors, by publishing
 * their places in the heap file. A rank that declines waits for nobody, so
 * ordinary tensors lose no time. If all have offered, each works on the others'
 * tensors, and none goes on until all have finished.
 *
 * After a failure the callers get their tensors back at once, although a peer
 * may not know of it, or be stopped. So the failing rank first *withdraws*.
 */
#ifndef RONDEL_OPS_SHM_OFFERS_H
#define RONDEL_OPS_SHM_OFFERS_H

#include "ops/backend.h"

/* A span's offsets in its rank's range of the heap file. */
typedef struct rondel_place {
    uint64_t input, output;
} rondel_place;

typedef struct rondel_offers {
    const rondel_backend_context *ctx;
    rondel_heap_file *file; /* NULL if this node has no shared tensors */
    rondel_region parts;
    int rank, size;
    uint64_t number; /* of the latest batch that could be offered */
    int next_peer;   /* the first that has not been seen to get far enough */
    bool withdrawn;
} rondel_offers;

size_t rondel__offers_bytes(void);
void rondel__offers_init(rondel_offers *self, const rondel_backend_context *ctx,
                         rondel_region parts);

/* A rank's RONDEL_BATCH_SPANS places. It writes them before it offers. */
rondel_place *rondel__offers_places(const rondel_offers *self, int rank);

/* Every rank calls one of these for each batch. The last is for a batch that
 * all are already known to have offered. */
void rondel__offers_make(rondel_offers *self);
void rondel__offers_decline(rondel_offers *self);
void rondel__offers_skip(rondel_offers *self);

typedef enum rondel_answer {
    RONDEL_ANSWER_PENDING,
    RONDEL_SOME_DECLINED,
    RONDEL_ALL_OFFERED
} rondel_answer;

/* All ranks that have offered get the same answer in the end. */
rondel_answer rondel__offers_answer(rondel_offers *self);

/* The address of part of a rank's shared tensor. If that cannot be mapped, it
 * returns NULL and sets *status. */
char *rondel__offers_address(const rondel_offers *self, int rank,
                             uint64_t offset, size_t bytes,
                             rondel_status *status);

/* Take the next number of a counter that all ranks share. */
uint64_t rondel__offers_take_ticket(const rondel_offers *self);

/* Call these around each bounded piece of work on the peers' tensors. If either
 * returns false, a rank has withdrawn, and what was read may be stale. This
 * rank must then never finish, and gets the cause from the negotiation. */
bool rondel__offers_enter(rondel_offers *self, bool writes);
bool rondel__offers_leave(rondel_offers *self);

void rondel__offers_finish(rondel_offers *self);
bool rondel__offers_all_finished(rondel_offers *self);

/* Once this returns, no peer writes to the outputs of the latest batch that was
 * offered, which may be NULL. No batch of the group can finish afterwards. */
void rondel__offers_withdraw(rondel_offers *self, const rondel_batch *latest);

#endif
