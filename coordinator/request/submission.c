/* A call's way into its group, and the lingering before it is reported. */
#include "coordinator/api/engine.h"
#include "coordinator/call/fast_path.h"
#include "core/util/clock.h"
#include "core/util/dtype.h"

#include <stdarg.h>

/* Calls that add up to this much gain nothing by waiting for more. */
#define LINGER_BYTES (1024 * RONDEL_KIB)

static bool has_news(const rondel_group *group)
{
    return group->unreported || !STAILQ_EMPTY(&group->transfers);
}

void rondel__group_hurry(rondel_group *group)
{
    if (!has_news(group) || group->report_at_ns == 0)
        return;
    atomic_store_explicit(&group->report_at_ns, 0, memory_order_relaxed);
    group->awaited = true;
}

void rondel__group_expect_no_wait(rondel_group *group)
{
    if (!has_news(group) || !group->awaited)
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
static void schedule_report(rondel_group *group, uint64_t bytes, bool blocking)
{
    rondel_engine *engine = group->engine;

    group->unreported_bytes += bytes;
    if (!blocking && group->unreported_bytes < LINGER_BYTES) {
        if (group->report_at_ns == RONDEL_NEVER)
            linger(group);
    } else if (group->report_at_ns != 0) {
        group->awaited |= blocking && group->report_at_ns != RONDEL_NEVER;
        atomic_store_explicit(&group->report_at_ns, 0, memory_order_relaxed);
        if (!blocking || engine->progress.driver == RONDEL_SLEEPER_CALLER)
            rondel__progress_nudge(engine);
    }
}

static void enqueue(rondel_group *group, rondel_request *request)
{
    rondel_entry *entry = request->entry;

    rondel__request_own_items(request);
    if (request->errand.role != RONDEL_ROLE_COLLECTIVE) {
        STAILQ_INSERT_TAIL(&group->transfers, request, link);
        return;
    }
    rondel__registry_note_call(&group->registry, entry);
    if (rondel__entry_is_named(entry)) {
        entry->key->request = request;
        if (entry->key->joins)
            group->join_ns = rondel_clock_ns();
    } else {
        request->number = group->next_number++;
        STAILQ_INSERT_TAIL(&group->unnamed, request, link);
    }
    TAILQ_INSERT_TAIL(&group->undecided, request, undecided);
    if (!group->unreported)
        group->unreported = request;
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
    *request = entry && !busy ? rondel__request_create(group, entry) : NULL;
    if (!*request) {
        bool joins = busy && entry->key->joins;

        rondel__entry_unref(&group->registry, entry);
        if (!busy)
            return rondel__no_memory("a request");
        if (joins)
            return rondel__fail(
                RONDEL_ERR_BUSY,
                "rank %d has joined already: wait for that join to complete",
                group->engine->log.rank);
        return rondel__fail(RONDEL_ERR_BUSY,
                            "\"%.*s\" is already in flight on rank %d: wait "
                            "for it, or use another name",
                            (int)call->name.size, (const char *)call->name.data,
                            group->engine->log.rank);
    }
    (*request)->payload = call->payload;
    (*request)->errand = call->errand;
    enqueue(group, *request);
    /* Whatever its size, a transfer is most often waited for at once. */
    schedule_report(group, call->errand.role ? 0 : call->bytes, blocking);
    return RONDEL_OK;
}

rondel_request *rondel__group_repeat(rondel_group *group,
                                     const rondel_arguments *arguments,
                                     bool blocking)
{
    rondel_entry *entry = rondel__registry_predict(&group->registry);
    const rondel_tensor *tensor = arguments->tensors;
    rondel_request *request;
    rondel_item *item;
    uint64_t elements;

    if (!entry || entry->key->request || group->end.status != RONDEL_OK)
        return NULL;
    elements = rondel__call_repeats(entry, arguments);
    request = elements ? rondel__request_create(group, entry) : NULL;
    if (!request)
        return NULL;

    rondel__entry_ref(entry);
    request->payload.count = 1;
    item = &request->payload.one;
    item->span = (rondel_span){tensor->input, tensor->output, elements, NULL};
    item->arithmetic =
        rondel__plain_arithmetic((const void *)entry->signature, tensor->dtype);
    item->uncounted = 0;
    enqueue(group, request);
    schedule_report(group, elements * rondel__dtype_bytes(tensor->dtype),
                    blocking);
    return request;
}

void rondel__group_leave(rondel_group *group, rondel_status status,
                         const char *format, ...)
{
    va_list args;

    if (group->end.status != RONDEL_OK)
        return;
    va_start(args, format);
    rondel__notice_write(&group->end, status, group->engine->log.rank, format,
                         args);
    va_end(args);
    atomic_store(&group->leaving, true);
    rondel__progress_nudge(group->engine);
}
