/* The state that zero_copy.c shares with its two algorithms. */
#ifndef RONDEL_OPS_SHM_ZERO_COPY_STATE_H
#define RONDEL_OPS_SHM_ZERO_COPY_STATE_H

#include "core/util/dtype.h"
#include "ops/shm/zero_copy.h"

/* The most that one poll takes from a tensor. */
#define RONDEL_ZERO_COPY_CHUNK_BYTES (512 * RONDEL_KIB)

typedef struct rondel_zero_copy_algorithm {
    /* Fills in this rank's places, and returns whether to offer them. */
    bool (*locate)(const rondel_zero_copy *self, rondel_place *places);
    /* Sets `count`, and `rest` if there is any, once all have offered. */
    void (*begin)(rondel_zero_copy *self);
    /* Does one chunk, and returns whether there is more. It may set `status`.
     */
    bool (*work)(rondel_zero_copy *self);
} rondel_zero_copy_algorithm;

extern const rondel_zero_copy_algorithm rondel__zero_copy_push;
extern const rondel_zero_copy_algorithm rondel__zero_copy_pull;

typedef struct rondel_peer_places {
    const rondel_place *places;
    rondel_place eager_place;
} rondel_peer_places;

struct rondel_zero_copy {
    rondel_offers offers;
    int rank, size;
    bool began_eagerly;    /* The next batch to start is under way already. */
    uint64_t first_ticket; /* of the running batch */

    /* These describe the latest batch that was offered. */
    const rondel_batch *batch;
    rondel_kernel kernel;
    const rondel_zero_copy_algorithm *algorithm;
    enum { RONDEL_OFFERED, RONDEL_WORKING, RONDEL_FINISHED } phase;
    rondel_status status;
    uint64_t count; /* elements that all ranks share */
    rondel_batch rest;

    struct {
        size_t chunk_count; /* elements in a full chunk */
        uint64_t chunks, next_chunk;
        size_t span;     /* an index into `shared` */
        uint64_t passed; /* elements before that span */
    } push;
    struct {
        int flows;       /* how many are done */
        size_t span;     /* of the next one */
        uint64_t offset; /* in that span */
    } pull;

    const void **sources;                /* [size] */
    char **targets;                      /* [size] */
    uint16_t shared[RONDEL_BATCH_SPANS]; /* the spans that all ranks share */
    rondel_span rest_spans[RONDEL_BATCH_SPANS];
    rondel_peer_places peers[]; /* [size] */
};

static inline uint64_t rondel__zero_copy_bytes(const rondel_batch *batch,
                                               uint64_t count)
{
    return count * rondel__dtype_bytes(batch->reduction.dtype);
}

/* The address of `count` elements from `start` on, in a rank's tensor. */
static inline char *rondel__zero_copy_address(rondel_zero_copy *self, int rank,
                                              uint64_t offset, uint64_t start,
                                              size_t count)
{
    size_t element_bytes = self->kernel.tensor_bytes;

    return rondel__offers_address(&self->offers, rank,
                                  offset + start * element_bytes,
                                  count * element_bytes, &self->status);
}

/* Point `sources` at that part of the input at one place of every rank. */
static inline void rondel__zero_copy_find_sources(rondel_zero_copy *self,
                                                  size_t place, uint64_t start,
                                                  size_t count)
{
    for (int rank = 0; rank < self->size; rank++)
        self->sources[rank] = rondel__zero_copy_address(
            self, rank, self->peers[rank].places[place].input, start, count);
}

#endif
