#include "coordinator/group.h"

#include "coordinator/engine.h"
#include "coordinator/explain.h"
#include "core/clock.h"
#include "core/dtype.h"

#include <stdarg.h>

/* Calls that add up to this much gain nothing by waiting for more. */
#define LINGER_BYTES (1024 * RONDEL_KIB)

/* ---- Submission ---- */

void rondel__group_hurry(rondel_group *group)
{
    if (!group->unreported || group->report_at_ns == 0)
        return;
    atomic_store_explicit(&group->report_at_ns, 0, memory_order_relaxed);
    group->awaited = true;
}

void rondel__group_expect_no_wait(rondel_group *group)
{
    if (!group->unreported || !group->awaited)
        return;
    group->awaited = false;
    rondel__progress_nudge(group->engine);
}

static void linger(rondel_group *group)
{
    rondel_engine *engine = group->engine;
    uint64_t now_ns = rondel_clock_ns();

    atomic_store_explicit(&group->report_at_ns,
                          now_ns + engine->settings.linger_us * RONDEL_US,
                          memory_order_relaxed);
    if (group->awaited)
        rondel__progress_watch(engine, now_ns);
    else
        rondel__progress_nudge(engine);
}

/* The driver hears of the first call of a burst, and again when it grows large.
 * A blocking caller is about to drive, unless another caller does. */
static void schedule_report(rondel_group *group, rondel_request *request,
                            uint64_t bytes, bool blocking)
{
    rondel_engine *engine = group->engine;

    if (!group->unreported)
        group->unreported = request;
    group->unreported_bytes += bytes;
    if (!blocking && group->unreported_bytes < LINGER_BYTES) {
        if (group->report_at_ns == RONDEL_NEVER)
            linger(group);
    } else if (group->report_at_ns != 0) {
        atomic_store_explicit(&group->report_at_ns, 0, memory_order_relaxed);
        if (!blocking || engine->progress.driver == RONDEL_SLEEPER_CALLER)
            rondel__progress_nudge(engine);
    }
}

/* The request has its payload, and takes over a reference to the entry. */
static void enqueue(rondel_group *group, rondel_request *request,
                    rondel_entry *entry)
{
    rondel_item *items = rondel__payload_items(&request->payload);

    for (size_t i = 0; i < request->payload.count; i++) {
        items[i].request = request;
        items[i].head = (const void *)entry->signature;
        items[i].span.ready = request->payload.ready;
    }
    rondel__registry_note_call(&group->registry, entry);
    request->entry = entry;
    request->outcome = RONDEL_OK;
    request->reported = false;
    request->fence = NULL;
    request->submitted_ns = rondel__timeline_active(group->engine->timeline)
                                ? rondel_clock_ns()
                                : 0;
    if (rondel__entry_is_named(entry)) {
        entry->key->request = request;
    } else {
        request->number = group->next_number++;
        STAILQ_INSERT_TAIL(&group->unnamed, request, link);
    }
    TAILQ_INSERT_TAIL(&group->undecided, request, undecided);
}

rondel_status rondel__group_submit(rondel_group *group, rondel_call *call,
                                   bool blocking, rondel_request **request)
{
    rondel_entry *entry;
    bool busy;

    if (group->end.status != RONDEL_OK)
        return rondel__fail(group->end.status, "%s", group->end.text);
    entry =
        rondel__registry_intern(&group->registry, call->name, call->signature);
    busy = entry && entry->key->request;
    *request = entry && !busy ? rondel__request_create(group->engine) : NULL;
    if (!*request) {
        rondel__entry_unref(&group->registry, entry);
        if (!busy)
            return rondel__no_memory("a request");
        return rondel__fail(RONDEL_ERR_BUSY,
                            "\"%.*s\" is already in flight on rank %d: wait "
                            "for it, or use another name",
                            (int)call->name.size, (const char *)call->name.data,
                            group->caller.rank);
    }
    (*request)->payload = call->payload;
    enqueue(group, *request, entry);
    schedule_report(group, *request, call->bytes, blocking);
    return RONDEL_OK;
}

rondel_request *rondel__group_repeat(rondel_group *group,
                                     const rondel_arguments *arguments,
                                     bool blocking)
{
    rondel_entry *entry = rondel__registry_predict(&group->registry);
    const rondel_tensor *tensor = arguments->tensors;
    rondel_request *request;
    rondel_payload *payload;
    uint64_t elements;

    if (!entry || entry->key->request || group->end.status != RONDEL_OK)
        return NULL;
    elements = rondel__call_repeats(entry, arguments);
    request = elements ? rondel__request_create(group->engine) : NULL;
    if (!request)
        return NULL;

    payload = &request->payload;
    payload->count = 1;
    payload->many = payload->ready = NULL;
    payload->one.span =
        (rondel_span){tensor->input, tensor->output, elements, NULL};
    payload->one.dtype = tensor->dtype;
    enqueue(group, request, rondel__entry_ref(entry));
    schedule_report(group, request,
                    elements * rondel__dtype_bytes(tensor->dtype), blocking);
    return request;
}

void rondel__group_leave(rondel_group *group, rondel_status status,
                         const char *format, ...)
{
    va_list args;

    if (group->end.status != RONDEL_OK)
        return;
    group->end.status = status;
    va_start(args, format);
    vsnprintf(group->end.text, sizeof group->end.text, format, args);
    va_end(args);
    atomic_store(&group->leaving, true);
    rondel__progress_nudge(group->engine);
}

