/* Streams a batch's host tensors to and from contiguous wire buffers. */
#ifndef RONDEL_OPS_CURSOR_H
#define RONDEL_OPS_CURSOR_H

#include "ops/cpu/kernel.h"

/* A place in a batch. Each call moves it on by `count` elements. */
typedef struct rondel_cursor {
    const rondel_span *span;
    uint64_t offset;
} rondel_cursor;

static inline rondel_cursor rondel__cursor_start(const rondel_batch *batch)
{
    return (rondel_cursor){.span = batch->spans};
}

/* Ready the kernel with which to stream a batch. */
void rondel__cursor_prepare(rondel_kernel *kernel, const rondel_isa *isa,
                            const rondel_batch *batch, int ranks);

void rondel__cursor_skip(rondel_cursor *cursor, size_t count);

/* A place within a flow, or its start. */
static inline rondel_cursor rondel__cursor_at(rondel_flow flow, uint64_t offset)
{
    rondel_cursor cursor = {.span = flow.spans};

    rondel__cursor_skip(&cursor, offset);
    return cursor;
}

/* From the inputs. */
void rondel__cursor_pack(rondel_cursor *cursor, const rondel_kernel *kernel,
                         char *wire, size_t count);

/* To the outputs. */
void rondel__cursor_unpack(rondel_cursor *cursor, const rondel_kernel *kernel,
                           const char *wire, size_t count);

/* From inputs to outputs, where they differ. The kernel must be direct. */
void rondel__cursor_copy(rondel_cursor *cursor, const rondel_kernel *kernel,
                         size_t count);

/*
 * Reduce all ranks' `wires` into the outputs and into `result`, and use up the
 * array. A direct kernel reads the inputs in place of wires[own], where
 * there are any, and takes NULL for `result`.
 */
void rondel__cursor_reduce(rondel_cursor *cursor, const rondel_kernel *kernel,
                           const void **wires, int own, char *result,
                           size_t count);

/* Reduce one node's `wires` to `partial`, with the inputs in place of
 * wires[own], and use up the array. The kernel must be direct. */
void rondel__cursor_reduce_node(rondel_cursor *cursor,
                                const rondel_kernel *kernel, const void **wires,
                                int local_size, int own, char *partial,
                                size_t count);

#endif
