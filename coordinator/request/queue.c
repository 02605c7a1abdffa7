#include "coordinator/request/queue.h"

#include "coordinator/call/plan.h"
#include "core/util/clock.h"
#include "core/util/dtype.h"

#include <stdarg.h>
#include <stdlib.h>

/* Calls that add up to this much gain nothing by waiting for more. */
#define LINGER_BYTES (1024 * RONDEL_KIB)

static bool has_unreported(const rondel_queue *queue)
{
    return queue->unreported || !STAILQ_EMPTY(&queue->transfers);
}

void rondel__queue_flush(rondel_queue *queue)
{
    if (!has_unreported(queue) || queue->report_at_ns == 0)
        return;
    atomic_store_explicit(&queue->report_at_ns, 0, memory_order_relaxed);
    queue->awaited = true;
}

void rondel__queue_expect_no_wait(rondel_queue *queue)
{
    if (!has_unreported(queue) || !queue->awaited)
        return;
    queue->awaited = false;
    rondel__wake_owner(queue->context);
}

static void linger(rondel_queue *queue)
{
    rondel_context *context = queue->context;
    uint64_t now_ns = rondel_clock_ns();

    atomic_store_explicit(&queue->report_at_ns,
                          now_ns + context->settings.linger_us * RONDEL_US,
                          memory_order_relaxed);
    if (queue->awaited)
        rondel__wake_lazily(context, now_ns);
    else
        rondel__wake_owner(context);
}

/* The progress owner is woken for the first call of a burst, and again when the
 * burst grows large. A blocking caller is about to become the owner itself, so
 * it wakes only another caller that is the owner. */
static void schedule_report(rondel_queue *queue, uint64_t bytes, bool blocking)
{
    rondel_context *context = queue->context;

    queue->unreported_bytes += bytes;
    if (!blocking && queue->unreported_bytes < LINGER_BYTES) {
        if (queue->report_at_ns == RONDEL_NEVER)
            linger(queue);
    } else if (queue->report_at_ns != 0) {
        queue->awaited |= blocking && queue->report_at_ns != RONDEL_NEVER;
        atomic_store_explicit(&queue->report_at_ns, 0, memory_order_relaxed);
        if (!blocking || context->wake.owner == RONDEL_SLEEPER_CALLER)
            rondel__wake_owner(context);
    }
}

static void enqueue(rondel_queue *queue, rondel_request *request)
{
    rondel_entry *entry = request->entry;

    rondel__queue_activate(queue);
    rondel__request_own_items(request);
    if (request->payload.ready)
        rondel__request_await_launch(request);
    if (request->local.role != RONDEL_ROLE_COLLECTIVE) {
        STAILQ_INSERT_TAIL(&queue->transfers, request, link);
        return;
    }
    rondel__registry_note_call(&queue->registry, entry);
    if (rondel__entry_is_named(entry)) {
        entry->key->request = request;
        queue->joining |= entry->key->joins;
        if (entry->key->joins)
            queue->join_ns = rondel_clock_ns();
    } else {
        request->number = queue->next_number++;
        STAILQ_INSERT_TAIL(&queue->unnamed, request, link);
    }
    TAILQ_INSERT_TAIL(&queue->undecided, request, undecided);
    if (!queue->unreported)
        queue->unreported = request;
}

rondel_status rondel__queue_submit(rondel_queue *queue, rondel_call *call,
                                   bool blocking, rondel_request **request)
{
    rondel_entry *entry;
    bool busy;

    if (queue->end.status != RONDEL_OK)
        return rondel__notice_raise(&queue->end);
    entry =
        rondel__registry_intern(&queue->registry, call->name, call->signature);
    busy = entry && entry->key->request;
    *request = entry && !busy ? rondel__request_create(queue, entry) : NULL;
    if (!*request) {
        bool joins = busy && entry->key->joins;

        rondel__entry_unref(&queue->registry, entry);
        if (!busy)
            return rondel__no_memory("a request");
        if (joins)
            return rondel__fail(
                RONDEL_ERR_BUSY,
                "rank %d has joined already: wait for that join to complete",
                queue->context->log.rank);
        return rondel__fail(RONDEL_ERR_BUSY,
                            "\"%.*s\" is already in flight on rank %d: wait "
                            "for it, or use another name",
                            (int)call->name.size, (const char *)call->name.data,
                            queue->context->log.rank);
    }
    (*request)->payload = call->payload;
    (*request)->local = call->local;
    enqueue(queue, *request);
    if (call->launches_early) {
        (*request)->launch = RONDEL_LAUNCHING_EARLY;
        (*request)->before_turn = true;
        queue->context->early_before_turn++;
        queue->early_undecided++;
    }
    /* A send or a receive is usually waited for at once, so its size does not
     * end the lingering. Nor does that of an early launch, which may block, and
     * so leaves its report to the progress thread. */
    schedule_report(queue,
                    call->local.role || call->launches_early ? 0 : call->bytes,
                    blocking && !call->launches_early);
    return RONDEL_OK;
}

