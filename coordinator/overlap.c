#include "coordinator/overlap.h"

#include "core/status.h"
#include "core/util.h"

#include <stdlib.h>

typedef struct extent {
    uintptr_t start, end;
    bool written;
} extent;

static int by_start(const void *left, const void *right)
{
    const extent *a = left;
    const extent *b = right;

    return (a->start > b->start) - (a->start < b->start);
}

static size_t list_extents(const rondel_item *items, size_t count, extent *out)
{
    size_t listed = 0;

    for (size_t i = 0; i < count; i++) {
        const rondel_span *span = &items[i].span;
        uintptr_t bytes = span->count * rondel_dtype_bytes(items[i].dtype);
        uintptr_t input = (uintptr_t)span->input;
        uintptr_t output = (uintptr_t)span->output;

        out[listed++] = (extent){output, output + bytes, true};
        if (input && input != output)
            out[listed++] = (extent){input, input + bytes, false};
    }
    return listed;
}

static void sort(extent *extents, size_t count)
{
    for (size_t i = 1; i < count; i++) {
        if (extents[i].start < extents[i - 1].start) {
            qsort(extents, count, sizeof *extents, by_start);
            return;
        }
    }
}

/* The first address that is both written and used by another extent, or 0. */
static uintptr_t first_clash(const extent *extents, size_t count)
{
    uintptr_t used_until = 0;
    uintptr_t written_until = 0;

    for (const extent *at = extents; at < extents + count; at++) {
        if (at->start < (at->written ? used_until : written_until))
            return at->start;
        used_until = rondel__max(used_until, at->end);
        if (at->written)
            written_until = at->end;
    }
    return 0;
}

rondel_status rondel__check_overlaps(const rondel_item *items, size_t count)
{
    extent *extents;
    uintptr_t clash;

    if (count < 2)
        return RONDEL_OK;
    extents = malloc(2 * count * sizeof *extents);
    if (!extents)
        return rondel__no_memory("the list of tensors");
    count = list_extents(items, count, extents);
    sort(extents, count);
    clash = first_clash(extents, count);
    free(extents);
    if (clash == 0)
        return RONDEL_OK;
    return rondel__fail(RONDEL_ERR_INVALID,
                        "an output overlaps another tensor of the list, at %p",
                        (void *)clash);
}
