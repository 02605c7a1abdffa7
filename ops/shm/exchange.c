/*
 * The collectives that have flows, on one node: allgather, gather, scatter,
 * all-to-all and reduce-scatter.
 *
 * Each chunk has the next piece of every flow. A rank that divides its inputs
 * packs the piece for rank r into shard r of its buffer. Otherwise it has one
 * flow, which gets the whole buffer. Its piece for itself takes no detour.
 */
#include "ops/shm/stages.h"

static rondel_shm_tap tap_on(const rondel_shm *shm, int from, int to)
{
    rondel_flow flow = rondel__batch_flow(shm->batch, shm->rank, from, to);

    return (rondel_shm_tap){rondel__cursor_at(flow, 0), flow.count};
}

/* The elements of the tap's next piece. */
static size_t draw(const rondel_shm *shm, rondel_shm_tap *tap)
{
    size_t count = rondel__min(tap->left, shm->chunk_count);

    tap->left -= count;
    return count;
}

/* Two ranks that send to each other trade places each time round. Each then
 * writes lines that it has just read, which saves a trip between cores. */
static char *piece_at(const rondel_shm *shm, rondel_shm_stage stage, int from,
                      int to)
{
    const rondel_batch *batch = shm->batch;
    bool mutual = !rondel__is_rooted(rondel__traits(batch->collective)) &&
                  (batch->shares || shm->size == 2);
    bool traded = mutual && shm->mine[stage] / RONDEL_SHM_DEPTH % 2;
    size_t shard = batch->shares ? (size_t)(traded ? from : to) : 0;

    return rondel__shm_buffer(shm, traded ? to : from, stage) +
           shard * shm->shard_bytes;
}

static bool reduces(const rondel_shm *shm)
{
    return shm->batch->collective == RONDEL_REDUCE_SCATTER;
}

void rondel__shm_exchange_start(rondel_shm *shm)
{
    const rondel_batch *batch = shm->batch;
    int reader = (shm->rank + 1) % shm->size;

    for (int peer = 0; peer < shm->size; peer++) {
        rondel_shm_link *link = &shm->links[peer];

        link->out = tap_on(shm, shm->rank, peer);
        link->in = tap_on(shm, peer, shm->rank);
        /* An allgather's piece is packed once, and read by all. */
        if (batch->collective == RONDEL_ALLGATHER && peer != shm->rank &&
            peer != reader)
            link->out.left = 0;
    }
    for (int stage = 0; stage < RONDEL_SHM_STAGES; stage++)
        shm->left[stage] = batch->longest;
    if (batch->shares)
        shm->chunk_count /= (size_t)shm->size;
    shm->step = rondel__shm_exchange;
}

static void pack_for(rondel_shm *shm, int peer)
{
    rondel_shm_tap *tap = &shm->links[peer].out;

    rondel__cursor_pack(&tap->cursor, &shm->kernel,
                        piece_at(shm, RONDEL_PACKED, shm->rank, peer),
                        draw(shm, tap));
}

static void pack(rondel_shm *shm)
{
    rondel_shm_tap *own = &shm->links[shm->rank].out;

    for (int peer = 0; peer < shm->size; peer++)
        if (peer != shm->rank ||
            (reduces(shm) && !rondel__shm_reads_inputs(shm)))
            pack_for(shm, peer);
    rondel__shm_publish(shm, RONDEL_PACKED);
    rondel__segment_notify(shm->node);
    if (!reduces(shm))
        rondel__cursor_copy(&own->cursor, &shm->kernel, draw(shm, own));
}

static void unpack(rondel_shm *shm)
{
    for (int peer = 0; peer < shm->size; peer++) {
        rondel_shm_tap *tap = &shm->links[peer].in;

        if (peer != shm->rank)
            rondel__cursor_unpack(
                &tap->cursor, &shm->kernel,
                piece_at(shm, RONDEL_DRAINED, peer, shm->rank), draw(shm, tap));
    }
}

static void reduce(rondel_shm *shm)
{
    int own = shm->rank;
    rondel_shm_tap *tap = &shm->links[own].in;
    char *scratch = piece_at(shm, RONDEL_DRAINED, own, own);

    for (int peer = 0; peer < shm->size; peer++)
        shm->wires[peer] = piece_at(shm, RONDEL_DRAINED, peer, own);
    rondel__cursor_reduce(&tap->cursor, &shm->kernel, shm->wires, own,
                          shm->kernel.direct ? NULL : scratch, draw(shm, tap));
}

/* All counters move, so that the next batch finds them level. */
static void drain(rondel_shm *shm)
{
    (reduces(shm) ? reduce : unpack)(shm);
    rondel__shm_publish(shm, RONDEL_REDUCED);
    rondel__shm_publish(shm, RONDEL_DRAINED);
    rondel__segment_notify(shm->node);
}

rondel_progress rondel__shm_exchange(rondel_shm *shm)
{
    bool moved = rondel__shm_can_pack(shm);

    if (moved)
        pack(shm);
    if (rondel__shm_all_done(shm, RONDEL_PACKED,
                             shm->mine[RONDEL_DRAINED] + 1)) {
        drain(shm);
        moved = true;
    }
    if (!moved)
        return RONDEL_BLOCKED;
    return shm->left[RONDEL_DRAINED] > 0 ? RONDEL_MOVED : RONDEL_DONE;
}
