#include "core/net/job.h"

#include "core/containers/hash.h"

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

typedef struct node_key {
    int32_t machine_leader;
    uint32_t host_hash;
} node_key;

static rondel_status place(rondel_job *job, const node_key *keys)
{
    int size = job->control.size;
    int *leaders = calloc((size_t)size, sizeof *leaders);
    rondel_status status;

    if (!leaders)
        return rondel__no_memory("the list of ranks");
    for (int rank = 0; rank < size; rank++) {
        leaders[rank] = keys[rank].machine_leader;
        while (memcmp(&keys[leaders[rank]], &keys[rank], sizeof *keys) != 0)
            leaders[rank]++;
    }
    status = rondel__placement_init(&job->placement, job->control.rank, size,
                                    leaders);
    free(leaders);
    return status;
}

rondel_status rondel__job_place(rondel_job *job, const char *host)
{
    size_t size = (size_t)job->control.size;
    int leader;
    rondel_status status = rondel__comm_machine_leader(&job->control, &leader);
    node_key *keys = calloc(size, sizeof *keys);

    if (!keys)
        status = rondel__no_memory("the list of ranks");
    else if (status == RONDEL_OK)
        keys[job->control.rank] =
            (node_key){leader, (uint32_t)rondel__hash(0, host, strlen(host))};
    status = rondel__bootstrap_merge(&job->startup, status, keys,
                                     size * sizeof *keys);
    if (status == RONDEL_OK && keys)
        status = rondel__bootstrap_agree(&job->startup, place(job, keys));
    free(keys);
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
