#ifndef RONDEL_COORDINATOR_OVERLAP_H
#define RONDEL_COORDINATOR_OVERLAP_H

#include "coordinator/planner.h"

/* Fail if an item's output overlaps another item. The result would depend on
 * fusion and differ by rank; tied weights listed twice are the usual cause. */
rondel_status rondel__check_overlaps(const rondel_item *items, size_t count);

#endif
