/* One tensor of a request, in the terms in which batches are made. */
#ifndef RONDEL_COORDINATOR_CALL_ITEM_H
#define RONDEL_COORDINATOR_CALL_ITEM_H

#include "coordinator/call/signature.h"

#include <sys/queue.h>

/* What the kernels see: bytes where nothing is reduced, twice as many reals for
 * complex numbers, and the least or greatest byte for truth values. */
typedef struct rondel_arithmetic {
    uint8_t dtype, op, compression;
    bool by_active; /* an average leaves out the ranks that have joined */
} rondel_arithmetic;

typedef struct rondel_item {
    STAILQ_ENTRY(rondel_item) link;
    rondel_request *request;
    const rondel_header *header; /* of the request's signature */
    rondel_span span;            /* its count is the input's */
    rondel_arithmetic arithmetic;
    int uncounted; /* ranks that its average leaves out */
    uint32_t cuts; /* cuts before it */

    /* Only where the collective has flows. */
    uint32_t index;       /* in the call's list */
    uint32_t desc_offset; /* bytes into the signature */
    uint64_t rows, row_count;
    const int64_t *sent, *received; /* rows by rank; NULL where they are even */
} rondel_item;

STAILQ_HEAD(rondel_items, rondel_item);

/* For the types that are reduced as they are. */
static inline rondel_arithmetic
rondel__plain_arithmetic(const rondel_header *header, rondel_dtype dtype)
{
    bool by_active = header->op == RONDEL_AVERAGE_ACTIVE;

    return (rondel_arithmetic){
        (uint8_t)dtype, by_active ? RONDEL_AVERAGE : header->op,
        dtype == RONDEL_FLOAT32 ? header->compression : RONDEL_COMPRESS_NONE,
        by_active};
}

/* Describe a member of a signature, of which this rank has `rows` if the call
 * is ragged. Leaves the addresses NULL. False if no rank has anything to do. */
bool rondel__item_init(rondel_item *item, const rondel_header *header,
                       const rondel_tensor_desc *desc, uint64_t rows);

static inline const rondel_tensor_desc *
rondel__item_desc(const rondel_item *item)
{
    return (const void *)((const char *)item->header + item->desc_offset);
}

#endif
