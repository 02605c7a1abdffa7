/*
 * The state that the collectives on one node share, and its counters.
 *
 * A batch passes in chunks through a few cache-sized buffers in each rank's
 * part of the segment. All ranks number the chunks alike, from the start of the
 * job, and each publishes how many it has packed, reduced and unpacked.
 */
#ifndef RONDEL_OPS_SHM_STAGES_H
#define RONDEL_OPS_SHM_STAGES_H

#include "core/util/util.h"
#include "ops/backend.h"
#include "ops/cursor.h"
#include "ops/shm/oneshot.h"
#include "ops/shm/zero_copy.h"

#define RONDEL_SHM_DEPTH 2 /* chunks in flight */

typedef enum rondel_shm_stage {
    RONDEL_PACKED,
    RONDEL_REDUCED,
    RONDEL_UNPACKED,
    RONDEL_SHM_STAGES
} rondel_shm_stage;

/* A one-shot contribution. Its first bytes share the number's cache line. */
typedef struct rondel_shm_slot {
    _Alignas(RONDEL_LINE_BYTES) _Atomic uint64_t number;
    char wire[RONDEL_ONESHOT_BYTES];
} rondel_shm_slot;

/* One rank's part. Only its owner writes the counters and the slots. */
typedef struct rondel_shm_part {
    struct {
        _Alignas(RONDEL_LINE_BYTES) _Atomic uint64_t chunks;
    } done[RONDEL_SHM_STAGES];
    rondel_shm_slot slots[2];
    _Alignas(RONDEL_LINE_BYTES) char buffers[]; /* [DEPTH][size] shards */
} rondel_shm_part;

/* What is left of a flow. */
typedef struct rondel_flow_cursor {
    rondel_cursor cursor;
    uint64_t left;
} rondel_flow_cursor;

/* The flows to and from one peer. */
typedef struct rondel_peer_flows {
    rondel_flow_cursor out, in;
} rondel_peer_flows;

typedef struct rondel_shm {
    rondel_segment *segment;
    rondel_region parts;
    const rondel_isa *isa;
    int rank, size;
    size_t shard_bytes; /* A buffer has one shard for each rank. */

    uint64_t mine[RONDEL_SHM_STAGES];  /* this rank's counters */
    uint64_t peers[RONDEL_SHM_STAGES]; /* Every peer's is at least this. */
    uint64_t oneshots;                 /* one-shot batches so far */

    rondel_zero_copy *zero_copy;

    /* These describe the running batch. */
    bool offered; /* zero_copy has it, and not `step` */
    uint64_t zero_copy_bytes;
    rondel_progress (*step)(struct rondel_shm *shm);
    const rondel_batch *batch;
    rondel_kernel kernel;
    rondel_cursor cursors[RONDEL_SHM_STAGES];
    uint64_t left[RONDEL_SHM_STAGES]; /* elements that each stage has to do */
    size_t chunk_count;               /* elements in a full chunk */

    rondel_peer_flows *flows; /* [size] */
    const void *wires[];      /* [size] */
} rondel_shm;

rondel_progress rondel__shm_oneshot(rondel_shm *shm);
rondel_progress rondel__shm_allreduce(rondel_shm *shm);
rondel_progress rondel__shm_broadcast(rondel_shm *shm);

/* Prepares a batch that has flows, and sets its `step`. */
void rondel__shm_exchange_start(rondel_shm *shm);

/* Tells whether a rank reduces its own part straight from the inputs. */
static inline bool rondel__shm_reads_inputs(const rondel_shm *shm)
{
    return shm->kernel.direct && !shm->batch->lacks_inputs;
}

static inline rondel_shm_part *rondel__shm_part(const rondel_shm *shm, int rank)
{
    return rondel__region_at(shm->parts, rank);
}

/* Returns the buffer of a rank that holds the stage's next chunk. */
static inline char *rondel__shm_buffer(const rondel_shm *shm, int rank,
                                       rondel_shm_stage stage)
{
    size_t turn = shm->mine[stage] % RONDEL_SHM_DEPTH;

    return rondel__shm_part(shm, rank)->buffers +
           turn * (size_t)shm->size * shm->shard_bytes;
}

/* Returns the number of elements in the stage's next chunk. */
static inline size_t rondel__shm_count(const rondel_shm *shm,
                                       rondel_shm_stage stage)
{
    return rondel__min(shm->left[stage], shm->chunk_count);
}

static inline uint64_t rondel__shm_done(const rondel_shm *shm, int rank,
                                        rondel_shm_stage stage)
{
    return atomic_load_explicit(
        &rondel__shm_part(shm, rank)->done[stage].chunks, memory_order_acquire);
}

/* Tells whether every rank has taken `chunks` chunks through the stage. */
bool rondel__shm_all_done(rondel_shm *shm, rondel_shm_stage stage,
                          uint64_t chunks);

/* Tells whether a chunk is left to pack, and all are done with its buffer. */
bool rondel__shm_can_pack(rondel_shm *shm);

/* Counts the stage's next chunk as done. The caller then notifies the peers. */
void rondel__shm_publish(rondel_shm *shm, rondel_shm_stage stage);

#endif
