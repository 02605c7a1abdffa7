#include "coordinator/call/item.h"

#include "core/util/dtype.h"

static rondel_arithmetic arithmetic_of(const rondel_header *header,
                                       rondel_dtype dtype)
{
    rondel_arithmetic arithmetic = rondel__plain_arithmetic(header, dtype);
    bool any = header->op == RONDEL_SUM || header->op == RONDEL_MAX;

    if (!rondel__traits(header->kind)->reduces)
        return (rondel_arithmetic){.dtype = RONDEL_UINT8, .op = RONDEL_SUM};
    if (dtype == RONDEL_BOOL)
        return (rondel_arithmetic){.dtype = RONDEL_UINT8,
                                   .op = any ? RONDEL_MAX : RONDEL_MIN};
    if (dtype == RONDEL_COMPLEX64)
        arithmetic.dtype = RONDEL_FLOAT32;
    if (dtype == RONDEL_COMPLEX128)
        arithmetic.dtype = RONDEL_FLOAT64;
    return arithmetic;
}

bool rondel__item_init(rondel_item *item, const rondel_header *header,
                       const rondel_tensor_desc *desc, uint64_t rows)
{
    bool ragged = rondel__is_ragged(rondel__traits(header->kind));
    const int64_t *shape = rondel__desc_shape(desc);
    size_t element_bytes = desc->dtype == RONDEL_OPAQUE
                               ? desc->element_bytes
                               : rondel__dtype_bytes(desc->dtype);

    *item = (rondel_item){
        .arithmetic = arithmetic_of(header, desc->dtype),
        .desc_offset = (uint32_t)((const char *)desc - (const char *)header),
        .rows = rows};
    if (!ragged)
        item->rows = desc->ndim > 0 ? (uint64_t)shape[0] : 1;
    item->row_count =
        element_bytes / rondel__dtype_bytes(item->arithmetic.dtype);
    for (int i = 1; i < desc->ndim; i++)
        item->row_count *= (uint64_t)shape[i];
    item->span.count = item->rows * item->row_count;
    return item->span.count > 0 || ragged;
}
