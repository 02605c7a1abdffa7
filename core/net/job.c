#include "core/net/job.h"

#include <stdio.h>
#include <stdlib.h>

rondel_status rondel__job_open(rondel_job *job, const rondel_comm *comm)
{
    rondel_status status;

    *job = (rondel_job){.startup = {&job->inbox, .key = RONDEL_KEY_STARTUP},
                        .local = {&job->inbox, RONDEL_KEY_WORLD,
                                  &job->placement, .local = true}};
    rondel__inbox_open(&job->inbox, &job->control, RONDEL_TAG_BOOTSTRAP);
    status = rondel__comm_duplicate(comm, &job->control);
    return status == RONDEL_OK ? rondel__comm_duplicate(comm, &job->data)
                               : status;
}

rondel_status rondel__job_place(rondel_job *job, const char *host)
{
    int rank = job->control.rank, size = job->control.size, leader;
    rondel_status status =
        rondel__comm_node_leader(&job->control, host, &leader);
    int *leaders = calloc((size_t)size, sizeof *leaders);

    if (!leaders)
        status = rondel__no_memory("the list of ranks");
    else if (status == RONDEL_OK)
        leaders[rank] = leader;
    status = rondel__bootstrap_merge(&job->startup, status, leaders,
                                     (size_t)size * sizeof *leaders);
    if (status == RONDEL_OK)
        status = rondel__bootstrap_agree(
            &job->startup,
            rondel__placement_init(&job->placement, rank, size, leaders));
    free(leaders);
    return status;
}

rondel_status rondel__job_share_hosts(const rondel_job *job, const char *name,
                                      const char *interface, rondel_host *hosts)
{
    const rondel_placement *placement = &job->placement;

    if (placement->node_count == 1) {
        snprintf(hosts->name, sizeof hosts->name, "%s", name);
        return RONDEL_OK;
    }
    if (placement->local_rank == 0) {
        hosts[placement->node] = rondel__host_describe(name, interface);
        rondel__fabric_inspect("", &hosts[placement->node]);
    }
    return rondel__bootstrap_merge(&job->startup, RONDEL_OK, hosts,
                                   (size_t)placement->node_count *
                                       sizeof *hosts);
}

void rondel__job_close(rondel_job *job)
{
    rondel__inbox_close(&job->inbox);
    if (job->control.dirty)
        job->data.dirty = true;
    rondel__comm_close(&job->data);
    rondel__comm_close(&job->control);
}
