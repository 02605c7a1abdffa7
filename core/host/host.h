/*
 * What reports say of a host, and whether its fast fabric is left unused.
 *
 * MPI and UCX fall back to TCP silently, and have no common way to ask about
 * it. But a library that uses an RDMA adapter keeps its device file open.
 */
#ifndef RONDEL_CORE_HOST_HOST_H
#define RONDEL_CORE_HOST_HOST_H

#include "core/host/interfaces.h"
#include "core/util/log.h"

#include <stdbool.h>

typedef struct rondel_host {
    char name[64];
    char interfaces[96]; /* as in "eth0 10.0.0.2"; may be empty */
    char adapter[31];    /* for RDMA, with a port that is up; may be empty */
    bool uses_adapter;
} rondel_host;

/* Describe this host, without its adapter. `setting` is RONDEL_INTERFACE. */
rondel_host rondel__host_describe(const char *name, const char *setting);

/* Fill in the host's adapter. `root` is put before /sys and /proc. */
void rondel__fabric_inspect(const char *root, rondel_host *host);

/* Add the adapters' active ports, as UCX names them: "mlx5_0:1". */
void rondel__fabric_list_ports(const char *root, rondel_names *ports);

/* Warn if several hosts have an adapter, and any of them does not use it. */
void rondel__fabric_check(const rondel_host *hosts, int count,
                          const char *transport, const rondel_log *log);

#endif
