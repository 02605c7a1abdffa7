#include "coordinator/call/item.h"

#include "core/util/dtype.h"

static rondel_arithmetic arithmetic_of(const rondel_head *head,
                                       rondel_dtype dtype)
{
    rondel_arithmetic arithmetic = rondel__plain_arithmetic(head, dtype);
    bool any = head->op == RONDEL_SUM || head->op == RONDEL_MAX;

    if (!rondel__traits(head->kind)->reduces)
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

bool rondel__item_init(rondel_item *item, const rondel_head *head,
                       const rondel_member *member, uint64_t rows)
{
    bool ragged = rondel__is_ragged(rondel__traits(head->kind));
    const int64_t *shape = rondel__member_shape(member);
    size_t element_bytes = member->dtype == RONDEL_OPAQUE
                               ? member->element_bytes
                               : rondel__dtype_bytes(member->dtype);

    *item = (rondel_item){
        .arithmetic = arithmetic_of(head, member->dtype),
        .member_at = (uint32_t)((const char *)member - (const char *)head),
        .rows = rows};
    if (!ragged)
        item->rows = member->ndim > 0 ? (uint64_t)shape[0] : 1;
    item->row_count =
        element_bytes / rondel__dtype_bytes(item->arithmetic.dtype);
    for (int i = 1; i < member->ndim; i++)
        item->row_count *= (uint64_t)shape[i];
    item->span.count = item->rows * item->row_count;
    return item->span.count > 0 || ragged;
}
