#include "coordinator/call/overlap.h"

#include "core/util/status.h"
#include "core/util/util.h"

#include <stdlib.h>

static int by_start(const void *left, const void *right)
{
    const rondel_use *a = left;
    const rondel_use *b = right;

    return (a->start > b->start) - (a->start < b->start);
}

static void sort(rondel_use *uses, size_t count)
{
    for (size_t i = 1; i < count; i++) {
        if (uses[i].start < uses[i - 1].start) {
            qsort(uses, count, sizeof *uses, by_start);
            return;
        }
    }
}

/* The first address that one tensor writes and another uses, or 0. */
static uintptr_t first_overlap(const rondel_use *uses, size_t count)
{
    uintptr_t used_until = 0;
    uintptr_t written_until = 0;

    for (const rondel_use *at = uses; at < uses + count; at++) {
        if (at->start < (at->written ? used_until : written_until))
            return at->start;
        used_until = rondel__max(used_until, at->end);
        if (at->written)
            written_until = at->end;
    }
    return 0;
}

rondel_status rondel__check_overlaps(rondel_use *uses, size_t count)
{
    uintptr_t address;

    sort(uses, count);
    address = first_overlap(uses, count);
    if (address == 0)
        return RONDEL_OK;
    return rondel__fail(RONDEL_ERR_INVALID,
                        "an output overlaps another tensor of the list, at %p",
                        (void *)address);
}
