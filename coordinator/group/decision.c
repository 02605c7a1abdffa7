/* What a rank does about each decision of its group. Under the lock. */
#include "coordinator/group/group.h"

#include "coordinator/call/mismatch.h"
#include "coordinator/request/flight_recorder.h"
#include "core/mpi/exit_order.h"
#include "core/mpi/runtime.h"

/* Less than this is within the error of the time stamps. */
#define LEAST_LATENESS_NS (250 * RONDEL_US)

/* The reported request that a decision is about, taken off the lists. */
static rondel_request *claim(rondel_group *group, const rondel_entry *entry)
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
    /* Each rank catches up alone, so even one host's clocks may then differ. */
    if (context->job.placement.node_count > 1)
        rondel__stamps_catch_up(&context->stamps, last->stamp);
}

/* ---- Joins ---- */

/* Why a call cannot do without some ranks; NULL if it can. */
static const char *need_for_all(const rondel_header *header)
{
    const rondel_traits *traits = rondel__traits(header->kind);

    if (traits->divides && !traits->reduces)
        return "the rows for them would be lost";
    if (traits->ragged_form)
        return "they have no rows to add: pass an allocator";
    if (header->op == RONDEL_PRODUCT && header->prescale != 1)
        return "a product with a prescale has no identity for them to add";
    return NULL;
}

static rondel_status check_absence(const rondel_header *header, int absent)
{
    const char *need = absent > 0 ? need_for_all(header) : NULL;

    if (!need)
        return RONDEL_OK;
    return rondel__fail(
        RONDEL_ERR_STATE,
        "this %s needs every rank, but %d of the ranks %s joined, and %s",
        rondel__traits(header->kind)->name, absent,
        absent == 1 ? "has" : "have", need);
}

/* Its items have no addresses, so they add the identity and keep nothing. */
static rondel_status load_stand_in(rondel_request *request)
{
    const rondel_header *header = (const void *)request->entry->signature;
    const rondel_tensor_desc *desc = (const void *)(header + 1);
    rondel_payload *payload = &request->payload;
    rondel_status status = rondel__payload_init(payload, header->count, 0);

    for (size_t i = 0; status == RONDEL_OK && i < header->count; i++) {
        payload->count += rondel__item_init(
            &rondel__payload_items(payload)[payload->count], header, desc, 0);
        desc = rondel__desc_next(desc);
    }
    rondel__request_own_items(request);
    return status;
}

/* Take part in a call that only the others have made. */
static rondel_status stand_in(rondel_group *group, rondel_entry *entry,
                              int absent)
{
    const rondel_header *header = (const void *)entry->signature;
    uint64_t number =
        rondel__entry_is_named(entry) ? 0 : group->queue.next_number++;
    rondel_request *request;
    rondel_status status;

    if (header->kind >= RONDEL_COLLECTIVES || need_for_all(header))
        return RONDEL_OK;
    request = rondel__request_create(&group->queue, entry);
    if (!request)
        return rondel__no_memory("a request");
    rondel__entry_ref(entry);
    request->number = number;
    request->released = true;
    rondel__request_agree(request);
    status = load_stand_in(request);
    rondel__runner_add(&group->runner, request, absent);
    return status;
}

/* Calls are numbered afresh, starting with those that were held back. */
static void end_join(rondel_group *group, rondel_request *join, int last_rank)
{
    rondel_request *held = STAILQ_FIRST(&group->queue.unnamed);

    if (join->local.rank_out)
        *join->local.rank_out = last_rank;
    group->queue.joined = false;
    for (group->queue.next_number = 0; held; held = STAILQ_NEXT(held, link))
        held->number = group->queue.next_number++;
    if (group->queue.unreported)
        atomic_store(&group->queue.report_at_ns, 0);
}

/* ---- The listener ---- */

static void carry_out(rondel_group *group, rondel_request *request, int absent)
{
    rondel_channel *channel = group->channel;
    const void **eager_payloads = channel->ops->eager_payloads
                                      ? channel->ops->eager_payloads(channel)
                                      : NULL;

    if (eager_payloads)
        rondel__runner_reduce_eager(&group->runner, request, eager_payloads);
    else
        rondel__runner_add(&group->runner, request, absent);
}

static rondel_status on_decided(void *arg, rondel_entry *entry,
                                const rondel_arrival *last)
{
    rondel_group *group = arg;
    rondel_request *request = claim(group, entry);
    const rondel_header *header = (const void *)entry->signature;
    rondel_status status;

    if (!entry->key->joins)
        note_arrival(group, last);
    if (!request && group->queue.joined)
        return stand_in(group, entry, last->absent);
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
                 : check_absence(header, last->absent);
    if (status == RONDEL_OK)
        carry_out(group, request, last->absent);
    else
        rondel__request_end(request, status, rondel_last_error());
    return RONDEL_OK;
}

static void on_cut(void *arg)
{
    rondel__fusion_cut(&((rondel_group *)arg)->runner.fusion);
}

/* A goodbye is a failure only where it leaves a peer's calls stranded. */
static bool is_failure(const rondel_group *group, const rondel_notice *notice)
{
    return notice->status != RONDEL_ERR_SHUTDOWN ||
           (notice->rank != group->queue.context->log.rank &&
            !TAILQ_EMPTY(&group->queue.undecided));
}

/* Transfers, and the batches of a broken group, are failed later, outside the
 * lock. */
static void on_ended(void *arg, const rondel_notice *notice)
{
    rondel_group *group = arg;
    rondel_request *request;

    if (notice->broken)
        rondel__runtime_mark_fault();
    if (is_failure(group, notice))
        rondel__dump_on_failure(group->queue.context, notice);
    if (group == group->world)
        rondel__exit_order_set_leader(group->queue.context, notice->rank);
    group->queue.end = *notice;
    group->queue.unreported = NULL;
    group->reported = 0;
    atomic_store(&group->queue.report_at_ns, RONDEL_NEVER);
    atomic_store(&group->queue.leaving, false);
    STAILQ_INIT(&group->queue.unnamed);
    rondel__p2p_take(&group->p2p, &group->queue.transfers);
    while ((request = TAILQ_FIRST(&group->queue.undecided))) {
        TAILQ_REMOVE(&group->queue.undecided, request, undecided);
        rondel__request_end(request, notice->status, notice->text);
    }
}

rondel_listener rondel__group_listener(rondel_group *group)
{
    return (rondel_listener){on_decided, on_cut, on_ended, group};
}
