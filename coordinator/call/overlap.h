/* Checks that no output of a call overlaps another of its tensors. */
#ifndef RONDEL_COORDINATOR_CALL_OVERLAP_H
#define RONDEL_COORDINATOR_CALL_OVERLAP_H

#include "core/rondel.h"

#include <stdbool.h>

typedef struct rondel_use {
    uintptr_t start, end;
    bool written;
} rondel_use;

static inline bool rondel__uses_overlap(rondel_use a, rondel_use b)
{
    return a.start < a.end && b.start < b.end && a.start < b.end &&
           b.start < a.end;
}

/* Fail if an output overlaps anything else. It sorts the list, which must hold
 * no empty range. */
rondel_status rondel__check_overlaps(rondel_use *uses, size_t count);

#endif
