/*
 * What the ranks of a node tell each other about their GPUs, in host memory.
 *
 * Only hosts wait, never kernels: a kernel that spun on a peer could starve it
 * on a GPU that both share, and could not be stopped if the peer died.
 */
#ifndef RONDEL_OPS_CUDA_BOARD_H
#define RONDEL_OPS_CUDA_BOARD_H

#include "ops/backend.h"

#include <cuda.h>

/* What a round of a batch goes through. */
typedef enum rondel_stage {
    RONDEL_STAGE_PACK,
    RONDEL_STAGE_REDUCE,
    RONDEL_STAGE_UNPACK,
    RONDEL_STAGE_COUNT
} rondel_stage;

typedef struct rondel_board {
    rondel_node *node;
    rondel_region notices;
    int rank, ranks;
} rondel_board;

size_t rondel__board_bytes(void);
void rondel__board_open(rondel_board *board, const rondel_site *site);

/* This rank's GPU has taken that many rounds, of all batches, past a stage. */
void rondel__board_post(const rondel_board *board, rondel_stage stage,
                        uint64_t rounds);
/* Whether every rank's has, this one's included. */
bool rondel__board_reached(const rondel_board *board, rondel_stage stage,
                           uint64_t rounds);

/* Cast this rank's next vote: a status, with the thread's message. */
void rondel__board_vote(const rondel_board *board, rondel_status status);
/* RONDEL_PENDING until all have cast theirs; then the status and message of
 * the lowest rank that failed, if any did. */
rondel_status rondel__board_tally(const rondel_board *board);

/* A rank writes its own handle before a vote, and peers read it after. */
CUipcMemHandle *rondel__board_handle(const rondel_board *board, int rank);

/* Whether this rank may have peers' buffers mapped, and whether any rank may.
 */
void rondel__board_set_importing(const rondel_board *board, bool importing);
bool rondel__board_any_importing(const rondel_board *board);

#endif
