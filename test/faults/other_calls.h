/* The calls other than allreduce, for the test of failed allocations. */
#ifndef RONDEL_TEST_FAULTS_OTHER_CALLS_H
#define RONDEL_TEST_FAULTS_OTHER_CALLS_H

#include "core/rondel.h"

#include <stdbool.h>

/* Gather, exchange, send, run a plan, join and make a group, while an
 * allocation may fail. Each call must be right or run out of memory. Returns
 * whether one failed and the engine stayed usable. */
bool make_other_calls(rondel_engine *engine, int nth_allocation);

#endif
