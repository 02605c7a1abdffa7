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
    RONDEL_MISMATCH = 129 /* ranks differ; then `count` of rondel_variant */
};

#define RONDEL_REFUSAL_TEXT_BYTES 512

/* None of these structs has padding. */
typedef struct rondel_header {
    uint8_t kind; /* a collective; then `count` of rondel_tensor_desc */
    uint8_t op, compression, memory;
    union {
        int32_t root;
        int32_t status;   /* of a refusal */
        int32_t unlisted; /* ranks of a dispute that are in no variant */
    };
    double prescale, postscale;
    uint64_t count;
} rondel_header;

/* One tensor; then its `ndim` extents, as int64_t. A ragged call's first is
 * RONDEL_ANY_ROWS. */
typedef struct rondel_tensor_desc {
    uint16_t dtype, ndim;
    uint32_t element_bytes;
} rondel_tensor_desc;

#define RONDEL_ANY_ROWS (-1)

/* These two are for signatures that are known to be sound. */
static inline const int64_t *rondel__desc_shape(const rondel_tensor_desc *desc)
{
    return (const void *)(desc + 1);
}

static inline const rondel_tensor_desc *
rondel__desc_next(const rondel_tensor_desc *desc)
{
    return (const void *)(rondel__desc_shape(desc) + desc->ndim);
}

/* Consecutive positions; see core/net/placement.h. */
typedef struct rondel_range {
    int32_t first, count;
} rondel_range;

#define RONDEL_MISMATCH_VARIANTS 6
#define RONDEL_VARIANT_RANGES 8

/* The ranks that passed one signature; then that signature. */
typedef struct rondel_variant {
    uint32_t signature_bytes;
    int32_t ranks; /* may be more than the ranges cover */
    rondel_range ranges[RONDEL_VARIANT_RANGES]; /* empty ones come last */
} rondel_variant;

/* A dispute, or a plain signature seen as a dispute with one side. */
typedef struct rondel_mismatch {
    struct rondel_side {
        rondel_variant variant;
        rondel_bytes signature;
    } sides[RONDEL_MISMATCH_VARIANTS];
    int side_count;
    int unlisted;
} rondel_mismatch;

/* Move `size` bytes from the front of `from`. Signatures come from peers, so
 * all parsing goes through this; past the end it gives zeros and false. */
bool rondel__bytes_read(rondel_bytes *from, void *out, size_t size);

rondel_header rondel__signature_header(rondel_bytes signature);

typedef struct rondel_refusal {
    rondel_header header;
    char text[RONDEL_REFUSAL_TEXT_BYTES];
} rondel_refusal;

/* Of this thread's message. */
rondel_bytes rondel__refusal_write(rondel_refusal *room, rondel_status status);

/* Add what the ranks at `positions` passed, which may itself be a dispute. Call
 * in order of position, on a dispute that began as zeros. It borrows the bytes.
 */
void rondel__mismatch_add(rondel_mismatch *mismatch, rondel_bytes signature,
                          rondel_range positions);

/* Whether a peer's dispute is whole, and counts no more ranks than there are.
 */
bool rondel__mismatch_is_valid(rondel_bytes signature, int ranks);

/* A new reference to the dispute's entry; NULL if memory is short. */
rondel_entry *rondel__mismatch_intern(const rondel_mismatch *mismatch,
                                      rondel_registry *registry,
                                      rondel_bytes name);

#endif
