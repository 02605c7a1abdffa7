/* What messages say of a host. */
#ifndef RONDEL_CORE_MPI_HOSTS_H
#define RONDEL_CORE_MPI_HOSTS_H

#include "core/mpi/comms.h"

typedef struct rondel_host {
    char name[64];
    char interfaces[96]; /* as in "eth0 10.0.0.2"; may be empty */
    char adapter[31];    /* for RDMA, with a port that is up; may be empty */
    bool uses_adapter;
} rondel_host;

/* This one. `setting` is RONDEL_INTERFACE. */
rondel_host rondel__host_describe(const char *name, const char *setting);

/* Collective. Fill in a zeroed table that has an entry for each node. */
rondel_status rondel__hosts_share(const rondel_job *job, const char *name,
                                  const char *setting, rondel_host *hosts);

#endif
