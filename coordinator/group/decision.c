/*
 * What a rank does when the negotiation decides a call or ends the group. All
 * of it runs under the engine's lock.
 */
#include "coordinator/group/group.h"

#include "coordinator/call/mismatch.h"
#include "coordinator/request/flight_recorder.h"
#include "core/exit/exit_order.h"
#include "core/mpi/runtime.h"

#include <stdarg.h>

/* Less than this is within the error of the time stamps. */
#define LEAST_LATENESS_NS (250 * RONDEL_US)

/* Find the reported request that a decision is about, and take it off the
 * queue's lists. Returns NULL if there is none. */
static rondel_request *take_request(rondel_group *group,
                                    const rondel_entry *entry)
{
    bool named = rondel__entry_is_named(entry);
    rondel_request *request =
        named ? entry->key->request : STAILQ_FIRST(&group->queue.unnamed);

    if (!request || !request->reported)
        return NULL;
    if (!named)
        STAILQ_REMOVE_HEAD(&group->queue.unnamed, link);
    TAILQ_REMOVE(&group->queue.undecided, request, undecided);
    request->reported = false;
    rondel__request_agree(request);
    group->reported--;
    if (rondel__request_is_early(request))
        rondel__queue_end_early(&group->queue);
    return request;
}

static void record_negotiation(const rondel_group *group,
                               const rondel_request *request, int last_rank)
{
    rondel_label room;

    rondel__timeline_negotiation(group->queue.context->timeline,
                                 rondel__request_label(request, &room),
                                 request->submitted_ns, group->now_ns,
                                 group->queue.placement->world_rank[last_rank],
                                 request->callback != NULL);
}

static void note_arrival(const rondel_group *group, const rondel_arrival *last)
{
    rondel_context *context = group->queue.context;
    const rondel_placement *placement = group->queue.placement;

    if (last->spread_ns >= LEAST_LATENESS_NS) {
        rondel_lateness *lateness =
            &context->lateness[placement->world_rank[last->rank]];

        lateness->calls++;
        lateness->total_ns += last->spread_ns;
        lateness->worst_ns = rondel__max(lateness->worst_ns, last->spread_ns);
    }
    /* Each rank adjusts its own clock, so even one host's ranks may differ. */
    if (context->job.placement.node_count > 1)
        rondel__stamps_catch_up(&context->stamps, last->stamp);
}

/* ---- Joins ---- */

/* Why a call needs the ranks that have joined, or NULL if it does not. */
static const char *why_all_are_needed(const rondel_header *header)
{
    const rondel_traits *traits = rondel__traits(header->kind);

    if (header->order)
        return "an ordered call may be launched before that is known";
    if (traits->divides && !traits->reduces)
        return "the rows for them would be lost";
    if (traits->ragged_form)
        return "they have no rows to add: pass an allocator";
    if (header->op == RONDEL_PRODUCT && header->prescale != 1)
        return "a product with a prescale has no identity for them to add";
    return NULL;
}

static rondel_status check_absence(const rondel_entry *entry, int absent)
{
    rondel_bytes rest = rondel__entry_signature(entry);

    while (absent > 0 && rest.size > 0) {
        rondel_header header =
            rondel__signature_header(rondel__signature_take_call(&rest));
        const char *reason = why_all_are_needed(&header);

        if (reason)
            return rondel__fail(RONDEL_ERR_STATE,
                                "this %s needs every rank, but %d of the ranks "
                                "%s joined, and %s",
                                rondel__traits(header.kind)->name, absent,
                                absent == 1 ? "has" : "have", reason);
    }
    return RONDEL_OK;
}

/* This rank has joined, and takes part in a call that the others have made. */
static rondel_status run_for_joined(rondel_group *group, rondel_entry *entry,
                                    int absent)
{
    const rondel_header *header = (const void *)entry->signature;
    uint64_t number =
        rondel__entry_is_named(entry) ? 0 : group->queue.next_number++;
    rondel_request *request;
    rondel_status status;

    if (header->kind >= RONDEL_COLLECTIVES ||
        check_absence(entry, absent) != RONDEL_OK)
        return RONDEL_OK;
    request = rondel__request_create(&group->queue, entry);
    if (!request)
        return rondel__no_memory("a request");
    rondel__entry_ref(entry);
    request->number = number;
    request->released = true;
    rondel__request_agree(request);
    status = rondel__payload_init_absent(&request->payload,
                                         rondel__entry_signature(entry));
    rondel__request_own_items(request);
    if (header->memory == RONDEL_CUDA)
        rondel__request_await_launch(request);
    rondel__runner_add(&group->runner, request, absent);
    return status;
}

/* Unnamed calls are numbered from 0 again, starting with those held back. */
static void end_join(rondel_group *group, rondel_request *join, int last_rank)
{
    rondel_request *held = STAILQ_FIRST(&group->queue.unnamed);

    if (join->local.rank_out)
        *join->local.rank_out = last_rank;
    group->queue.joined = group->queue.joining = false;
    for (group->queue.next_number = 0; held; held = STAILQ_NEXT(held, link))
        held->number = group->queue.next_number++;
    if (group->queue.unreported)
        atomic_store(&group->queue.report_at_ns, 0);
}

/* ---- Ordered calls ---- */

