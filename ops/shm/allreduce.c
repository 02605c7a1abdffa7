/*
 * Allreduce and reduce on one node.
 *
 * Small batches go in one shot: every rank publishes all its elements and
 * reduces everyone's. Larger ones are a pipeline of reduce-scatter and
 * allgather, in which rank r reduces shard r of each chunk. In a reduce, only
 * the root has outputs to gather into.
 */
#include "ops/shm/stages.h"

/* Two slots suffice: a rank reaches batch n + 2 only once all have published
 * batch n + 1, and so have finished reading batch n. */
static rondel_shm_slot *slot_of(const rondel_shm *shm, int rank)
{
    return &rondel__shm_part(shm, rank)->slots[shm->oneshots % 2];
}

static void publish_slot(rondel_shm *shm)
{
    rondel_shm_slot *slot;

    shm->oneshots++;
    slot = slot_of(shm, shm->rank);
    rondel__oneshot_pack(&shm->kernel, shm->batch, slot->wire);
    atomic_store_explicit(&slot->number, shm->oneshots, memory_order_release);
    shm->left[RONDEL_PACKED] = 0;
    rondel__segment_notify(shm->segment);
}

rondel_progress rondel__shm_oneshot(rondel_shm *shm)
{
    if (shm->left[RONDEL_PACKED] > 0)
        publish_slot(shm);
    for (int rank = 0; rank < shm->size; rank++) {
        rondel_shm_slot *slot = slot_of(shm, rank);

        if (rank != shm->rank &&
            atomic_load_explicit(&slot->number, memory_order_acquire) !=
                shm->oneshots)
            return RONDEL_BLOCKED;
        shm->wires[rank] = slot->wire;
    }
    rondel__oneshot_reduce(&shm->kernel, shm->batch, shm->wires, shm->rank);
    return RONDEL_DONE;
}

/* Shards are whole cache lines, but the last ones may be short or empty. */
typedef struct shard_layout {
    size_t count, per_shard;
} shard_layout;

static shard_layout layout_of(const rondel_shm *shm, rondel_shm_stage stage)
{
    size_t count = rondel__shm_count(shm, stage);
    size_t per_line = RONDEL_LINE_BYTES / shm->kernel.wire_bytes;

    return (shard_layout){
        count, rondel__round_up(rondel__divide_up(count, (size_t)shm->size),
                                per_line)};
}

static size_t shard_start(shard_layout chunk, int shard)
{
    return rondel__min(chunk.count, chunk.per_shard * (size_t)shard);
}

static size_t shard_count(shard_layout chunk, int shard)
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
    shard_layout chunk = layout_of(shm, RONDEL_PACKED);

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
    shard_layout chunk = layout_of(shm, RONDEL_REDUCED);
    int own = shm->rank;
    bool output_only = shm->batch->collective == RONDEL_REDUCE &&
                       shm->batch->root == own && shm->kernel.direct;

    for (int rank = 0; rank < shm->size; rank++)
        shm->wires[rank] = shard_at(shm, rank, RONDEL_REDUCED, own);
    rondel__cursor_skip(cursor, shard_start(chunk, own));
    rondel__cursor_reduce(cursor, &shm->kernel, shm->wires, own,
                          output_only ? NULL
                                      : result_at(shm, RONDEL_REDUCED, own),
                          shard_count(chunk, own));
    rondel__cursor_skip(cursor, chunk.count - shard_start(chunk, own + 1));
    rondel__shm_publish(shm, RONDEL_REDUCED);
}

static void unpack(rondel_shm *shm)
{
    rondel_cursor *cursor = &shm->cursors[RONDEL_UNPACKED];
    shard_layout chunk = layout_of(shm, RONDEL_UNPACKED);

    for (int shard = 0; shard < shm->size; shard++) {
        if (shard == shm->rank)
            rondel__cursor_skip(cursor, shard_count(chunk, shard));
        else
            rondel__cursor_unpack(cursor, &shm->kernel,
                                  result_at(shm, RONDEL_UNPACKED, shard),
                                  shard_count(chunk, shard));
    }
    rondel__shm_publish(shm, RONDEL_UNPACKED);
}

/* A chunk is ready once all ranks have taken it through the stage before. */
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
    if (is_ready(shm, RONDEL_UNPACKED)) {
        unpack(shm);
        moved = true;
    }
    if (!moved)
        return RONDEL_BLOCKED;
    rondel__segment_notify(shm->segment);
    return shm->left[RONDEL_UNPACKED] > 0 ? RONDEL_MOVED : RONDEL_DONE;
}
