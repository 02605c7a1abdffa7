#include "ops/cursor.h"

#include "ops/cpu/copy.h"

/* A run of elements that are adjacent in memory. */
typedef struct piece {
    const rondel_span *span;
    uint64_t offset;
    size_t count;
} piece;

/* Gradients are often views of one flat buffer, and are then moved as one. */
static bool adjoins_next(const rondel_span *span, size_t tensor_bytes)
{
    uintptr_t bytes = span->count * tensor_bytes;

    return span->input && span->output &&
           (uintptr_t)span[1].output - (uintptr_t)span->output == bytes &&
           (uintptr_t)span[1].input - (uintptr_t)span->input == bytes;
}

static piece next_piece(rondel_cursor *cursor, const rondel_kernel *kernel,
                        size_t *left)
{
    const rondel_span *span = cursor->span;
    piece next = {span, cursor->offset, span->count - cursor->offset};

    while (next.count < *left && adjoins_next(span, kernel->tensor_bytes))
        next.count += (++span)->count;
    if (next.count <= *left) {
        *cursor = (rondel_cursor){span + 1, 0};
    } else {
        *cursor = (rondel_cursor){span, span->count - (next.count - *left)};
        next.count = *left;
    }
    *left -= next.count;
    return next;
}

static const char *input_of(piece at, const rondel_kernel *kernel)
{
    return (const char *)at.span->input + at.offset * kernel->tensor_bytes;
}

static char *output_of(piece at, const rondel_kernel *kernel)
{
    return (char *)at.span->output + at.offset * kernel->tensor_bytes;
}

static uint64_t moved_bytes(const rondel_batch *batch, int ranks)
{
    uint64_t bytes = batch->slices ? 0 : batch->count;

    for (int rank = 0; batch->slices && rank < ranks; rank++)
        bytes += batch->slices[rank].count;
    return batch->collective == RONDEL_SCATTER ? batch->longest : bytes;
}

/* Non-temporal stores do not help in place, where the lines were just read. */
static bool mostly_out_of_place(const rondel_batch *batch)
{
    uint64_t out_of_place = 0;

    for (size_t i = 0; i < batch->span_count; i++)
        if (batch->spans[i].input != batch->spans[i].output)
            out_of_place += batch->spans[i].count;
    return out_of_place > batch->count / 2;
}

void rondel__cursor_prepare(rondel_kernel *kernel, const rondel_isa *isa,
                            const rondel_batch *batch, int ranks)
{
    rondel__kernel_prepare(kernel, isa, &batch->reduction, ranks);
    if (!rondel__traits(batch->collective)->reduces)
        kernel->uncached = moved_bytes(batch, ranks) >= RONDEL_UNCACHED_BYTES;
    else if (batch->collective == RONDEL_ALLREDUCE)
        kernel->uncached =
            batch->count * kernel->tensor_bytes >= RONDEL_UNCACHED_BYTES &&
            mostly_out_of_place(batch);
}

void rondel__cursor_skip(rondel_cursor *cursor, size_t count)
{
    const rondel_span *span = cursor->span;
    uint64_t offset = cursor->offset + count;

    while (offset > 0 && offset >= span->count)
        offset -= (span++)->count;
    *cursor = (rondel_cursor){span, offset};
}

void rondel__cursor_pack(rondel_cursor *cursor, const rondel_kernel *kernel,
                         char *wire, size_t count)
{
    while (count > 0) {
        piece at = next_piece(cursor, kernel, &count);

        if (at.span->input)
            rondel__kernel_pack(kernel, wire, input_of(at, kernel), at.count);
        else
            rondel__kernel_identity(kernel, wire, at.count);
        wire += at.count * kernel->wire_bytes;
    }
}

void rondel__cursor_unpack(rondel_cursor *cursor, const rondel_kernel *kernel,
                           const char *wire, size_t count)
{
    while (count > 0) {
        piece at = next_piece(cursor, kernel, &count);

        if (at.span->output)
            rondel__kernel_unpack(kernel, output_of(at, kernel), wire,
                                  at.count);
        wire += at.count * kernel->wire_bytes;
    }
}

void rondel__cursor_copy(rondel_cursor *cursor, const rondel_kernel *kernel,
                         size_t count)
{
    while (count > 0) {
        piece at = next_piece(cursor, kernel, &count);

        if (at.span->output)
            rondel__kernel_unpack(kernel, output_of(at, kernel),
                                  input_of(at, kernel), at.count);
    }
}

void rondel__cursor_reduce(rondel_cursor *cursor, const rondel_kernel *kernel,
                           const void **wires, int own, char *result,
                           size_t count)
{
    if (!kernel->direct) {
        rondel__kernel_reduce(kernel, result, NULL, wires, count);
        rondel__cursor_unpack(cursor, kernel, result, count);
        return;
    }
    while (count > 0) {
        piece at = next_piece(cursor, kernel, &count);
        size_t bytes = at.count * kernel->wire_bytes;
        const void *packed = wires[own];

        if (at.span->input)
            wires[own] = input_of(at, kernel);
        if (at.span->output)
            rondel__kernel_reduce(kernel, output_of(at, kernel), result, wires,
                                  at.count);
        else if (result)
            rondel__kernel_reduce(kernel, result, NULL, wires, at.count);
        wires[own] = packed;
        for (int rank = 0; rank < kernel->ranks; rank++)
            wires[rank] = (const char *)wires[rank] + bytes;
        if (result)
            result += bytes;
    }
}

void rondel__cursor_reduce_node(rondel_cursor *cursor,
                                const rondel_kernel *kernel, const void **wires,
                                int local_size, int own, char *partial,
                                size_t count)
{
    while (count > 0) {
        piece at = next_piece(cursor, kernel, &count);

        wires[own] = input_of(at, kernel);
        rondel__kernel_reduce_node(kernel, partial, wires, local_size,
                                   at.count);
        for (int i = 0; i < local_size; i++)
            wires[i] = (const char *)wires[i] + at.count * kernel->wire_bytes;
        partial += at.count * kernel->partial_bytes;
    }
}
