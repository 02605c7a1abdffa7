#include "ops/cuda/board.h"

#include <stdio.h>

typedef struct ballot {
    rondel_status status;
    char message[512];
} ballot;

/* One rank's part. No other rank writes to it. */
typedef struct notice {
    _Atomic uint64_t rounds[RONDEL_STAGE_COUNT];
    _Atomic uint64_t votes;
    atomic_bool importing;
    CUipcMemHandle handle;
    /* By the parity of `votes`: a rank can be one vote ahead of a peer that
     * has yet to tally, but never two. */
    ballot ballots[2];
} notice;

static notice *notice_of(const rondel_board *board, int rank)
{
    return rondel__region_at(board->notices, rank);
}

size_t rondel__board_bytes(void)
{
    return sizeof(notice);
}

void rondel__board_open(rondel_board *board, const rondel_site *site)
{
    board->node = site->node;
    board->notices = rondel__node_carve(site->node, sizeof(notice));
    board->rank = site->placement->rank;
    board->ranks = site->placement->size;
}

void rondel__board_post(const rondel_board *board, rondel_stage stage,
                        uint64_t rounds)
{
    atomic_store(&notice_of(board, board->rank)->rounds[stage], rounds);
    rondel__node_notify(board->node);
}

bool rondel__board_reached(const rondel_board *board, rondel_stage stage,
                           uint64_t rounds)
{
    for (int rank = 0; rank < board->ranks; rank++)
        if (atomic_load(&notice_of(board, rank)->rounds[stage]) < rounds)
            return false;
    return true;
}

void rondel__board_vote(const rondel_board *board, rondel_status status)
{
    notice *mine = notice_of(board, board->rank);
    uint64_t votes = atomic_load(&mine->votes) + 1;
    ballot *cast = &mine->ballots[votes % 2];

    cast->status = status;
    if (status != RONDEL_OK)
        snprintf(cast->message, sizeof cast->message, "%s",
                 rondel_last_error());
    atomic_store(&mine->votes, votes);
    rondel__node_notify(board->node);
}

rondel_status rondel__board_tally(const rondel_board *board)
{
    uint64_t votes = atomic_load(&notice_of(board, board->rank)->votes);

    for (int rank = 0; rank < board->ranks; rank++)
        if (atomic_load(&notice_of(board, rank)->votes) < votes)
            return RONDEL_PENDING;
    for (int rank = 0; rank < board->ranks; rank++) {
        const ballot *cast = &notice_of(board, rank)->ballots[votes % 2];

        if (cast->status != RONDEL_OK)
            return rondel__fail(cast->status,
                                "rank %d cannot set up its GPU: %s", rank,
                                cast->message);
    }
    return RONDEL_OK;
}

CUipcMemHandle *rondel__board_handle(const rondel_board *board, int rank)
{
    return &notice_of(board, rank)->handle;
}

void rondel__board_set_importing(const rondel_board *board, bool importing)
{
    atomic_store(&notice_of(board, board->rank)->importing, importing);
}

bool rondel__board_any_importing(const rondel_board *board)
{
    for (int rank = 0; rank < board->ranks; rank++)
        if (atomic_load(&notice_of(board, rank)->importing))
            return true;
    return false;
}
