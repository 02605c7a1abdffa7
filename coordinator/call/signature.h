/*
 * A signature is everything about a call that ranks must agree on, as bytes
 * that are equal exactly when they do agree. It starts with a header, whose
 * kind says what follows. A plan's signature is that of each of its calls in
 * turn.
 */
#ifndef RONDEL_COORDINATOR_CALL_SIGNATURE_H
#define RONDEL_COORDINATOR_CALL_SIGNATURE_H

#include "coordinator/call/registry.h"
#include "ops/batch.h"

/* The kinds of signature that are no collective. */
enum {
    RONDEL_REFUSAL = 128, /* a rank rejected the call; its message follows */
    RONDEL_MISMATCH = 129 /* ranks differ; `count` variants follow */
};

#define RONDEL_REFUSAL_TEXT_BYTES 512

/* How a device collective is launched. See RONDEL_ORDERED in rondel.h. */
typedef enum rondel_order {
    RONDEL_NEGOTIATED,
    RONDEL_IN_ORDER,
    RONDEL_CAPTURED /* in order, and into a CUDA graph */
} rondel_order;

/* None of these structs has padding. */
typedef struct rondel_header {
    uint8_t kind; /* for a collective, `count` rondel_tensor_desc follow */
    uint8_t op, compression, memory;
    union {
        int32_t root;
        int32_t status;   /* of a refusal */
        int32_t unlisted; /* ranks of a mismatch that no variant lists */
    };
    double prescale, postscale;
    uint32_t count;
    uint8_t order;
    uint8_t continues; /* Another call of a plan follows. */
    /* An ordered call matches by its number. If it has a name, that ends the
     * signature, and takes this many bytes with its NUL. */
    uint16_t name_bytes;
    uint64_t windows; /* a hash of the tensors' places in windows, or 0 */
} rondel_header;

/* Describes one tensor. Its `ndim` extents follow as int64_t. In a ragged call
 * the first extent is RONDEL_ANY_ROWS. */
typedef struct rondel_tensor_desc {
    uint16_t dtype, ndim;
    uint32_t element_bytes;
} rondel_tensor_desc;

#define RONDEL_ANY_ROWS (-1)

/* These two need a signature that is known to be valid. */
static inline const int64_t *rondel__desc_shape(const rondel_tensor_desc *desc)
{
    return (const void *)(desc + 1);
}

static inline const rondel_tensor_desc *
rondel__desc_next(const rondel_tensor_desc *desc)
{
    return (const void *)(rondel__desc_shape(desc) + desc->ndim);
}

/* Ranks at consecutive positions; placement.h defines positions. */
typedef struct rondel_range {
    int32_t first, count;
} rondel_range;

#define RONDEL_MISMATCH_VARIANTS 6
#define RONDEL_VARIANT_RANGES 8

/* The ranks that passed one signature. That signature follows. */
typedef struct rondel_variant {
    uint32_t signature_bytes;
    int32_t ranks; /* may be more than the ranges cover */
    rondel_range ranges[RONDEL_VARIANT_RANGES]; /* empty ones come last */
} rondel_variant;

/* A parsed mismatch. A plain signature counts as a mismatch with one side. */
typedef struct rondel_mismatch {
    struct rondel_side {
        rondel_variant variant;
        rondel_bytes signature;
    } sides[RONDEL_MISMATCH_VARIANTS];
    int side_count;
    int unlisted;
} rondel_mismatch;

/* Take `size` bytes from the front of `from`. Past the end it gives zeros and
 * returns false. Signatures come from peers, so all parsing uses this. */
bool rondel__bytes_read(rondel_bytes *from, void *out, size_t size);

rondel_header rondel__signature_header(rondel_bytes signature);

/* Take one call from the front of a signature. After the last, it is empty. */
rondel_bytes rondel__signature_take_call(rondel_bytes *rest);

/* The name of an ordered call, or "". */
const char *rondel__signature_name(rondel_bytes signature);

typedef struct rondel_refusal {
    rondel_header header;
    char text[RONDEL_REFUSAL_TEXT_BYTES];
} rondel_refusal;

/* Write a refusal that carries this thread's error message. */
rondel_bytes rondel__refusal_write(rondel_refusal *room, rondel_status status);

/* Add the signature that the ranks at `positions` passed, which may itself be a
 * mismatch. Start from zeros, and add in order of position. The bytes are
 * borrowed. */
void rondel__mismatch_add(rondel_mismatch *mismatch, rondel_bytes signature,
                          rondel_range positions);

/* Whether any rank that the signature stands for has made an ordered call. */
bool rondel__signature_has_ordered(rondel_bytes signature);

/* Whether a peer's mismatch is complete, and lists only ranks that exist. */
bool rondel__mismatch_is_valid(rondel_bytes signature, int ranks);

/* Return a new reference to the mismatch's entry, or NULL if memory is
 * short. */
rondel_entry *rondel__mismatch_intern(const rondel_mismatch *mismatch,
                                      rondel_registry *registry,
                                      rondel_bytes name);

#endif
