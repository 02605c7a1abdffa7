/*
 * The short way for the commonest call, an allreduce of one host tensor. If its
 * arguments are those of a known entry, only the addresses need a check.
 */
#ifndef RONDEL_COORDINATOR_CALL_FAST_PATH_H
#define RONDEL_COORDINATOR_CALL_FAST_PATH_H

#include "coordinator/call/arguments.h"

/* The tensor's elements, or 0 if the call must take the long way. */
uint64_t rondel__call_repeats(const rondel_entry *known,
                              const rondel_arguments *arguments);

#endif
