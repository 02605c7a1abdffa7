#include "coordinator/run/runner.h"

#include "coordinator/request/trace_events.h"
#include "coordinator/run/early_launch.h"
#include "core/util/clock.h"
#include "core/util/dtype.h"
#include "ops/adasum/host.h"
#include "ops/shm/oneshot.h"
#include "ops/shm/zero_copy.h"

#include <stdlib.h>
#include <string.h>

static const rondel_backend *
host_backend(const rondel_backend_context *backend_ctx)
{
    return backend_ctx->shm_collectives ? &rondel__backend_shm
                                        : &rondel__backend_mpi;
}

size_t rondel__runner_shared_bytes(const rondel_backend_context *backend_ctx)
{
    return rondel__segment_footprint(
               host_backend(backend_ctx)->shared_bytes(backend_ctx)) +
           rondel__segment_footprint(rondel__cuda_shared_bytes());
}

rondel_status rondel__runner_open(rondel_runner *runner, rondel_queue *queue,
                                  const rondel_backend_context *backend_ctx,
                                  rondel_cuda *world_cuda)
{
    const rondel_placement *placement = queue->placement;
    rondel_context *context = queue->context;
    rondel_cuda_params params = {
        backend_ctx,       &runner->host, &context->topology, &context->thread,
        context->timeline, world_cuda,    queue->key};
    rondel_status status =
        rondel__flows_init(&runner->table, placement->rank, placement->size);

    runner->queue = queue;
    STAILQ_INIT(&runner->cancelled);
    runner->backend_ctx = backend_ctx;
    rondel__fusion_init(&runner->fusion, backend_ctx->settings->fusion_bytes,
                        placement->size);
    if (status == RONDEL_OK)
        status = rondel__size_exchange_init(&runner->size_exchange, placement,
                                            &runner->fusion, &runner->table);
    if (status == RONDEL_OK)
        status =
            host_backend(backend_ctx)->open(backend_ctx, &runner->host.self);
    if (status != RONDEL_OK)
        return status;
    runner->host.backend = host_backend(backend_ctx);
    status = rondel__adasum_open(backend_ctx, &runner->host, &runner->adasum);
    if (status != RONDEL_OK)
        return status;
    runner->inflight = malloc(RONDEL_GPU_INFLIGHT * sizeof *runner->inflight);
    runner->ending = malloc(RONDEL_BATCH_SPANS * sizeof(rondel_item *));
    return runner->inflight && runner->ending
               ? rondel__cuda_open(&params, &runner->cuda)
               : rondel__no_memory("batches");
}

void rondel__runner_close(rondel_runner *runner)
{
    rondel__cuda_close(runner->cuda);
    free(runner->ending);
    free(runner->inflight);
    if (runner->adasum.backend)
        runner->adasum.backend->close(runner->adasum.self);
    if (runner->host.backend)
        runner->host.backend->close(runner->host.self);
    rondel__size_exchange_destroy(&runner->size_exchange);
    rondel__flows_destroy(&runner->table);
}

void rondel__runner_add(rondel_runner *runner, rondel_request *request,
                        int absent)
{
    rondel_payload *payload = &request->payload;
    rondel_item *items = rondel__payload_items(payload);

    request->unfinished = request->unfenced = payload->count;
    for (size_t i = 0; i < payload->count; i++)
        rondel__fusion_add(&runner->fusion, &items[i], absent);
    if (payload->count == 0)
        rondel__request_complete(request);
}

static void end_request(rondel_runner *runner, rondel_request *request)
{
    if (request->outcome != RONDEL_OK && rondel__request_is_early(request))
        STAILQ_INSERT_TAIL(&runner->cancelled, request, link);
    else
        rondel__request_complete(request);
}

void rondel__runner_reject(rondel_runner *runner, rondel_request *request,
                           rondel_status status, const char *message)
{
    rondel__request_set_error(request, status, message);
    end_request(runner, request);
}

static uint64_t bytes_of(const rondel_batch *batch)
{
    return batch->count * rondel__dtype_bytes(batch->reduction.dtype);
}

static rondel_run begin_run(rondel_runner *runner, const rondel_batch *batch,
                            rondel_item *const *items)
{
    return (rondel_run){batch, items, runner->batches++,
                        .begin_ns =
                            rondel__tracing_clock(runner->queue->context)};
}

