/*
 * Immediate completion of small blocking calls that follow each other closely.
 *
 * Making, queuing and completing a request costs more than the trip between
 * cores. So such a call is sent eagerly without one. The peers get the same
 * bytes as otherwise, and each rank chooses by itself. Unless all answer at
 * once with the same call, it gets its request after all, and goes on as usual.
 */
#include "coordinator/group/group.h"

#include "ops/shm/oneshot.h"

enum { POLLS = 48 }; /* about a microsecond */

/* The channel is free only while there is no progress owner. The spare request
 * is for a call that has been sent, and so can no longer be refused. */
static bool is_possible(const rondel_group *group,
                        const rondel_known_call *known)
{
    const rondel_context *context = group->queue.context;

    return known->count == 1 && group->channel->ops->exchange_sole_call &&
           group->queue.history.pending_count == 0 &&
           context->wake.owner == RONDEL_SLEEPER_NONE && context->pool.spare &&
           context->ranks_per_core == 1 &&
           !rondel__timeline_active(context->timeline);
}

static bool prepare(rondel_group *group, const rondel_known_call *known,
                    rondel_item *room)
{
    const rondel_item *own =
        known->items ? known->items : rondel__known_item(known, room);
    rondel_immediate *last = &group->immediate;
    uint64_t erasures = group->queue.registry.erasures;

    if (last->entry != known->entry || last->erasures != erasures) {
        rondel_item item = *own;

        item.header =
            (const void *)(known->entry->signature + item.header_offset);
        rondel__batch_of(&last->batch, &item);
        last->entry = known->entry;
        last->erasures = erasures;
        last->is_small =
            rondel__oneshot_prepare(&last->kernel, group->backend_ctx.isa,
                                    &last->batch, group->queue.caller.size);
    }
    last->batch.spans = &own->span;
    return last->is_small;
}

/* Do what the submission and the completion of a request would have done. */
static void count_call(rondel_group *group, const rondel_known_call *known)
{
    rondel_queue *queue = &group->queue;
    rondel_context *context = queue->context;
    rondel_entry *entry = rondel__entry_ref(known->entry);
    uint64_t number = rondel__entry_is_named(entry) ? 0 : queue->next_number++;
    uint64_t now_ns = rondel__coarse_now(context);

    rondel__registry_note_call(&queue->registry, entry);
    rondel__history_add(&queue->history, &queue->registry,
                        (rondel_call_record){entry, (int64_t)number, now_ns,
                                             .done_ns = now_ns});
    group->runner.batches++; /* A batch has one number on all ranks. */
    rondel__count_batch(&context->counters, known->bytes);
    context->counters.calls++;
    context->completed_ns = now_ns;
}

static rondel_request *make_request(rondel_group *group,
                                    const rondel_known_call *known)
{
    rondel_request *request = rondel__queue_add_reported(&group->queue, known);

    group->reported++;
    rondel__runner_adopt_eager(&group->runner, request,
                               &group->immediate.kernel);
    return request;
}

/* A report needs no time stamp if it is within a period of the last. Then no
 * rank can be late, and there is no arrival to record. */
bool rondel__group_call_immediately(rondel_group *group,
                                    const rondel_known_call *known,
                                    rondel_request **request)
{
    const rondel_immediate *call = &group->immediate;
    rondel_queue *queue = &group->queue;
    rondel_channel *channel = group->channel;
    const void **payloads;
    rondel_token token;
    rondel_item room;
    char *payload;

    if (!is_possible(group, known) || !prepare(group, known, &room))
        return false;
    token = rondel__encoder_sole_token(
        &group->negotiator.up, known->entry, queue->caller.rank,
        rondel__stamp_roughly(&queue->context->stamps));
    payload = token ? channel->ops->reserve_eager(
                          channel, call->batch.count * call->kernel.wire_bytes)
                    : NULL;
    if (!payload)
        return false;
    rondel__oneshot_pack(&call->kernel, &call->batch, payload);
    payloads = channel->ops->exchange_sole_call(channel, &group->negotiator,
                                                known->entry, token, POLLS);
    if (!payloads) {
        *request = make_request(group, known);
        return true;
    }
    rondel__oneshot_reduce(&call->kernel, &call->batch, payloads,
                           queue->caller.rank);
    count_call(group, known);
    return true;
}
