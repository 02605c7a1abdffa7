/*
 * A signature is everything about a call that ranks must agree on, as bytes
 * that compare equal exactly when they do. It starts with a head, whose kind
 * says what follows.
 */
#ifndef RONDEL_COORDINATOR_CALL_SIGNATURE_H
#define RONDEL_COORDINATOR_CALL_SIGNATURE_H

#include "coordinator/call/registry.h"
#include "ops/batch.h"

/* Kinds besides the collectives. */
enum {
    RONDEL_REFUSAL = 128, /* a rank could not make the call; then its message */
    RONDEL_DISPUTE = 129  /* ranks differ; then `count` of rondel_variant */
};

#define RONDEL_REFUSAL_TEXT_BYTES 512

/* None of these structs has padding. */
typedef struct rondel_head {
    uint8_t kind; /* a collective; then `count` of rondel_member */
    uint8_t op, compression, memory;
    union {
        int32_t root;
        int32_t status;   /* of a refusal */
        int32_t unlisted; /* ranks of a dispute that are in no variant */
    };
    double prescale, postscale;
    uint64_t count;
} rondel_head;

/* One tensor; then its `ndim` extents, as int64_t. A ragged call's first is
 * RONDEL_ANY_ROWS. */
typedef struct rondel_member {
    uint16_t dtype, ndim;
    uint32_t element_bytes;
} rondel_member;

#define RONDEL_ANY_ROWS (-1)

/* These two are for signatures that are known to be sound. */
static inline const int64_t *rondel__member_shape(const rondel_member *member)
{
    return (const void *)(member + 1);
}

static inline const rondel_member *
rondel__member_next(const rondel_member *member)
{
    return (const void *)(rondel__member_shape(member) + member->ndim);
}

/* Consecutive positions; see core/mpi/placement.h. */
typedef struct rondel_range {
    int32_t first, count;
} rondel_range;

#define RONDEL_DISPUTE_VARIANTS 6
#define RONDEL_VARIANT_RANGES 8

/* The ranks that passed one signature; then that signature. */
typedef struct rondel_variant {
    uint32_t signature_bytes;
    int32_t ranks; /* may be more than the ranges cover */
    rondel_range ranges[RONDEL_VARIANT_RANGES]; /* empty ones come last */
} rondel_variant;

/* A dispute, or a plain signature seen as a dispute with one side. */
typedef struct rondel_dispute {
    struct rondel_side {
        rondel_variant variant;
        rondel_bytes signature;
    } sides[RONDEL_DISPUTE_VARIANTS];
    int side_count;
    int unlisted;
} rondel_dispute;

/* Move `size` bytes from the front of `from`. Signatures come from peers, so
 * all parsing goes through this; past the end it gives zeros and false. */
bool rondel__bytes_read(rondel_bytes *from, void *out, size_t size);

rondel_head rondel__signature_head(rondel_bytes signature);

typedef struct rondel_refusal {
    rondel_head head;
    char text[RONDEL_REFUSAL_TEXT_BYTES];
} rondel_refusal;

/* Of this thread's message. */
rondel_bytes rondel__refusal_write(rondel_refusal *room, rondel_status status);

/* Add what the ranks at `voters` passed, which may itself be a dispute. Call in
 * order of position, on a dispute that began as zeros. It borrows the bytes. */
void rondel__dispute_add(rondel_dispute *dispute, rondel_bytes signature,
                         rondel_range voters);

/* Whether a peer's dispute is whole, and counts no more ranks than there are.
 */
bool rondel__dispute_is_sound(rondel_bytes signature, int ranks);

/* A new reference to the dispute's entry; NULL if memory is short. */
rondel_entry *rondel__dispute_intern(const rondel_dispute *dispute,
                                     rondel_registry *registry,
                                     rondel_bytes name);

#endif