static void record_run(const rondel_runner *runner, const rondel_run *run)
{
    const rondel_batch *batch = run->batch;
    const char *path = batch->memory == RONDEL_CUDA
                           ? rondel__cuda_path_name(runner->cuda)
                       : run->zero_copy_bytes > 0 ? "zero-copy"
                                                  : runner->host.backend->name;

    rondel__tracing_batch(
        runner->queue,
        &(rondel_batch_event){
            .begin_ns = run->begin_ns,
            .number = run->number,
            .bytes = bytes_of(batch),
            .collective = rondel__traits(batch->collective)->name,
            .path = path,
            .dtype = rondel_dtype_name(batch->reduction.dtype)},
        run->items, batch->span_count);
}

/* ---- Eager calls, whose data travels with the negotiation ---- */

/* A shared tensor that is too large to travel sends its place instead. */
static bool pack_eager_place(rondel_runner *runner, rondel_channel *channel)
{
    rondel_place place;
    char *payload;

    if (!rondel__zero_copy_offer_eagerly(
            rondel__shm_zero_copy(runner->host.self), &runner->eager_batch,
            &place))
        return false;
    payload = channel->ops->reserve_eager(channel, sizeof place);
    if (payload)
        memcpy(payload, &place, sizeof place);
    return payload != NULL;
}

bool rondel__runner_pack_eager(rondel_runner *runner, rondel_request *request,
                               rondel_channel *channel)
{
    const rondel_backend_context *backend_ctx = runner->backend_ctx;
    rondel_kernel *kernel = &runner->eager_kernel;
    char *payload;

    if (!channel->ops->reserve_eager || request->payload.count != 1)
        return false;
    rondel__batch_of(&runner->eager_batch,
                     rondel__payload_items(&request->payload));
    runner->eager_place =
        !rondel__oneshot_prepare(kernel, backend_ctx->isa, &runner->eager_batch,
                                 backend_ctx->placement->size);
    if (runner->eager_place)
        return pack_eager_place(runner, channel);
    payload = channel->ops->reserve_eager(channel, runner->eager_batch.count *
                                                       kernel->wire_bytes);
    if (payload)
        rondel__oneshot_pack(kernel, &runner->eager_batch, payload);
    return payload != NULL;
}

void rondel__runner_adopt_eager(rondel_runner *runner, rondel_request *request,
                                const rondel_kernel *kernel)
{
    rondel__batch_of(&runner->eager_batch,
                     rondel__payload_items(&request->payload));
    runner->eager_kernel = *kernel;
    runner->eager_place = false;
}

static void reduce_eager(rondel_runner *runner, rondel_request *request,
                         const void **eager_payloads)
{
    rondel_item *item = rondel__payload_items(&request->payload);
    rondel_run run = begin_run(runner, &runner->eager_batch, &item);

    rondel__oneshot_reduce(&runner->eager_kernel, &runner->eager_batch,
                           eager_payloads, runner->queue->placement->rank);
    if (run.begin_ns)
        record_run(runner, &run);
    rondel__count_batch(&request->context->counters,
                        bytes_of(&runner->eager_batch));
    rondel__request_complete(request);
}

void rondel__runner_run_eager(rondel_runner *runner, rondel_request *request,
                              const void **eager_payloads)
{
    if (!runner->eager_place) {
        reduce_eager(runner, request, eager_payloads);
        return;
    }
    rondel__zero_copy_begin_eagerly(rondel__shm_zero_copy(runner->host.self),
                                    eager_payloads);
    rondel__runner_add(runner, request, 0);
}

/* ---- Batches ---- */

static const rondel_batch *build_flows(rondel_runner *runner,
                                       rondel_batch *batch)
{
    rondel_item *const *items = runner->fusion.items;
    const rondel_traits *traits = rondel__traits(items[0]->header->kind);

    runner->ragged = rondel__is_ragged(traits);
    if (runner->ragged)
        return rondel__size_exchange_begin(&runner->size_exchange);
    if (rondel__has_flows(traits)) {
        rondel__flows_begin(&runner->table, batch, batch->span_count);
        for (size_t i = 0; i < batch->span_count; i++)
            rondel__flows_add(&runner->table, items[i]);
    }
    return batch;
}

/* The first two batches of a size exchange are in host memory, even for device
 * tensors. */
static void launch(rondel_runner *runner, const rondel_batch *batch)
{
    runner->on_gpu = batch->memory == RONDEL_CUDA;
    runner->on_host =
        batch->reduction.op == RONDEL_ADASUM ? &runner->adasum : &runner->host;
    if (runner->on_gpu)
        rondel__cuda_start(runner->cuda, batch);
    else
        runner->on_host->backend->start(runner->on_host->self, batch);
}

