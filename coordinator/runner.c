#include "coordinator/runner.h"

#include "coordinator/engine.h"
#include "coordinator/tracing.h"
#include "core/dtype.h"
#include "ops/shm/express.h"

static const rondel_backend *backend_for(rondel_memory memory, bool shm)
{
    if (memory == RONDEL_CUDA)
        return &rondel__backend_cuda;
    return shm ? &rondel__backend_shm : &rondel__backend_mpi;
}

size_t rondel__runner_shared_bytes(const rondel_site *site)
{
    size_t bytes = 0;

    for (rondel_memory memory = 0; memory <= RONDEL_CUDA; memory++) {
        const rondel_backend *backend = backend_for(memory, site->shm);

        if (backend->shared_bytes)
            bytes += rondel__node_footprint(backend->shared_bytes(site));
    }
    return bytes;
}

static rondel_status open_paths(rondel_runner *runner, const rondel_site *site)
{
    for (rondel_memory memory = 0; memory <= RONDEL_CUDA; memory++) {
        const rondel_backend *backend = backend_for(memory, site->shm);
        rondel_status status = backend->open(site, &runner->paths[memory].self);

        if (status != RONDEL_OK)
            return status;
        runner->paths[memory].backend = backend;
    }
    return RONDEL_OK;
}

rondel_status rondel__runner_open(rondel_runner *runner, rondel_group *group)
{
    const rondel_placement *placement = group->placement;
    rondel_status status =
        rondel__layout_init(&runner->layout, placement->rank, placement->size);

    runner->group = group;
    rondel__planner_init(&runner->planner, group->site.settings->fusion_bytes,
                         placement->size);
    if (status == RONDEL_OK)
        status = rondel__census_init(&runner->census, placement,
                                     &runner->planner, &runner->layout);
    return status == RONDEL_OK ? open_paths(runner, &group->site) : status;
}

void rondel__runner_detach(rondel_runner *runner)
{
    for (size_t i = 0; i < RONDEL_COUNT_OF(runner->paths); i++)
        if (runner->paths[i].backend->detach)
            runner->paths[i].backend->detach(runner->paths[i].self);
}

void rondel__runner_close(rondel_runner *runner)
{
    for (size_t i = 0; i < RONDEL_COUNT_OF(runner->paths); i++)
        if (runner->paths[i].backend)
            runner->paths[i].backend->close(runner->paths[i].self);
    rondel__census_destroy(&runner->census);
    rondel__layout_destroy(&runner->layout);
}

void rondel__runner_add(rondel_runner *runner, rondel_request *request,
                        int absent)
{
    rondel_payload *payload = &request->payload;
    rondel_item *items = rondel__payload_items(payload);

    request->unfinished = request->unfenced = payload->count;
    for (size_t i = 0; i < payload->count; i++) {
        items[i].uncounted = items[i].arithmetic.by_active ? absent : 0;
        rondel__planner_add(&runner->planner, &items[i]);
    }
    if (payload->count == 0)
        rondel__request_complete(request);
}

static uint64_t bytes_of(const rondel_batch *batch)
{
    return batch->count * rondel__dtype_bytes(batch->reduction.dtype);
}

static void record_batch(const rondel_runner *runner, const rondel_batch *batch,
                         rondel_item *const *items)
{
    rondel__tracing_batch(
        runner->group,
        &(rondel_batch_event){
            .begin_ns = runner->begin_ns,
            .number = runner->batches,
            .bytes = bytes_of(batch),
            .collective = rondel__traits(batch->collective)->name,
            .path = runner->paths[batch->memory].backend->name,
            .dtype = rondel_dtype_name(batch->reduction.dtype)},
        items, batch->span_count);
}

/* ---- Calls that ride with their negotiation ---- */

bool rondel__runner_offer(rondel_runner *runner, rondel_request *request,
                          rondel_channel *channel)
{
    const rondel_site *site = &runner->group->site;
    rondel_kernel *kernel = &runner->offer_kernel;
    char *parcel;

    if (!channel->ops->attach || request->payload.count != 1)
        return false;
    rondel__batch_of(&runner->offer, rondel__payload_items(&request->payload));
    if (!rondel__express_prepare(kernel, site->isa, &runner->offer,
                                 site->placement->size))
        return false;
    parcel =
        channel->ops->attach(channel, runner->offer.count * kernel->wire_bytes);
    if (parcel)
        rondel__express_pack(kernel, &runner->offer, parcel);
    return parcel != NULL;
}

void rondel__runner_accept(rondel_runner *runner, rondel_request *request,
                           const void **parcels)
{
    rondel_item *item = rondel__payload_items(&request->payload);

    runner->begin_ns = rondel__tracing_clock(runner->group->engine);
    rondel__express_reduce(&runner->offer_kernel, &runner->offer, parcels,
                           runner->group->placement->rank);
    if (runner->begin_ns)
        record_batch(runner, &runner->offer, &item);
    runner->batches++;
    rondel__count_batch(&request->engine->counters, bytes_of(&runner->offer));
    rondel__request_complete(request);
}

