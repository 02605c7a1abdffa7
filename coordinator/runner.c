#include "coordinator/runner.h"

#include "coordinator/engine.h"
#include "ops/shm/express.h"

static const rondel_backend *backend_for(rondel_memory memory, bool shm)
{
    if (memory == RONDEL_CUDA)
        return &rondel__backend_cuda;
    return shm ? &rondel__backend_shm : &rondel__backend_mpi;
}

size_t rondel__runner_shared_bytes(const rondel_site *site, bool shm)
{
    size_t bytes = 0;

    for (rondel_memory memory = 0; memory <= RONDEL_CUDA; memory++) {
        const rondel_backend *backend = backend_for(memory, shm);

        if (backend->shared_bytes)
            bytes += rondel__node_footprint(backend->shared_bytes(site));
    }
    return bytes;
}

rondel_status rondel__runner_open(rondel_runner *runner, rondel_engine *engine,
                                  const rondel_site *site, bool shm)
{
    runner->engine = engine;
    rondel__planner_init(&runner->planner, site->settings->fusion_bytes);
    for (rondel_memory memory = 0; memory <= RONDEL_CUDA; memory++) {
        const rondel_backend *backend = backend_for(memory, shm);
        rondel_status status = backend->open(site, &runner->paths[memory].self);

        if (status != RONDEL_OK)
            return status;
        runner->paths[memory].backend = backend;
    }
    return RONDEL_OK;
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
}

void rondel__runner_add(rondel_runner *runner, rondel_request *request)
{
    rondel_payload *payload = &request->payload;
    rondel_item *items = rondel__payload_items(payload);

    request->unfinished = request->unfenced = payload->count;
    for (size_t i = 0; i < payload->count; i++) {
        rondel__planner_add(&runner->planner, &items[i]);
    }
    if (payload->count == 0)
        rondel__request_complete(request);
}

/* ---- The timeline ---- */

/* Walks a batch's requests, each once: a list's spans are adjacent. */
typedef struct roll {
    rondel_request *const *requests; /* by span */
    size_t span;
    rondel_label room;
} roll;

static bool starts_member(const roll *members, size_t span)
{
    return span == 0 || members->requests[span] != members->requests[span - 1];
}

static const char *next_member(void *context, size_t index)
{
    roll *members = context;

    members->span = index == 0 ? 0 : members->span + 1;
    while (!starts_member(members, members->span))
        members->span++;
    return rondel__request_label(members->requests[members->span],
                                 &members->room);
}

static void time_batch(rondel_runner *runner)
{
    runner->begin_ns = rondel__timeline_active(runner->engine->timeline)
                           ? rondel_clock_ns()
                           : 0;
}

static void record_batch(const rondel_runner *runner, const rondel_batch *batch,
                         rondel_request *const *requests)
{
    roll members = {.requests = requests};
    rondel_batch_event event = {
        .begin_ns = runner->begin_ns,
        .end_ns = rondel_clock_ns(),
        .number = runner->batches,
        .bytes = batch->count * rondel_dtype_bytes(batch->reduction.dtype),
        .collective =
            batch->collective == RONDEL_BROADCAST ? "broadcast" : "allreduce",
        .path = runner->paths[batch->memory].backend->name,
        .dtype = rondel_dtype_name(batch->reduction.dtype),
        .member = next_member,
        .context = &members};

    for (size_t span = 0; span < batch->span_count; span++)
        event.member_count += starts_member(&members, span);
    rondel__timeline_batch(runner->engine->timeline, &event);
}

/* ---- Calls that ride with their negotiation ---- */

bool rondel__runner_offer(rondel_runner *runner, rondel_request *request,
                          rondel_channel *channel)
{
    const rondel_site *site = &runner->engine->site;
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
    time_batch(runner);
    rondel__express_reduce(&runner->offer_kernel, &runner->offer, parcels,
                           runner->engine->site.placement->rank);
    if (runner->begin_ns)
        record_batch(runner, &runner->offer, &request);
    runner->batches++;
    rondel__request_complete(request);
}

/* ---- Batches ---- */

static void start_batch(rondel_runner *runner)
{
    const rondel_batch *batch = rondel__planner_next(&runner->planner);

    runner->running = &runner->paths[batch->memory];
    runner->fenced = false;
    time_batch(runner);
    runner->running->backend->start(runner->running->self, batch);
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
        record_batch(runner, &planner->batch, planner->requests);
    runner->running = NULL;
    runner->batches++;
    rondel__engine_lock(runner->engine);
    for (size_t i = 0; i < planner->batch.span_count; i++) {
        planner->requests[i]->unfenced -= !runner->fenced;
        end_item(planner->requests[i], status, message);
    }
    rondel__engine_unlock(runner->engine);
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
    rondel__engine_lock(runner->engine);
    for (size_t i = 0; i < planner->batch.span_count; i++) {
        rondel_request *request = planner->requests[i];

        if (--request->unfenced == 0 && request->outcome == RONDEL_OK) {
            request->fence = fence;
            rondel__request_free_name(request);
        }
    }
    rondel__progress_changed(runner->engine);
    rondel__engine_unlock(runner->engine);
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
    rondel__engine_lock(runner->engine);
    while ((item = STAILQ_FIRST(&runner->planner.queue))) {
        STAILQ_REMOVE_HEAD(&runner->planner.queue, link);
        end_item(item->request, why->status, why->text);
    }
    rondel__engine_unlock(runner->engine);
}