/* A call may be decided while its caller is still launching it. If that fails,
 * the group is about to be aborted. */
static bool awaits_caller(const rondel_runner *runner)
{
    const rondel_item *first = STAILQ_FIRST(&runner->fusion.queue);

    return first && rondel__request_is_early(first->request) &&
           first->request->launch != RONDEL_LAUNCHED_EARLY;
}

/* The GPU path also uses the host back end, which all ranks must use in the
 * same order. */
static bool may_start(const rondel_runner *runner)
{
    const rondel_header *header;

    if (runner->running || !rondel__fusion_ready(&runner->fusion) ||
        awaits_caller(runner))
        return false;
    header = STAILQ_FIRST(&runner->fusion.queue)->header;
    return runner->fenced == runner->taken ||
           (header->memory == RONDEL_CUDA &&
            !rondel__is_ragged(rondel__traits(header->kind)));
}

/* Call this once the running batch's size exchange, if any, is over. */
static void set_allocation_errors(rondel_runner *runner)
{
    const rondel_run *run = &runner->run;

    for (size_t i = 0; runner->ragged && i < run->batch->span_count; i++) {
        rondel_status status =
            rondel__size_exchange_result(&runner->size_exchange, i);

        if (status == RONDEL_OK)
            continue;
        rondel__lock(runner->queue->context);
        rondel__request_set_error(run->items[i]->request, status,
                                  rondel_last_error());
        rondel__unlock(runner->queue->context);
    }
}

static void end_item(rondel_runner *runner, rondel_request *request,
                     rondel_status status, const char *message)
{
    if (status != RONDEL_OK)
        rondel__request_set_error(request, status, message);
    if (--request->unfinished == 0)
        end_request(runner, request);
}

static void end_run(rondel_runner *runner, const rondel_run *run,
                    rondel_status status, const char *message)
{
    if (run->begin_ns)
        record_run(runner, run);
    rondel__lock(runner->queue->context);
    if (status == RONDEL_OK)
        rondel__count_batch(&runner->queue->context->counters,
                            bytes_of(run->batch));
    runner->queue->context->counters.zero_copy_bytes += run->zero_copy_bytes;
    for (size_t i = 0; i < run->batch->span_count; i++) {
        rondel_request *request = run->items[i]->request;

        request->unfenced -= !run->fenced;
        end_item(runner, request, status, message);
    }
    rondel__unlock(runner->queue->context);
}

static void end_batch(rondel_runner *runner, rondel_status status,
                      const char *message)
{
    runner->running = false;
    end_run(runner, &runner->run, status, message);
}

static rondel_progress step_host(rondel_runner *runner, rondel_status *status)
{
    const rondel_backend_instance *host = runner->on_host;
    rondel_progress progress = host->backend->poll(host->self, status);
    const rondel_batch *next;

    if (progress != RONDEL_DONE)
        return progress;
    next = runner->ragged ? rondel__size_exchange_next(&runner->size_exchange)
                          : NULL;
    if (next) {
        launch(runner, next);
    } else {
        if (host->backend->zero_copy_bytes)
            runner->run.zero_copy_bytes =
                host->backend->zero_copy_bytes(host->self);
        set_allocation_errors(runner);
        end_batch(runner, RONDEL_OK, NULL);
    }
    return RONDEL_MOVED;
}

/* ---- Batches on the GPU ---- */

static rondel_inflight_batch *inflight_of(rondel_runner *runner,
                                          uint64_t number)
{
    return &runner->inflight[number % RONDEL_GPU_INFLIGHT];
}

static void push_inflight(rondel_runner *runner)
{
    rondel_inflight_batch *inflight = inflight_of(runner, runner->taken++);

    set_allocation_errors(runner);
    inflight->run = runner->run;
    inflight->batch = *runner->run.batch;
    inflight->run.batch = &inflight->batch;
    STAILQ_INIT(&inflight->items);
    for (size_t i = 0; i < inflight->batch.span_count; i++)
        STAILQ_INSERT_TAIL(&inflight->items, runner->run.items[i], link);
    runner->running = false;
}

static void end_inflight(rondel_runner *runner, rondel_status status,
                         const char *message)
{
    rondel_inflight_batch *inflight = inflight_of(runner, runner->finished++);
    rondel_item *item;
    size_t count = 0;

    STAILQ_FOREACH (item, &inflight->items, link)
        runner->ending[count++] = item;
    inflight->run.items = runner->ending;
    end_run(runner, &inflight->run, status, message);
}

