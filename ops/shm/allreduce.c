/*
 * Allreduce and reduce on one node.
 *
 * Small batches go in one shot: every rank publishes all its elements and
 * reduces everyone's. Larger ones are a pipeline of reduce-scatter and
 * allgather, in which rank r reduces shard r of each chunk. In a reduce, only
 * the root has outputs to gather into.
 */
#include "ops/shm/stages.h"

/* Two shots suffice: a rank can reach shot n + 2 only once all have published
 * n + 1, and so have finished reading n. */
static rondel_shm_shot *shot_of(const rondel_shm *shm, int rank)
{
    return &rondel__shm_part(shm, rank)->shots[shm->shots % 2];
}

static void fire(rondel_shm *shm)
{
    rondel_shm_shot *shot;

    shm->shots++;
    shot = shot_of(shm, shm->rank);
    rondel__oneshot_pack(&shm->kernel, shm->batch, shot->wire);
    atomic_store_explicit(&shot->number, shm->shots, memory_order_release);
    shm->left[RONDEL_PACKED] = 0;
    rondel__segment_notify(shm->node);
}

rondel_progress rondel__shm_one_shot(rondel_shm *shm)
{
    if (shm->left[RONDEL_PACKED] > 0)
        fire(shm);
    for (int rank = 0; rank < shm->size; rank++) {
        rondel_shm_shot *shot = shot_of(shm, rank);

        if (rank != shm->rank &&
            atomic_load_explicit(&shot->number, memory_order_acquire) !=
                shm->shots)
            return RONDEL_BLOCKED;
        shm->wires[rank] = shot->wire;
    }
    rondel__oneshot_reduce(&shm->kernel, shm->batch, shm->wires, shm->rank);
    return RONDEL_DONE;
}

/* A chunk's shards are whole lines; the last ones may be short or empty. */
typedef struct division {
    size_t count, per_shard;
} division;

static division divide(const rondel_shm *shm, rondel_shm_stage stage)
{
    size_t count = rondel__shm_count(shm, stage);
    size_t per_line = RONDEL_LINE_BYTES / shm->kernel.wire_bytes;

    return (division){
        count, rondel__round_up(rondel__divide_up(count, (size_t)shm->size),
                                per_line)};
}

static size_t shard_start(division chunk, int shard)
{
    return rondel__min(chunk.count, chunk.per_shard * (size_t)shard);
}

static size_t shard_count(division chunk, int shard)
{
    return shard_start(chunk, shard + 1) - shard_start(chunk, shard);
}

static char *shard_at(const rondel_shm *shm, int rank, rondel_shm_stage stage,
                      int shard)
{
    return rondel__shm_buffer(shm, rank, stage) +
           (size_t)shard * shm->shard_bytes;
}

/* A result overwrites a contribution that its reducer has just read. Those
 * lines are in its cache already, which saves a trip between cores. */
static char *result_at(const rondel_shm *shm, rondel_shm_stage stage, int shard)
{
    return shard_at(shm, shard + 1 < shm->size ? shard + 1 : 0, stage, shard);
}

static void pack(rondel_shm *shm)
{
    rondel_cursor *cursor = &shm->cursors[RONDEL_PACKED];
    division chunk = divide(shm, RONDEL_PACKED);

    for (int shard = 0; shard < shm->size; shard++) {
        if (shard == shm->rank && rondel__shm_reads_inputs(shm))
            rondel__cursor_skip(cursor, shard_count(chunk, shard));
        else
            rondel__cursor_pack(cursor, &shm->kernel,
                                shard_at(shm, shm->rank, RONDEL_PACKED, shard),
                                shard_count(chunk, shard));
    }
    rondel__shm_publish(shm, RONDEL_PACKED);
}

static void reduce(rondel_shm *shm)
{
    rondel_cursor *cursor = &shm->cursors[RONDEL_REDUCED];
    division chunk = divide(shm, RONDEL_REDUCED);
    int own = shm->rank;
    bool keeps = shm->batch->collective == RONDEL_REDUCE &&
                 shm->batch->root == own && shm->kernel.direct;

    for (int rank = 0; rank < shm->size; rank++)
        shm->wires[rank] = shard_at(shm, rank, RONDEL_REDUCED, own);
    rondel__cursor_skip(cursor, shard_start(chunk, own));
    rondel__cursor_reduce(cursor, &shm->kernel, shm->wires, own,
                          keeps ? NULL : result_at(shm, RONDEL_REDUCED, own),
                          shard_count(chunk, own));
    rondel__cursor_skip(cursor, chunk.count - shard_start(chunk, own + 1));
    rondel__shm_publish(shm, RONDEL_REDUCED);
}

static void drain(rondel_shm *shm)
{
    rondel_cursor *cursor = &shm->cursors[RONDEL_DRAINED];
    division chunk = divide(shm, RONDEL_DRAINED);

    for (int shard = 0; shard < shm->size; shard++) {
        if (shard == shm->rank)
            rondel__cursor_skip(cursor, shard_count(chunk, shard));
        else
            rondel__cursor_unpack(cursor, &shm->kernel,
                                  result_at(shm, RONDEL_DRAINED, shard),
                                  shard_count(chunk, shard));
    }
    rondel__shm_publish(shm, RONDEL_DRAINED);
}

/* Whether all ranks have taken its next chunk through the stage before. */
static bool is_ready(rondel_shm *shm, rondel_shm_stage stage)
{
    return rondel__shm_all_done(shm, stage - 1, shm->mine[stage] + 1);
}

rondel_progress rondel__shm_allreduce(rondel_shm *shm)
{
    bool moved = false;

    if (rondel__shm_can_pack(shm)) {
        pack(shm);
        moved = true;
    }
    if (is_ready(shm, RONDEL_REDUCED)) {
        reduce(shm);
        moved = true;
    }
    if (is_ready(shm, RONDEL_DRAINED)) {
        drain(shm);
        moved = true;
    }
    if (!moved)
        return RONDEL_BLOCKED;
    rondel__segment_notify(shm->node);
    return shm->left[RONDEL_DRAINED] > 0 ? RONDEL_MOVED : RONDEL_DONE;
}