/* ---- Batches ---- */

static const rondel_batch *lay_out(rondel_runner *runner, rondel_batch *batch)
{
    rondel_item *const *items = runner->planner.items;
    const rondel_traits *traits = rondel__traits(items[0]->head->kind);

    runner->ragged = rondel__is_ragged(traits);
    if (runner->ragged)
        return rondel__census_begin(&runner->census);
    if (rondel__has_flows(traits)) {
        rondel__layout_begin(&runner->layout, batch, batch->span_count);
        for (size_t i = 0; i < batch->span_count; i++)
            rondel__layout_add(&runner->layout, items[i]);
    }
    return batch;
}

static void start_batch(rondel_runner *runner)
{
    rondel_batch *batch = rondel__planner_next(&runner->planner);

    runner->running = &runner->paths[batch->memory];
    runner->fenced = false;
    runner->begin_ns = rondel__tracing_clock(runner->group->engine);
    runner->running->backend->start(runner->running->self,
                                    lay_out(runner, batch));
}

/* The back end is done. False if the batch is too. */
static bool carry_on(rondel_runner *runner)
{
    const rondel_batch *next =
        runner->ragged ? rondel__census_next(&runner->census) : NULL;

    if (next)
        runner->running->backend->start(runner->running->self, next);
    return next != NULL;
}

static void end_item(rondel_request *request, rondel_status status,
                     const char *message)
{
    if (status != RONDEL_OK)
        rondel__request_spoil(request, status, message);
    if (--request->unfinished == 0)
        rondel__request_complete(request);
}

static void end_batch(rondel_runner *runner, rondel_status status,
                      const char *message)
{
    const rondel_planner *planner = &runner->planner;

    if (runner->begin_ns)
        record_batch(runner, &planner->batch, planner->items);
    runner->running = NULL;
    runner->batches++;
    rondel__engine_lock(runner->group->engine);
    if (status == RONDEL_OK)
        rondel__count_batch(&runner->group->engine->counters,
                            bytes_of(&planner->batch));
    for (size_t i = 0; i < planner->batch.span_count; i++) {
        rondel_request *request = planner->items[i]->request;
        rondel_status verdict = status == RONDEL_OK && runner->ragged
                                    ? rondel__census_verdict(&runner->census, i)
                                    : RONDEL_OK;

        if (verdict != RONDEL_OK)
            rondel__request_spoil(request, verdict, rondel_last_error());
        request->unfenced -= !runner->fenced;
        end_item(request, status, message);
    }
    rondel__engine_unlock(runner->group->engine);
}

/* Let streams wait for the requests that end with this batch. */
static bool share_fence(rondel_runner *runner)
{
    const rondel_planner *planner = &runner->planner;
    const rondel_path *path = runner->running;
    void *fence = path->backend->fence && !runner->fenced
                      ? path->backend->fence(path->self)
                      : NULL;

    if (!fence)
        return false;
    runner->fenced = true;
    rondel__engine_lock(runner->group->engine);
    for (size_t i = 0; i < planner->batch.span_count; i++) {
        rondel_request *request = planner->items[i]->request;

        if (--request->unfenced == 0 && request->outcome == RONDEL_OK) {
            request->fence = fence;
            rondel__request_free_name(request);
        }
    }
    rondel__progress_changed(runner->group->engine);
    rondel__engine_unlock(runner->group->engine);
    return true;
}

rondel_progress rondel__runner_step(rondel_runner *runner,
                                    rondel_status *status)
{
    rondel_progress progress;

    if (!runner->running) {
        if (!rondel__planner_ready(&runner->planner))
            return RONDEL_DONE;
        start_batch(runner);
    }
    progress = runner->running->backend->poll(runner->running->self, status);
    if (progress == RONDEL_BROKEN)
        return progress;
    if (progress == RONDEL_DONE && carry_on(runner))
        return RONDEL_MOVED;
    if (progress == RONDEL_DONE)
        end_batch(runner, RONDEL_OK, NULL);
    else if (progress == RONDEL_REFUSED)
        end_batch(runner, *status, rondel_last_error());
    else if (!share_fence(runner))
        return progress;
    return RONDEL_MOVED;
}

void rondel__runner_drop(rondel_runner *runner, const rondel_notice *why)
{
    const rondel_path *path = runner->running;
    rondel_item *item;

    if (!rondel__runner_has_work(runner))
        return;
    if (path && path->backend->cancel)
        path->backend->cancel(path->self);
    if (path)
        end_batch(runner, why->status, why->text);
    rondel__engine_lock(runner->group->engine);
    while ((item = STAILQ_FIRST(&runner->planner.queue))) {
        STAILQ_REMOVE_HEAD(&runner->planner.queue, link);
        end_item(item->request, why->status, why->text);
    }
    rondel__engine_unlock(runner->group->engine);
}
