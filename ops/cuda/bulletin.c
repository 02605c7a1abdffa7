#include "ops/cuda/bulletin.h"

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

static notice *notice_of(const rondel_bulletin *bulletin, int rank)
{
    return rondel__region_at(bulletin->notices, rank);
}

size_t rondel__bulletin_bytes(void)
{
    return sizeof(notice);
}

void rondel__bulletin_open(rondel_bulletin *bulletin, const rondel_site *site)
{
    bulletin->node = site->node;
    bulletin->notices = rondel__node_carve(site->node, sizeof(notice));
    bulletin->rank = site->placement->rank;
    bulletin->ranks = site->placement->size;
}

void rondel__bulletin_post(const rondel_bulletin *bulletin,
                           rondel_gpu_stage stage, uint64_t rounds)
{
    atomic_store(&notice_of(bulletin, bulletin->rank)->rounds[stage], rounds);
    rondel__node_notify(bulletin->node);
}

bool rondel__bulletin_reached(const rondel_bulletin *bulletin,
                              rondel_gpu_stage stage, uint64_t rounds)
{
    for (int rank = 0; rank < bulletin->ranks; rank++)
        if (atomic_load(&notice_of(bulletin, rank)->rounds[stage]) < rounds)
            return false;
    return true;
}

void rondel__bulletin_vote(const rondel_bulletin *bulletin,
                           rondel_status status)
{
    notice *mine = notice_of(bulletin, bulletin->rank);
    uint64_t votes = atomic_load(&mine->votes) + 1;
    ballot *cast = &mine->ballots[votes % 2];

    cast->status = status;
    if (status != RONDEL_OK)
        snprintf(cast->message, sizeof cast->message, "%s",
                 rondel_last_error());
    atomic_store(&mine->votes, votes);
    rondel__node_notify(bulletin->node);
}

rondel_status rondel__bulletin_tally(const rondel_bulletin *bulletin)
{
    uint64_t votes = atomic_load(&notice_of(bulletin, bulletin->rank)->votes);

    for (int rank = 0; rank < bulletin->ranks; rank++)
        if (atomic_load(&notice_of(bulletin, rank)->votes) < votes)
            return RONDEL_PENDING;
    for (int rank = 0; rank < bulletin->ranks; rank++) {
        const ballot *cast = &notice_of(bulletin, rank)->ballots[votes % 2];

        if (cast->status != RONDEL_OK)
            return rondel__fail(cast->status,
                                "rank %d cannot set up its GPU: %s", rank,
                                cast->message);
    }
    return RONDEL_OK;
}

CUipcMemHandle *rondel__bulletin_handle(const rondel_bulletin *bulletin,
                                        int rank)
{
    return &notice_of(bulletin, rank)->handle;
}

void rondel__bulletin_set_importing(const rondel_bulletin *bulletin,
                                    bool importing)
{
    atomic_store(&notice_of(bulletin, bulletin->rank)->importing, importing);
}

bool rondel__bulletin_any_importing(const rondel_bulletin *bulletin)
{
    for (int rank = 0; rank < bulletin->ranks; rank++)
        if (atomic_load(&notice_of(bulletin, rank)->importing))
            return true;
    return false;
}