void rondel__group_abort(rondel_group *group, rondel_status status,
                         const char *format, ...)
{
    rondel_notice *notice = &group->abort_notice;
    va_list args;

    if (group->aborting)
        return;
    *notice = (rondel_notice){.status = status,
                              .rank = group->queue.context->log.rank,
                              .broken = true};
    va_start(args, format);
    vsnprintf(notice->text, sizeof notice->text, format, args);
    va_end(args);
    rondel__queue_leave(&group->queue, status, "%s", notice->text);
    group->aborting = true;
    rondel__wake_owner(group->queue.context);
}

/* If an ordered call fails while some ranks may have launched it, their later
 * kernels would pair up wrongly. So every rank aborts the group at once. */
static void check_order(rondel_group *group, const rondel_entry *entry,
                        int absent)
{
    const rondel_header *header = (const void *)entry->signature;
    const rondel_queue *queue = &group->queue;
    rondel_status status =
        header->kind == RONDEL_MISMATCH
            ? rondel__explain(entry, absent, queue->placement)
            : check_absence(entry, absent);

    group->uses_gpu |= status == RONDEL_OK;
    if (status == RONDEL_OK || !group->uses_gpu || group->aborting ||
        !rondel__cuda_may_launch(group->runner.cuda) ||
        !rondel__signature_has_ordered(rondel__entry_signature(entry)))
        return;
    rondel__group_abort(group, status,
                        "an ordered call failed, which ends the group: %s",
                        rondel_last_error());
    rondel__log(&queue->context->log, RONDEL_LOG_ERROR, "%s%s%s", queue->label,
                *queue->label ? ": " : "", group->abort_notice.text);
}

/* The abort is carried out after the decisions that have already arrived. A
 * barrier or an eager call among those would succeed before it. */
static rondel_status check_abort(rondel_group *group)
{
    const rondel_notice *notice = &group->abort_notice;

    if (!group->aborting || !notice->broken)
        return RONDEL_OK;
    rondel__runner_withdraw(&group->runner);
    return rondel__fail(notice->status, "%s", notice->text);
}

/* ---- The listener ---- */

static void run_request(rondel_group *group, rondel_request *request,
                        int absent)
{
    rondel_channel *channel = group->channel;
    const void **eager_payloads = channel->ops->eager_payloads
                                      ? channel->ops->eager_payloads(channel)
                                      : NULL;

    if (eager_payloads)
        rondel__runner_run_eager(&group->runner, request, eager_payloads);
    else
        rondel__runner_add(&group->runner, request, absent);
}

static rondel_status on_decided(void *arg, rondel_entry *entry,
                                const rondel_arrival *last)
{
    rondel_group *group = arg;
    rondel_request *request = take_request(group, entry);
    const rondel_header *header = (const void *)entry->signature;
    rondel_status status;

    if (!entry->key->joins)
        note_arrival(group, last);
    if (header->memory == RONDEL_CUDA || header->kind == RONDEL_MISMATCH)
        check_order(group, entry, last->absent);
    if (!request && group->queue.joined)
        return run_for_joined(group, entry, last->absent);
    if (!request)
        return rondel__fail(RONDEL_ERR_PROTOCOL,
                            "ranks agreed on \"%s\", which was not called here",
                            entry->key->text);
    if (request->submitted_ns && group->now_ns)
        record_negotiation(group, request, last->rank);
    if (entry->key->joins)
        end_join(group, request, last->rank);

    status = entry != request->entry || header->kind == RONDEL_REFUSAL
                 ? rondel__explain(entry, last->absent, group->queue.placement)
                 : check_absence(entry, last->absent);
    if (status == RONDEL_OK)
        status = check_abort(group);
    if (status == RONDEL_OK)
        run_request(group, request, last->absent);
    else
        rondel__runner_reject(&group->runner, request, status,
                              rondel_last_error());
    return RONDEL_OK;
}

static void on_cut(void *arg)
{
    rondel__fusion_cut(&((rondel_group *)arg)->runner.fusion);
}

/* A shutdown counts as a failure only on a peer that has undecided calls. */
static bool is_failure(const rondel_group *group, const rondel_notice *notice)
{
    return notice->status != RONDEL_ERR_SHUTDOWN ||
           (notice->rank != group->queue.context->log.rank &&
            !TAILQ_EMPTY(&group->queue.undecided));
}

/* Sends, receives and the batches of a broken group are failed later, without
 * the lock. */
static void on_ended(void *arg, const rondel_notice *notice)
{
    rondel_group *group = arg;
    rondel_request *request;

    if (notice->broken) {
        rondel__runner_withdraw(&group->runner);
        rondel__runtime_mark_fault();
    }
    if (is_failure(group, notice))
        rondel__dump_on_failure(group->queue.context, notice);
    if (group == group->world)
        rondel__exit_order_set_leader(group->queue.context, notice->rank);
    group->queue.end = *notice;
    group->queue.unreported = NULL;
    group->reported = 0;
    atomic_store(&group->queue.report_at_ns, RONDEL_NEVER);
    group->queue.leaves_later = false;
    atomic_store(&group->queue.leaving, false);
    STAILQ_INIT(&group->queue.unnamed);
    rondel__p2p_take(&group->p2p, &group->queue.transfers);
    while ((request = TAILQ_FIRST(&group->queue.undecided))) {
        TAILQ_REMOVE(&group->queue.undecided, request, undecided);
        rondel__runner_reject(&group->runner, request, notice->status,
                              notice->text);
    }
}

rondel_listener rondel__group_listener(rondel_group *group)
{
    return (rondel_listener){on_decided, on_cut, on_ended, group};
}
