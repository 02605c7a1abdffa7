#include "ops/host_collective.h"

#include <stdlib.h>

bool rondel__host_collective_init(rondel_host_collective *self,
                                  const rondel_backend_instance *instance,
                                  int size)
{
    *self = (rondel_host_collective){
        instance, size, .flows = calloc(2 * (size_t)size, sizeof(rondel_flow)),
        .spans = calloc(2 * (size_t)size, sizeof(rondel_span))};
    return self->flows && self->spans;
}

void rondel__host_collective_destroy(rondel_host_collective *self)
{
    free(self->flows);
    free(self->spans);
}

void rondel__host_collective_begin(rondel_host_collective *self,
                                   rondel_collective collective,
                                   const rondel_reduction *reduction, int root,
                                   rondel_span whole)
{
    const rondel_traits *traits = rondel__traits(collective);
    rondel_batch *batch = &self->batch;

    *batch = (rondel_batch){
        .collective = collective, .reduction = *reduction, .root = root};
    if (rondel__has_flows(traits)) {
        batch->shares = traits->divides ? self->flows : NULL;
        batch->slices = traits->stacks ? self->flows + self->size : NULL;
        batch->longest = whole.count;
        return;
    }
    self->spans[0] = whole;
    batch->spans = self->spans;
    batch->span_count = 1;
    batch->count = whole.count;
}

void rondel__host_collective_share(rondel_host_collective *self, int rank,
                                   rondel_span span)
{
    self->spans[rank] = span;
    self->flows[rank] =
        (rondel_flow){&self->spans[rank], span.count > 0, span.count};
}

void rondel__host_collective_slice(rondel_host_collective *self, int rank,
                                   rondel_span span)
{
    rondel__host_collective_share(self, self->size + rank, span);
}

rondel_progress rondel__host_collective_poll(rondel_host_collective *self,
                                             rondel_status *status)
{
    const rondel_backend_instance *host = self->instance;
    rondel_status outcome = RONDEL_OK;
    rondel_progress progress;

    if (!self->running)
        host->backend->start(host->self, &self->batch);
    progress = host->backend->poll(host->self, &outcome);
    self->running = progress != RONDEL_DONE;
    if (progress == RONDEL_BROKEN)
        *status = outcome;
    return progress;
}

void rondel__host_collective_cancel(rondel_host_collective *self)
{
    if (self->running && self->instance->backend->cancel)
        self->instance->backend->cancel(self->instance->self);
    self->running = false;
}
