#include "ops/cuda/round/peer_flags.h"

static rondel_rank_flags *flags_of(const rondel_peer_flags *flags,
                                   int local_rank)
{
    return rondel__region_at(flags->region, local_rank);
}

void rondel__peer_flags_open(rondel_peer_flags *flags,
                             const rondel_backend_context *ctx)
{
    flags->segment = ctx->segment;
    flags->region =
        rondel__segment_reserve(ctx->segment, sizeof(rondel_rank_flags));
    flags->local_rank = rondel__backend_local_rank(ctx, ctx->placement->rank);
    flags->local_size =
        ctx->node_shares_segment ? ctx->placement->local_size : 1;
}

void rondel__peer_flags_post(const rondel_peer_flags *flags,
                             rondel_gpu_stage stage, uint64_t rounds)
{
    atomic_store(&flags_of(flags, flags->local_rank)->rounds[stage], rounds);
    rondel__segment_notify(flags->segment);
}

/* A peer may have recorded its event again for a later round. Waiting for that
 * is safe: a wait refers only to work that is queued, so none forms a cycle. */
bool rondel__peer_flags_await(const rondel_peer_flags *flags,
                              rondel_gpu_stream stream, rondel_gpu_stage stage,
                              uint64_t round)
{
    for (int rank = 0; rank < flags->local_size; rank++)
        if (atomic_load(&flags_of(flags, rank)->rounds[stage]) <= round)
            return false;
    for (int rank = 0; rank < flags->local_size; rank++)
        if (rank != flags->local_rank)
            rondel__stream_wait(
                stream, flags->events[rank][round % RONDEL_GPU_DEPTH][stage]);
    return true;
}

void rondel__peer_flags_set_importing(const rondel_peer_flags *flags,
                                      bool importing)
{
    atomic_store(&flags_of(flags, flags->local_rank)->importing, importing);
}

bool rondel__peer_flags_any_importing(const rondel_peer_flags *flags)
{
    for (int rank = 0; rank < flags->local_size; rank++)
        if (atomic_load(&flags_of(flags, rank)->importing))
            return true;
    return false;
}
