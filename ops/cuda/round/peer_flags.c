#include "ops/cuda/round/peer_flags.h"

/* One rank's part. No other rank writes to it. */
typedef struct notice {
    _Atomic uint64_t rounds[RONDEL_STAGE_COUNT];
    atomic_bool importing;
} notice;

static notice *notice_of(const rondel_bulletin *bulletin, int place)
{
    return rondel__region_at(bulletin->notices, place);
}

size_t rondel__bulletin_bytes(void)
{
    return sizeof(notice);
}

void rondel__bulletin_open(rondel_bulletin *bulletin,
                           const rondel_backend_context *ctx)
{
    bulletin->node = ctx->node;
    bulletin->notices = rondel__segment_reserve(ctx->node, sizeof(notice));
    bulletin->place = rondel__backend_local_rank(ctx, ctx->placement->rank);
    bulletin->places = ctx->segment ? ctx->placement->local_size : 1;
}

void rondel__bulletin_post(const rondel_bulletin *bulletin,
                           rondel_gpu_stage stage, uint64_t rounds)
{
    atomic_store(&notice_of(bulletin, bulletin->place)->rounds[stage], rounds);
    rondel__segment_notify(bulletin->node);
}

bool rondel__bulletin_reached(const rondel_bulletin *bulletin,
                              rondel_gpu_stage stage, uint64_t rounds)
{
    for (int place = 0; place < bulletin->places; place++)
        if (atomic_load(&notice_of(bulletin, place)->rounds[stage]) < rounds)
            return false;
    return true;
}

void rondel__bulletin_set_importing(const rondel_bulletin *bulletin,
                                    bool importing)
{
    atomic_store(&notice_of(bulletin, bulletin->place)->importing, importing);
}

bool rondel__bulletin_any_importing(const rondel_bulletin *bulletin)
{
    for (int place = 0; place < bulletin->places; place++)
        if (atomic_load(&notice_of(bulletin, place)->importing))
            return true;
    return false;
}
