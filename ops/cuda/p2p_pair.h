/*
 * Moves device tensors straight between this rank and one peer of a group: on a
 * two-rank NCCL communicator, or by a copy if the peer is this rank.
 *
 * The two ranks set that up by messages, which the caller carries in order.
 * Both reach the same verdict, and no message follows it. Only the progress
 * owner uses a pair.
 */
#ifndef RONDEL_OPS_CUDA_P2P_PAIR_H
#define RONDEL_OPS_CUDA_P2P_PAIR_H

#include "ops/cuda/device.h"
#include "ops/cuda/nccl/launch_order.h"

typedef struct rondel_pair rondel_pair;

typedef enum rondel_pair_state {
    RONDEL_PAIR_CONNECTING,
    RONDEL_PAIR_DIRECT,
    RONDEL_PAIR_STAGED /* Its tensors must go through host memory. */
} rondel_pair_state;

/* This rank must have passed the group a device tensor. */
rondel_status rondel__pair_open(rondel_cuda *cuda, int peer, rondel_pair **out);

/* Abandons all launches. A queued kernel cannot be cancelled, so this returns
 * false, or waits, until no kernel can touch their tensors. */
bool rondel__pair_abort(rondel_pair *pair, bool wait);

/* Frees it. That may wait for the whole GPU, so unless `wait` is set it is done
 * on another thread: repeat this until it returns true. */
bool rondel__pair_close(rondel_pair *pair, bool wait);

/* ---- Set-up ---- */

rondel_pair_state rondel__pair_state(const rondel_pair *pair);

/* Takes a step of the set-up, and returns false if it has to wait. */
bool rondel__pair_connect(rondel_pair *pair);

/* Gives the message that is due for the peer, and returns its bytes, or 0. */
size_t rondel__pair_outgoing(const rondel_pair *pair, const void **message);
void rondel__pair_mark_sent(rondel_pair *pair);

/* Takes the peer's message, and returns false if it is none. */
bool rondel__pair_deliver(rondel_pair *pair, const void *message, size_t bytes);

/* ---- Transfers, once the pair is direct ---- */

/* A transfer takes a turn among the rank's launches: see launch_order.h. Its
 * turn is given up by its launch, or else by rondel__pair_cancel(). */
void rondel__pair_propose(rondel_pair *pair, rondel_turn *turn, int sender,
                          uint64_t number);
void rondel__pair_agree(rondel_pair *pair, rondel_turn *turn,
                        rondel_launch_stamp peers_stamp);
void rondel__pair_cancel(rondel_turn *turn);

/* These two queue a transfer of bytes behind its `ready` events, and record
 * them again after it, which makes them its fences. The first sends if the span
 * has an input and otherwise receives, and returns RONDEL_PENDING until its
 * turn. */
rondel_status rondel__pair_launch(rondel_pair *pair, rondel_turn *turn,
                                  rondel_span span);
rondel_status rondel__pair_copy(rondel_pair *pair, rondel_span from,
                                rondel_span to);

/* Returns RONDEL_PENDING until the GPU has reached a fence. */
rondel_status rondel__pair_test(rondel_pair *pair, void *fence);

#endif
