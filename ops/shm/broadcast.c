/* Broadcast on one node: the root packs each chunk, and the rest unpack it. */
#include "ops/shm/stages.h"

rondel_progress rondel__shm_broadcast(rondel_shm *shm)
{
    int root = shm->batch->root;
    char *buffer = rondel__shm_buffer(shm, root, RONDEL_PACKED);
    size_t count = rondel__shm_count(shm, RONDEL_PACKED);
    rondel_cursor *outputs = &shm->cursors[RONDEL_UNPACKED];

    if (shm->rank == root) {
        if (!rondel__shm_can_pack(shm))
            return RONDEL_BLOCKED;
        rondel__cursor_pack(&shm->cursors[RONDEL_PACKED], &shm->kernel, buffer,
                            count);
        rondel__cursor_copy(outputs, &shm->kernel, count);
    } else {
        if (rondel__shm_done(shm, root, RONDEL_PACKED) <=
            shm->mine[RONDEL_PACKED])
            return RONDEL_BLOCKED;
        rondel__cursor_unpack(outputs, &shm->kernel, buffer, count);
    }

    /* Advance all counters, so that they are equal for the next batch. */
    for (int stage = 0; stage < RONDEL_SHM_STAGES; stage++)
        rondel__shm_publish(shm, stage);
    rondel__segment_notify(shm->segment);
    return shm->left[RONDEL_UNPACKED] > 0 ? RONDEL_MOVED : RONDEL_DONE;
}