/* Let streams wait for the requests that end with the next batch. */
static void share_fence(rondel_runner *runner, void *fence)
{
    rondel_inflight_batch *inflight = inflight_of(runner, runner->fenced++);
    rondel_item *item;

    inflight->run.fenced = true;
    rondel__lock(runner->queue->context);
    STAILQ_FOREACH (item, &inflight->items, link) {
        rondel__request_pass_turn(item->request);
        if (--item->request->unfenced == 0 &&
            item->request->outcome == RONDEL_OK)
            rondel__request_set_fence(item->request, fence);
    }
    rondel__wake_waiters(runner->queue->context);
    rondel__unlock(runner->queue->context);
}

static rondel_progress step_gpu(rondel_runner *runner, rondel_status *status)
{
    rondel_gpu_batch_status batch_status;
    rondel_progress progress =
        rondel__cuda_poll(runner->cuda, &batch_status, status);

    if (progress == RONDEL_BROKEN)
        return progress;
    if (progress == RONDEL_REFUSED) {
        end_batch(runner, *status, rondel_last_error());
        return RONDEL_MOVED;
    }
    if (batch_status.taken)
        push_inflight(runner);
    if (batch_status.fence)
        share_fence(runner, batch_status.fence);
    if (batch_status.finished)
        end_inflight(runner, RONDEL_OK, NULL);
    return progress;
}

/* ---- Steps ---- */

static void start_next(rondel_runner *runner)
{
    rondel_batch *batch = rondel__fusion_next(&runner->fusion);
    const rondel_request *request = runner->fusion.items[0]->request;

    if (rondel__request_is_early(request))
        batch->fence = request->payload.ready;
    runner->running = true;
    runner->run = begin_run(runner, batch, runner->fusion.items);
    launch(runner, build_flows(runner, batch));
}

/* No peer will launch what the cancelled kernels wait for. Agreed batches come
 * first, since the abort would end their kernels too. */
static rondel_progress end_cancelled(rondel_runner *runner)
{
    if (STAILQ_EMPTY(&runner->cancelled) ||
        !STAILQ_EMPTY(&runner->fusion.queue))
        return RONDEL_DONE;
    if (runner->gpu_aborted || rondel__cuda_abort(runner->cuda, false))
        rondel__early_end_cancelled(&runner->cancelled);
    return STAILQ_EMPTY(&runner->cancelled) ? RONDEL_MOVED : RONDEL_POLLING;
}

rondel_progress rondel__runner_step(rondel_runner *runner,
                                    rondel_status *status)
{
    rondel_progress progress = RONDEL_DONE;

    if (runner->halting)
        return RONDEL_POLLING;
    if (may_start(runner))
        start_next(runner);
    if (runner->finished < runner->taken || (runner->running && runner->on_gpu))
        progress = step_gpu(runner, status);
    if (runner->running && !runner->on_gpu && progress != RONDEL_BROKEN)
        progress =
            rondel__progress_of_both(progress, step_host(runner, status));
    if (progress != RONDEL_DONE)
        return progress;
    return rondel__fusion_ready(&runner->fusion) ? RONDEL_POLLING
                                                 : end_cancelled(runner);
}

void rondel__runner_withdraw(rondel_runner *runner)
{
    if (runner->host.backend->withdraw)
        runner->host.backend->withdraw(runner->host.self);
}

static void fail_running(rondel_runner *runner, const rondel_notice *why,
                         bool wait)
{
    if (runner->running && !runner->on_gpu) {
        if (runner->on_host->backend->cancel)
            runner->on_host->backend->cancel(runner->on_host->self);
        end_batch(runner, why->status, why->text);
    }
    if (!runner->gpu_aborted)
        runner->gpu_aborted = rondel__cuda_abort(runner->cuda, wait);
    runner->halting = !runner->gpu_aborted;
    if (runner->halting)
        return;
    while (runner->finished < runner->taken)
        end_inflight(runner, why->status, why->text);
    runner->fenced = runner->taken;
    if (runner->running)
        end_batch(runner, why->status, why->text);
}

void rondel__runner_fail_all(rondel_runner *runner, const rondel_notice *why,
                             bool wait)
{
    rondel_item *item;

    fail_running(runner, why, wait);
    while ((item = STAILQ_FIRST(&runner->fusion.queue))) {
        STAILQ_REMOVE_HEAD(&runner->fusion.queue, link);
        rondel__lock(runner->queue->context);
        end_item(runner, item->request, why->status, why->text);
        rondel__unlock(runner->queue->context);
    }
    while (wait && end_cancelled(runner) == RONDEL_POLLING)
        rondel__sleep(RONDEL_MS);
}
