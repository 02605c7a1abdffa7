/*
 * The collectives that have flows, on one node: allgather, gather, scatter,
 * all-to-all and reduce-scatter.
 *
 * Each chunk has the next piece of every flow. A rank that divides its inputs
 * packs the piece for rank r into shard r of its buffer. Otherwise it has one
 * flow, which gets the whole buffer. It copies its own piece directly.
 */
#include "ops/shm/stages.h"

static rondel_flow_cursor flow_cursor(const rondel_shm *shm, int from, int to)
{
    rondel_flow whole = rondel__batch_flow(shm->batch, shm->rank, from, to);

    return (rondel_flow_cursor){rondel__cursor_at(whole, 0), whole.count};
}

/* Takes the next piece off the flow, and returns its number of elements. */
static size_t take_piece(const rondel_shm *shm, rondel_flow_cursor *flow)
{
    size_t count = rondel__min(flow->left, shm->chunk_count);

    flow->left -= count;
    return count;
}

/* Two ranks that send to each other swap buffers on every reuse. Each then
 * writes lines that are already in its cache, since it has just read them. */
static char *piece_at(const rondel_shm *shm, rondel_shm_stage stage, int from,
                      int to)
{
    const rondel_batch *batch = shm->batch;
    bool mutual = !rondel__is_rooted(rondel__traits(batch->collective)) &&
                  (batch->shares || shm->size == 2);
    bool swapped = mutual && shm->mine[stage] / RONDEL_SHM_DEPTH % 2;
    size_t shard = batch->shares ? (size_t)(swapped ? from : to) : 0;

    return rondel__shm_buffer(shm, swapped ? to : from, stage) +
           shard * shm->shard_bytes;
}

static bool reduces(const rondel_shm *shm)
{
    return shm->batch->collective == RONDEL_REDUCE_SCATTER;
}

static void pack(rondel_shm *shm)
{
    rondel_flow_cursor *own = &shm->flows[shm->rank].out;

    for (int peer = 0; peer < shm->size; peer++) {
        rondel_flow_cursor *flow = &shm->flows[peer].out;

        if (peer != shm->rank ||
            (reduces(shm) && !rondel__shm_reads_inputs(shm)))
            rondel__cursor_pack(&flow->cursor, &shm->kernel,
                                piece_at(shm, RONDEL_PACKED, shm->rank, peer),
                                take_piece(shm, flow));
    }
    rondel__shm_publish(shm, RONDEL_PACKED);
    rondel__segment_notify(shm->segment);
    if (!reduces(shm))
        rondel__cursor_copy(&own->cursor, &shm->kernel, take_piece(shm, own));
}

static void unpack(rondel_shm *shm)
{
    for (int peer = 0; peer < shm->size; peer++) {
        rondel_flow_cursor *flow = &shm->flows[peer].in;

        if (peer != shm->rank)
            rondel__cursor_unpack(
                &flow->cursor, &shm->kernel,
                piece_at(shm, RONDEL_UNPACKED, peer, shm->rank),
                take_piece(shm, flow));
    }
}

static void reduce(rondel_shm *shm)
{
    int own = shm->rank;
    rondel_flow_cursor *flow = &shm->flows[own].in;
    char *scratch = piece_at(shm, RONDEL_UNPACKED, own, own);

    for (int peer = 0; peer < shm->size; peer++)
        shm->wires[peer] = piece_at(shm, RONDEL_UNPACKED, peer, own);
    rondel__cursor_reduce(&flow->cursor, &shm->kernel, shm->wires, own,
                          shm->kernel.direct ? NULL : scratch,
                          take_piece(shm, flow));
}

static rondel_progress exchange(rondel_shm *shm)
{
    bool moved = rondel__shm_can_pack(shm);

    if (moved)
        pack(shm);
    if (rondel__shm_all_done(shm, RONDEL_PACKED,
                             shm->mine[RONDEL_UNPACKED] + 1)) {
        (reduces(shm) ? reduce : unpack)(shm);
        /* Advance both counters, so that all are equal for the next batch. */
        rondel__shm_publish(shm, RONDEL_REDUCED);
        rondel__shm_publish(shm, RONDEL_UNPACKED);
        rondel__segment_notify(shm->segment);
        moved = true;
    }
    if (!moved)
        return RONDEL_BLOCKED;
    return shm->left[RONDEL_UNPACKED] > 0 ? RONDEL_MOVED : RONDEL_DONE;
}

void rondel__shm_exchange_start(rondel_shm *shm)
{
    const rondel_batch *batch = shm->batch;
    int reader = (shm->rank + 1) % shm->size;

    for (int peer = 0; peer < shm->size; peer++) {
        rondel_peer_flows *flows = &shm->flows[peer];

        flows->out = flow_cursor(shm, shm->rank, peer);
        flows->in = flow_cursor(shm, peer, shm->rank);
        /* An allgather's piece is packed once, and read by all. */
        if (batch->collective == RONDEL_ALLGATHER && peer != shm->rank &&
            peer != reader)
            flows->out.left = 0;
    }
    for (int stage = 0; stage < RONDEL_SHM_STAGES; stage++)
        shm->left[stage] = batch->longest;
    if (batch->shares)
        shm->chunk_count /= (size_t)shm->size;
    shm->step = exchange;
}
