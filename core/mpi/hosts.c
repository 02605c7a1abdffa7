#include "core/mpi/hosts.h"

#include "core/host/fabric.h"
#include "core/host/interfaces.h"

#include <stdio.h>

rondel_host rondel__host_describe(const char *name, const char *setting)
{
    rondel_host host = {0};
    struct ifaddrs *list;

    snprintf(host.name, sizeof host.name, "%s", name);
    if (getifaddrs(&list) != 0)
        return host;
    rondel__interfaces_describe(list, setting, host.interfaces,
                                sizeof host.interfaces);
    freeifaddrs(list);
    return host;
}

rondel_status rondel__hosts_share(const rondel_job *job, const char *name,
                                  const char *setting, rondel_host *hosts)
{
    const rondel_placement *placement = &job->placement;

    if (placement->node_count == 1) {
        snprintf(hosts->name, sizeof hosts->name, "%s", name);
        return RONDEL_OK;
    }
    if (placement->local_rank == 0) {
        hosts[placement->node] = rondel__host_describe(name, setting);
        rondel__fabric_survey("", &hosts[placement->node]);
    }
    return rondel__mpi_check(
        MPI_Allreduce(MPI_IN_PLACE, hosts,
                      placement->node_count * (int)sizeof *hosts, MPI_BYTE,
                      MPI_BOR, job->control),
        "MPI_Allreduce");
}
