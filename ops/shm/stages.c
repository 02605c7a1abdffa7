#include "ops/shm/stages.h"

bool rondel__shm_all_done(rondel_shm *shm, rondel_shm_stage stage,
                          uint64_t chunks)
{
    uint64_t least = UINT64_MAX;

    if (shm->mine[stage] < chunks)
        return false;
    if (shm->peers[stage] >= chunks)
        return true;
    for (int rank = 0; rank < shm->size; rank++)
        if (rank != shm->rank)
            least = rondel__min(least, rondel__shm_done(shm, rank, stage));
    shm->peers[stage] = least;
    return least >= chunks;
}

bool rondel__shm_can_pack(rondel_shm *shm)
{
    uint64_t next = shm->mine[RONDEL_PACKED];

    return shm->left[RONDEL_PACKED] > 0 &&
           (next < RONDEL_SHM_DEPTH ||
            rondel__shm_all_done(shm, RONDEL_UNPACKED,
                                 next - RONDEL_SHM_DEPTH + 1));
}

void rondel__shm_publish(rondel_shm *shm, rondel_shm_stage stage)
{
    shm->left[stage] -= rondel__shm_count(shm, stage);
    atomic_store_explicit(&rondel__shm_part(shm, shm->rank)->done[stage].chunks,
                          ++shm->mine[stage], memory_order_release);
}
