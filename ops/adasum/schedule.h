/*
 * The schedule of an Adasum allreduce, for host and device memory alike.
 *
 * Ranks combine in pairs along a binary tree, one *level* after another, and
 * the root broadcasts the result. All work is done in two buffers of one
 * *window* each: the rank's own, and one for what its partner sends.
 *
 * Tensors that fit a window together stay there through all levels. A *long*
 * tensor takes two passes at each level, since its factors depend on all of it:
 * one for the dot products, and one to combine. Between levels it is kept in
 * the output.
 */
#ifndef RONDEL_OPS_ADASUM_SCHEDULE_H
#define RONDEL_OPS_ADASUM_SCHEDULE_H

#include "core/util/util.h"
#include "ops/host_collective.h"

/* The part of a tensor that is in the window. Zeros follow it, up to a multiple
 * of RONDEL_ADASUM_LANES. All of these count elements. */
typedef struct rondel_adasum_piece {
    const rondel_span *span;
    uint64_t start; /* in the tensor; a multiple of RONDEL_ADASUM_BLOCK */
    uint32_t offset, count;
} rondel_adasum_piece;

typedef struct rondel_adasum rondel_adasum;

/* What one kind of memory does with the window's pieces. */
typedef struct rondel_adasum_steps {
    /* These copy the tensors to the own buffer, and that to the outputs. Only
     * under compression do they apply the scale. */
    void (*load)(rondel_adasum *self, bool from_outputs, double scale);
    void (*store)(rondel_adasum *self, double scale);
    void (*scale)(rondel_adasum *self, double scale);
    /* Sends the own buffer to the partner's other one, or if `broadcasting`,
     * the root's to every rank's own. All ranks repeat it until it is DONE. */
    rondel_progress (*move)(rondel_adasum *self);
    /* Adds to each piece's dot products, which are 0 at a tensor's start. */
    void (*dot)(rondel_adasum *self);
    /* Combines the two buffers into the own one. */
    void (*combine)(rondel_adasum *self);
} rondel_adasum_steps;

struct rondel_adasum {
    /* The owner sets these once. */
    const rondel_adasum_steps *steps;
    void *owner;
    rondel_host_collective *host;
    int rank;
    size_t window_bytes; /* from rondel__adasum_window_bytes() */
    uint8_t *is_member;  /* [size]: whether the rank has not joined */

    /* These describe the running batch. */
    const rondel_batch *batch;
    rondel_dtype dtype;  /* in the buffers */
    int members, member; /* The second is -1 on a rank that has joined. */
    rondel_progress (*next)(rondel_adasum *self);

    /* The tensors that go through the tree together. */
    const rondel_span *first, *end;
    bool is_long;
    bool has_combined; /* This rank has done so at an earlier level. */

    int distance;       /* between the level's leaves, or 0 within a leaf */
    int to, from, root; /* ranks; the first two may be -1 */
    bool dots, combines, broadcasting;

    rondel_adasum_piece pieces[RONDEL_ADASUM_PIECES];
    size_t piece_count;
    uint32_t count;        /* elements in the window, with the zeros */
    rondel_status *status; /* of the running poll */
};

/* A window holds whole blocks of any dtype. */
static inline size_t rondel__adasum_window_bytes(size_t wanted)
{
    return rondel__round_up(wanted, RONDEL_ADASUM_BLOCK * sizeof(double));
}

static inline uint32_t rondel__adasum_padded(uint32_t count)
{
    return (uint32_t)rondel__round_up(count, RONDEL_ADASUM_LANES);
}

static inline size_t rondel__adasum_bytes(const rondel_adasum *self,
                                          size_t count)
{
    return count * rondel_dtype_bytes(self->dtype);
}

/* Returns the address of a piece in its input or output. */
static inline uintptr_t rondel__adasum_address(const rondel_adasum *self,
                                               const rondel_adasum_piece *piece,
                                               bool in_output)
{
    return (uintptr_t)(in_output ? piece->span->output : piece->span->input) +
           piece->start * rondel_dtype_bytes(self->batch->reduction.dtype);
}

/* These two work like a back end's. */
void rondel__adasum_start(rondel_adasum *self, const rondel_batch *batch);
rondel_progress rondel__adasum_poll(rondel_adasum *self, rondel_status *status);

/* Does the `move` step on the host back end, with these two buffers. */
rondel_progress rondel__adasum_move_on_host(rondel_adasum *self, char *own,
                                            char *other);

#endif
