#include "ops/cuda/round/host_collective.h"

#include <stdlib.h>

rondel_status rondel__haul_init(rondel_haul *haul,
                                const rondel_backend_instance *host, int size)
{
    size_t flows = 2 * (size_t)size;

    *haul = (rondel_haul){.host = host,
                          .size = size,
                          .flows = calloc(flows, sizeof(rondel_flow)),
                          .spans = calloc(flows, sizeof(rondel_span))};
    return haul->flows && haul->spans ? RONDEL_OK
                                      : rondel__no_memory("the GPU path");
}

void rondel__haul_destroy(rondel_haul *haul)
{
    free(haul->flows);
    free(haul->spans);
}

void rondel__haul_begin(rondel_haul *haul, rondel_collective collective,
                        const rondel_reduction *reduction, int root,
                        rondel_span whole)
{
    const rondel_traits *traits = rondel__traits(collective);
    rondel_batch *batch = &haul->batch;

    *batch = (rondel_batch){
        .collective = collective, .reduction = *reduction, .root = root};
    if (rondel__has_flows(traits)) {
        batch->shares = traits->divides ? haul->flows : NULL;
        batch->slices = traits->stacks ? haul->flows + haul->size : NULL;
        batch->longest = whole.count;
        return;
    }
    haul->spans[0] = whole;
    batch->spans = haul->spans;
    batch->span_count = 1;
    batch->count = whole.count;
}

void rondel__haul_share(rondel_haul *haul, int rank, rondel_span span)
{
    haul->spans[rank] = span;
    haul->flows[rank] =
        (rondel_flow){&haul->spans[rank], span.count > 0, span.count};
}

void rondel__haul_slice(rondel_haul *haul, int rank, rondel_span span)
{
    rondel__haul_share(haul, haul->size + rank, span);
}

rondel_progress rondel__haul_poll(rondel_haul *haul, rondel_status *status)
{
    const rondel_backend_instance *host = haul->host;
    rondel_status outcome = RONDEL_OK;
    rondel_progress progress;

    if (!haul->running)
        host->backend->start(host->self, &haul->batch);
    progress = host->backend->poll(host->self, &outcome);
    haul->running = progress != RONDEL_DONE;
    if (progress == RONDEL_BROKEN)
        *status = outcome;
    return progress;
}

void rondel__haul_cancel(rondel_haul *haul)
{
    if (haul->running && haul->host->backend->cancel)
        haul->host->backend->cancel(haul->host->self);
    haul->running = false;
}
