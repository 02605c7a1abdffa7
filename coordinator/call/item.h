/* An item is one tensor of a request. Fusion makes batches out of items. */
#ifndef RONDEL_COORDINATOR_CALL_ITEM_H
#define RONDEL_COORDINATOR_CALL_ITEM_H

#include "coordinator/call/signature.h"

#include <sys/queue.h>

/* The type and reduction that the kernels use. Data that is only moved counts
 * as bytes, a complex number as two reals, and the reductions of bool as the
 * min or max of bytes. */
typedef struct rondel_arithmetic {
    uint8_t dtype, op, compression;
    bool by_active; /* The ranks that have joined are left out. */
    bool int8;      /* see rondel_batch; `compression` is then none */
} rondel_arithmetic;

typedef struct rondel_item {
    STAILQ_ENTRY(rondel_item) link;
    rondel_request *request;
    const rondel_header *header; /* of its call, in the request's signature */
    uint32_t header_offset;      /* in bytes, from the signature's start */
    rondel_span span;            /* its count is the input's */
    rondel_arithmetic arithmetic;
    int uncounted; /* ranks that its reduction leaves out */
    bool whole;    /* see rondel_batch */
    uint32_t cuts; /* how many cuts came before it was agreed */

    /* These are used only if the collective has flows. */
    uint32_t index;       /* in the call's list */
    uint32_t desc_offset; /* in bytes, from the header */
    uint64_t rows, row_count;
    const int64_t *sent, *received; /* rows by rank, or NULL if even */
} rondel_item;

STAILQ_HEAD(rondel_items, rondel_item);

/* The arithmetic of a type that the kernels reduce directly. */
static inline rondel_arithmetic
rondel__plain_arithmetic(const rondel_header *header, rondel_dtype dtype)
{
    bool by_active = header->op == RONDEL_AVERAGE_ACTIVE;
    rondel_arithmetic arithmetic = {
        (uint8_t)dtype, by_active ? RONDEL_AVERAGE : header->op,
        .by_active = by_active || header->op == RONDEL_ADASUM};

    if (dtype != RONDEL_FLOAT32)
        return arithmetic;
    if (header->compression == RONDEL_COMPRESS_INT8)
        arithmetic.int8 =
            header->kind == RONDEL_ALLREDUCE &&
            (arithmetic.op == RONDEL_SUM || arithmetic.op == RONDEL_AVERAGE);
    else
        arithmetic.compression = header->compression;
    return arithmetic;
}

/* Whether the ranks send or get different numbers of its rows. */
static inline bool rondel__item_is_uneven(const rondel_item *item,
                                          const rondel_header *header,
                                          int ranks)
{
    const rondel_traits *traits = rondel__traits(header->kind);

    return rondel__is_ragged(traits) ||
           (traits->divides && item->rows % (uint64_t)ranks != 0);
}

/* Fill in an item from a tensor's description, leaving the addresses NULL. In a
 * ragged call this rank has `rows` of it. Returns false if the tensor is empty
 * on every rank. */
bool rondel__item_init(rondel_item *item, const rondel_header *header,
                       const rondel_tensor_desc *desc, uint64_t rows);

#endif
