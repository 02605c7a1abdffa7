/*
 * The fast path for the commonest call, an allreduce of one host tensor. If its
 * arguments equal those of a registry entry, only its addresses need checking.
 */
#ifndef RONDEL_COORDINATOR_CALL_FAST_PATH_H
#define RONDEL_COORDINATOR_CALL_FAST_PATH_H

#include "coordinator/call/arguments.h"

/* Return the tensor's number of elements, or 0 if the call differs from the
 * entry and needs the full checks. */
uint64_t rondel__call_repeats(const rondel_entry *known,
                              const rondel_arguments *arguments);

#endif
