#include "ops/cursor.h"

#include "core/util.h"

#include <string.h>

/* A run of elements within one tensor. */
typedef struct piece {
    const rondel_span *span;
    uint64_t offset;
    size_t count;
} piece;

static piece next_piece(rondel_cursor *cursor, size_t *left)
{
    piece next = {cursor->span, cursor->offset,
                  rondel__min(*left, cursor->span->count - cursor->offset)};

    *left -= next.count;
    cursor->offset += next.count;
    if (cursor->offset == cursor->span->count)
        *cursor = (rondel_cursor){.span = cursor->span + 1};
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

void rondel__cursor_skip(rondel_cursor *cursor, size_t count)
{
    while (count > 0)
        next_piece(cursor, &count);
}

void rondel__cursor_pack(rondel_cursor *cursor, const rondel_kernel *kernel,
                         char *wire, size_t count)
{
    while (count > 0) {
        piece at = next_piece(cursor, &count);

        rondel__kernel_pack(kernel, wire, input_of(at, kernel), at.count);
        wire += at.count * kernel->wire_bytes;
    }
}

void rondel__cursor_unpack(rondel_cursor *cursor, const rondel_kernel *kernel,
                           const char *wire, size_t count)
{
    while (count > 0) {
        piece at = next_piece(cursor, &count);

        rondel__kernel_unpack(kernel, output_of(at, kernel), wire, at.count);
        wire += at.count * kernel->wire_bytes;
    }
}

void rondel__cursor_copy(rondel_cursor *cursor, const rondel_kernel *kernel,
                         size_t count)
{
    while (count > 0) {
        piece at = next_piece(cursor, &count);

        if (at.span->input != at.span->output)
            memcpy(output_of(at, kernel), input_of(at, kernel),
                   at.count * kernel->tensor_bytes);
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
        piece at = next_piece(cursor, &count);
        size_t bytes = at.count * kernel->wire_bytes;

        wires[own] = input_of(at, kernel);
        rondel__kernel_reduce(kernel, output_of(at, kernel), result, wires,
                              at.count);
        for (int rank = 0; rank < kernel->ranks; rank++)
            wires[rank] = (const char *)wires[rank] + bytes;
        if (result)
            result += bytes;
    }
}
