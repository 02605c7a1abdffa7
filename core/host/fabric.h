/*
 * Whether MPI leaves a fast fabric unused. MPI libraries fall back to TCP
 * without a word, and have no common way to ask. But one that uses an RDMA
 * adapter keeps its device file open.
 */
#ifndef RONDEL_CORE_HOST_FABRIC_H
#define RONDEL_CORE_HOST_FABRIC_H

#include "core/mpi/hosts.h"
#include "core/util/log.h"

/* Fill in the host's `adapter`. `root` is put before /sys and /proc. */
void rondel__fabric_survey(const char *root, rondel_host *host);

/* Warn if several hosts have an adapter, and any of them does not use it. */
void rondel__fabric_check(const rondel_host *hosts, int count,
                          const rondel_log *log);

#endif