/* ---- Decisions ---- */

/* The reported request that a decision is about, taken off the lists. */
static rondel_request *claim(rondel_group *group, const rondel_entry *entry)
{
    bool named = rondel__entry_is_named(entry);
    rondel_request *request =
        named ? entry->key->request : STAILQ_FIRST(&group->unnamed);

    if (!request || !request->reported)
        return NULL;
    if (!named)
        STAILQ_REMOVE_HEAD(&group->unnamed, link);
    TAILQ_REMOVE(&group->undecided, request, undecided);
    request->reported = false;
    group->reported--;
    return request;
}

static void record_negotiation(const rondel_group *group,
                               const rondel_request *request, int last_rank)
{
    rondel_label room;

    rondel__timeline_negotiation(
        group->engine->timeline, rondel__request_label(request, &room),
        request->submitted_ns, group->now_ns, last_rank);
}

static rondel_status on_decided(void *context, rondel_entry *entry,
                                int last_rank)
{
    rondel_group *group = context;
    rondel_request *request = claim(group, entry);
    const rondel_head *head = (const void *)entry->signature;
    rondel_channel *channel = group->channel;
    const void **parcels;

    if (!request)
        return rondel__fail(RONDEL_ERR_PROTOCOL,
                            "ranks agreed on \"%s\", which was not called here",
                            entry->key->text);
    if (request->submitted_ns && group->now_ns)
        record_negotiation(group, request, last_rank);

    if (entry != request->entry || head->kind == RONDEL_REFUSAL) {
        rondel_status status = rondel__explain(entry, group->placement);

        rondel__request_spoil(request, status, rondel_last_error());
        rondel__request_complete(request);
    } else if (channel->ops->parcels &&
               (parcels = channel->ops->parcels(channel))) {
        rondel__runner_accept(&group->runner, request, parcels);
    } else {
        rondel__runner_add(&group->runner, request);
    }
    return RONDEL_OK;
}

static void on_cut(void *context)
{
    rondel__planner_cut(&((rondel_group *)context)->runner.planner);
}

/* Agreed batches of a broken group are failed later, outside the lock. */
static void on_ended(void *context, const rondel_notice *notice)
{
    rondel_group *group = context;
    rondel_request *request;

    if (notice->broken)
        rondel__runtime_mark_fault();
    group->end = *notice;
    group->unreported = NULL;
    group->reported = 0;
    atomic_store(&group->report_at_ns, RONDEL_NEVER);
    atomic_store(&group->leaving, false);
    STAILQ_INIT(&group->unnamed);
    while ((request = TAILQ_FIRST(&group->undecided))) {
        TAILQ_REMOVE(&group->undecided, request, undecided);
        rondel__request_spoil(request, notice->status, notice->text);
        rondel__request_complete(request);
    }
}

/* ---- Life ---- */

size_t rondel__group_shared_bytes(const rondel_site *site, bool shm)
{
    return rondel__runner_shared_bytes(site, shm) +
           rondel__node_footprint(shm ? rondel__board_bytes()
                                      : rondel__relay_bytes(site));
}

static rondel_status open_channel(rondel_group *group, const rondel_site *site,
                                  bool shm)
{
    rondel_tree *tree = &group->tree;
    rondel_status status =
        shm ? rondel__tree_init_replicated(tree, site->placement)
            : rondel__tree_init(tree, site->placement);

    if (status != RONDEL_OK)
        return status;
    if (!shm)
        return rondel__relay_open(tree, site, group->engine->job.control,
                                  &group->channel);
    return rondel__board_open(
        tree, site->node, rondel__node_carve(site->node, rondel__board_bytes()),
        &group->channel);
}

rondel_status rondel__group_open(rondel_group *group, rondel_engine *engine,
                                 const rondel_site *site, bool shm)
{
    rondel_listener listener = {on_decided, on_cut, on_ended, group};
    rondel_status status;

    group->engine = engine;
    group->placement = site->placement;
    TAILQ_INIT(&group->undecided);
    STAILQ_INIT(&group->unnamed);
    atomic_init(&group->report_at_ns, RONDEL_NEVER);

    status = rondel__runner_open(&group->runner, engine, site, shm);
    group->caller =
        (rondel_caller){site->placement->rank, site->placement->size,
                        group->runner.paths[RONDEL_CUDA].self};
    if (status == RONDEL_OK)
        status = rondel__registry_init(&group->registry);
    if (status == RONDEL_OK)
        status = open_channel(group, site, shm);
    if (status == RONDEL_OK)
        status = rondel__negotiator_init(
            &group->negotiator, &group->tree, &group->registry,
            (uint32_t)site->settings->registry_slots, listener);
    return status;
}

void rondel__group_disconnect(rondel_group *group)
{
    if (group->channel)
        group->channel->ops->close(group->channel);
    group->channel = NULL;
}

void rondel__group_close(rondel_group *group)
{
    rondel__group_disconnect(group);
    rondel__negotiator_destroy(&group->negotiator);
    rondel__tree_destroy(&group->tree);
    rondel__registry_destroy(&group->registry);
    rondel__runner_close(&group->runner);
}
