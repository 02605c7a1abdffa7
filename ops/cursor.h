/* Walks a batch's host tensors, to pack, reduce and unpack them by chunks. */
#ifndef RONDEL_OPS_CURSOR_H
#define RONDEL_OPS_CURSOR_H

#include "ops/batch.h"

/* A position in a batch. Each call advances it by `count` elements. */
typedef struct rondel_cursor {
    const rondel_span *span;
    uint64_t offset;
} rondel_cursor;

static inline rondel_cursor rondel__cursor_start(const rondel_batch *batch)
{
    return (rondel_cursor){.span = batch->spans};
}

/* Prepares the kernel for a batch, with non-temporal stores if it is large. */
void rondel__cursor_prepare(rondel_kernel *kernel, const rondel_isa *isa,
                            const rondel_batch *batch, int ranks);

void rondel__cursor_skip(rondel_cursor *cursor, size_t count);

/* `offset` must be inside the flow, or 0. */
static inline rondel_cursor rondel__cursor_at(rondel_flow flow, uint64_t offset)
{
    rondel_cursor cursor = {.span = flow.spans};

    rondel__cursor_skip(&cursor, offset);
    return cursor;
}

/* Packing reads the inputs, and unpacking writes the outputs. */
void rondel__cursor_pack(rondel_cursor *cursor, const rondel_kernel *kernel,
                         char *wire, size_t count);

void rondel__cursor_unpack(rondel_cursor *cursor, const rondel_kernel *kernel,
                           const char *wire, size_t count);

/* Copies inputs to outputs that are not the same. The kernel must be direct. */
void rondel__cursor_copy(rondel_cursor *cursor, const rondel_kernel *kernel,
                         size_t count);

/* Reduces all ranks' `wires` into the outputs and into `result`, and overwrites
 * the pointers in `wires`. A direct kernel reads any inputs in place of
 * wires[own], and accepts NULL for `result`. */
void rondel__cursor_reduce(rondel_cursor *cursor, const rondel_kernel *kernel,
                           const void **wires, int own, char *result,
                           size_t count);

/* Reduces one node's `wires` to `partial`, with the inputs in place of
 * wires[own], and overwrites the pointers. The kernel must be direct. */
void rondel__cursor_reduce_node(rondel_cursor *cursor,
                                const rondel_kernel *kernel, const void **wires,
                                int local_size, int own, char *partial,
                                size_t count);

#endif
