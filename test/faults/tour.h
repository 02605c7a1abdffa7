#ifndef RONDEL_TEST_FAULTS_TOUR_H
#define RONDEL_TEST_FAULTS_TOUR_H

#include "core/rondel.h"

#include <stdbool.h>

/* Gather, exchange, send, join and make a group, while an allocation may fail.
 * Each call must be right or run out of memory. Gives whether one failed and
 * the engine stayed usable. */
bool tour_without_memory(rondel_engine *engine, int nth_allocation);

#endif