static bool find_plan(rondel_queue *queue, const rondel_plan *plan,
                      rondel_known_call *known)
{
    known->entry = rondel__plan_entry(plan, &queue->registry);
    known->items = plan->payload.many ? plan->payload.many : &plan->payload.one;
    known->count = plan->payload.count;
    known->bytes = plan->bytes;
    return known->entry != NULL;
}

static bool find_repeat(rondel_queue *queue, const rondel_arguments *arguments,
                        rondel_known_call *known)
{
    rondel_entry *entry = rondel__registry_predict(&queue->registry);
    uint64_t elements = entry ? rondel__call_repeats(entry, arguments) : 0;
    const rondel_tensor *tensor = arguments->tensors;

    if (elements == 0)
        return false;
    known->entry = entry;
    known->items = NULL;
    known->tensor = tensor;
    known->elements = elements;
    known->count = 1;
    known->bytes = elements * rondel__dtype_bytes(tensor->dtype);
    return true;
}

bool rondel__queue_find(rondel_queue *queue, const rondel_arguments *arguments,
                        rondel_known_call *known)
{
    return queue->end.status == RONDEL_OK &&
           (arguments->plan ? find_plan(queue, arguments->plan, known)
                            : find_repeat(queue, arguments, known)) &&
           !known->entry->key->request;
}

static rondel_request *enqueue_known(rondel_queue *queue,
                                     const rondel_known_call *known)
{
    rondel_item *many =
        known->count > 1 ? malloc(known->count * sizeof *many) : NULL;
    rondel_request *request = many || known->count <= 1
                                  ? rondel__request_create(queue, known->entry)
                                  : NULL;

    if (!request) {
        free(many);
        return NULL;
    }
    rondel__entry_ref(known->entry);
    request->payload.count = known->count;
    request->payload.many = many;
    if (many)
        memcpy(many, known->items, known->count * sizeof *many);
    else if (known->items)
        request->payload.one = *known->items;
    else
        rondel__known_item(known, &request->payload.one);
    enqueue(queue, request);
    return request;
}

rondel_request *rondel__queue_submit_known(rondel_queue *queue,
                                           const rondel_known_call *known,
                                           bool blocking)
{
    rondel_request *request = enqueue_known(queue, known);

    if (request)
        schedule_report(queue, known->bytes, blocking);
    return request;
}

rondel_request *rondel__queue_add_reported(rondel_queue *queue,
                                           const rondel_known_call *known)
{
    rondel_request *request = enqueue_known(queue, known);

    request->reported = true;
    queue->unreported = NULL;
    return request;
}

static void tell_peers(rondel_queue *queue)
{
    queue->leaves_later = false;
    atomic_store(&queue->leaving, true);
}

void rondel__queue_end_early(rondel_queue *queue)
{
    if (--queue->early_undecided == 0 && queue->leaves_later)
        tell_peers(queue);
}

void rondel__queue_leave(rondel_queue *queue, rondel_status status,
                         const char *format, ...)
{
    bool waits = status == RONDEL_ERR_SHUTDOWN;
    va_list args;

    rondel__queue_activate(queue);
    if (queue->end.status != RONDEL_OK && (waits || !queue->leaves_later))
        return;
    queue->end.status = status;
    queue->end.rank = queue->context->log.rank;
    va_start(args, format);
    vsnprintf(queue->end.text, sizeof queue->end.text, format, args);
    va_end(args);
    queue->leaves_later = true;
    if (!waits || queue->early_undecided == 0)
        tell_peers(queue);
    rondel__queue_flush(queue);
    rondel__wake_owner(queue->context);
}
