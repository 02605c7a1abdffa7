#include "coordinator/watchdog/stalls.h"

#include "coordinator/group/group_list.h"
#include "core/containers/hash.h"

enum { MAX_NAME_BYTES = 72 };

/* Delays this short do not matter, since no time limit is under a second. */
#define SLACK_NS (RONDEL_SECOND / 2)

/* A wait for a request, for a group's creation, or for a group to close. */
typedef struct wait {
    rondel_wait_kind kind;
    uint64_t age_ns;
    const rondel_group *group;
    const rondel_request *request;
    const rondel_pending_group *creation;
} wait;

static uint64_t time_since(const rondel_context *context, uint64_t then_ns)
{
    uint64_t now_ns = rondel__coarse_now(context);

    return now_ns - rondel__min(then_ns, now_ns);
}

/* ---- Finding the longest wait ---- */

static bool is_unmatched_collective(const rondel_request *request)
{
    return !request->agreed && request->local.role == RONDEL_ROLE_COLLECTIVE;
}

/* A receive may stay posted for hours, and a join lasts as long as the others
 * work. Those are stalls only while nothing else completes. A collective that
 * this rank has yet to report is a stall only while its group does not move. */
static wait wait_of(const rondel_request *request)
{
    const rondel_context *context = request->context;
    const rondel_group *group = rondel__group_of(request->queue);
    bool receives = request->local.role == RONDEL_ROLE_RECEIVE;
    wait found = {RONDEL_WAIT_MATCH, .group = group, .request = request};
    uint64_t since_ns = request->created_ns;

    if (request->agreed) {
        found.kind = RONDEL_WAIT_DATA;
        since_ns = rondel__max(since_ns, group->moved_ns);
    } else if (receives && !request->callback &&
               time_since(context, request->waited_at_ns) >
                   RONDEL_STILL_WAITED_NS) {
        found.kind = RONDEL_WAIT_NONE;
    } else if (receives && !request->callback) {
        since_ns = rondel__max(request->waited_since_ns, context->completed_ns);
    } else if (receives || group->queue.joined) {
        since_ns = rondel__max(since_ns, context->completed_ns);
    } else if (is_unmatched_collective(request) && !request->reported) {
        since_ns = rondel__max(since_ns, group->moved_ns);
    }
    found.age_ns = time_since(context, since_ns);
    return found;
}

static void keep_longer(wait *longest, wait other)
{
    if (other.kind != RONDEL_WAIT_NONE &&
        (longest->kind == RONDEL_WAIT_NONE || other.age_ns > longest->age_ns))
        *longest = other;
}

/* No wait is older than its request, so the walk ends early. */
static void find_among_calls(const rondel_group *group, wait *longest)
{
    for (const rondel_request *at = TAILQ_FIRST(&group->queue.history.pending);
         at; at = TAILQ_NEXT(at, pending)) {
        if (longest->kind != RONDEL_WAIT_NONE &&
            time_since(group->queue.context, at->created_ns) <=
                rondel__max(longest->age_ns, SLACK_NS))
            break;
        keep_longer(longest, wait_of(at));
    }
}

/* Time in which this rank itself made no progress does not count. */
static wait wait_for_end(const rondel_group *group)
{
    uint64_t stepped_ns = group->queue.context->stepped_ns;

    return (wait){RONDEL_WAIT_END,
                  stepped_ns - rondel__min(group->moved_ns, stepped_ns),
                  .group = group};
}

static uint64_t limit_of(const rondel_context *context, rondel_wait_kind kind)
{
    return rondel__limit_ns(kind == RONDEL_WAIT_END
                                ? context->settings.shutdown_seconds
                                : context->settings.timeout_seconds);
}

static wait find_longest(const rondel_context *context)
{
    wait longest = {0};
    wait closing = {0};

    for (const rondel_group *at = rondel__group_of(context->queues); at;
         at = rondel__group_next_active(at)) {
        if (at->aborting)
            continue;
        if (rondel__group_is_closing(at))
            keep_longer(&closing, wait_for_end(at));
        else if (at->queue.leaving) /* No thread has told the peers yet. */
            keep_longer(&longest,
                        (wait){RONDEL_WAIT_DATA,
                               time_since(context, context->stepped_ns),
                               .group = at});
        else
            find_among_calls(at, &longest);
    }
    for (const rondel_pending_group *at = LIST_FIRST(&context->pending_groups);
         at; at = LIST_NEXT(at, link))
        keep_longer(&longest,
                    (wait){RONDEL_WAIT_MATCH,
                           time_since(context, at->created_ns),
                           rondel__group_of(at->queue), .creation = at});
    if (closing.age_ns >= limit_of(context, RONDEL_WAIT_END))
        return closing;
    keep_longer(&longest, closing);
    return longest;
}

/* ---- Describing the longest wait ---- */

/* The key is the same on all ranks that have submitted the call. */
static uint64_t key_of(const rondel_request *request)
{
    const rondel_key *name = request->entry->key;

    if (request->local.role != RONDEL_ROLE_COLLECTIVE)
        return rondel__hash(1, &request->local.tag, sizeof(int64_t));
    return name->size > 0 ? rondel__hash(0, name->text, name->size)
                          : request->number + 1;
}

/* The name stays on one line, and is cut only between UTF-8 characters. */
static void append_name(rondel_text *out, const rondel_key *name)
{
    size_t shown = rondel__min(name->size, MAX_NAME_BYTES);

    while (shown > 0 && (name->text[shown] & 0xc0) == 0x80)
        shown--;
    rondel__append(out, "\"");
    for (size_t i = 0; i < shown; i++)
        rondel__append(out, "%c",
                       (unsigned char)name->text[i] < ' ' ? '?'
                                                          : name->text[i]);
    rondel__append(out, "%s\"", shown < name->size ? "..." : "");
}

static void append_request(rondel_text *out, const rondel_request *request)
{
    const rondel_key *name = request->entry->key;
    rondel_label label;

    if (request->agreed)
        rondel__append(out, "the transfer of ");
    if (name->joins)
        rondel__append(out, "the join");
    else if (name->size > 0)
        append_name(out, name);
    else
        rondel__append(out, "%s %s",
                       request->local.role ? "the" : "unnamed call",
                       rondel__request_label(request, &label));
}

static void add_call(rondel_longest_wait *out, wait call)
{
    const char *group = call.group->queue.label;
    int index = out->calls.count++;
    rondel_text text = {0};

    if (call.request) {
        append_request(&text, call.request);
        rondel__append(&text, "%s%s", *group ? " in the group of " : "", group);
        out->calls.keys[index] = key_of(call.request);
    } else {
        rondel__append(&text, "the %s of the %s%s",
                       call.creation ? "making" : "end",
                       *group ? "group of " : "job", group);
    }
    memcpy(out->labels[index], text.bytes, RONDEL_WAIT_LABEL_BYTES - 1);
}

static void add_later_calls(rondel_longest_wait *out, wait first)
{
    const rondel_request *at = is_unmatched_collective(first.request)
                                   ? TAILQ_NEXT(first.request, undecided)
                                   : NULL;

    for (; at && out->calls.count < RONDEL_QUERY_MAX_CALLS;
         at = TAILQ_NEXT(at, undecided))
        add_call(out, wait_of(at));
    out->calls.ignores_joined = is_unmatched_collective(first.request);
    out->unlisted =
        first.group->queue.history.pending_count - (size_t)out->calls.count;
}

static void mark_needed(wait longest, rondel_rank_status *ranks)
{
    const rondel_placement *members = longest.group->queue.placement;
    const rondel_local_args *local =
        longest.request && longest.request->local.role ? &longest.request->local
                                                       : NULL;

    for (int rank = 0; rank < members->size; rank++)
        ranks[members->world_rank[rank]].needed =
            !local || local->peer == rank ||
            (local->peer == RONDEL_ANY_RANK && rank != members->rank);
}

static bool is_draining(const rondel_context *context)
{
    for (const rondel_group *at = rondel__group_of(context->queues); at;
         at = rondel__group_next_active(at))
        if (rondel__group_is_closing(at) &&
            at->queue.history.pending_count > 0 &&
            time_since(context, at->moved_ns) <= 2 * SLACK_NS)
            return true;
    return false;
}

static uint64_t sole_group(const rondel_context *context,
                           const rondel_queue *queue)
{
    const rondel_request *request;

    if (!LIST_EMPTY(&context->pending_groups))
        return RONDEL_EVERY_GROUP;
    for (const rondel_queue *at = context->queues; at; at = at->next_active)
        TAILQ_FOREACH (request, &at->history.pending, pending)
            if (at != queue || !is_unmatched_collective(request))
                return RONDEL_EVERY_GROUP;
    return queue->key;
}

void rondel__stalls_inspect(const rondel_context *context,
                            rondel_longest_wait *out, rondel_activity *activity,
                            rondel_rank_status *ranks)
{
    wait longest = find_longest(context);

    activity->no_progress = time_since(context, context->stepped_ns) > SLACK_NS;
    activity->draining = is_draining(context);
    if (longest.kind == RONDEL_WAIT_NONE)
        return;
    out->kind = longest.kind;
    out->age_ns = longest.age_ns;
    out->limit_ns = limit_of(context, longest.kind);
    out->calls.group =
        longest.creation ? longest.creation->key : longest.group->queue.key;
    add_call(out, longest);
    if (longest.request)
        add_later_calls(out, longest);
    memcpy(activity->label, out->labels[0], sizeof activity->label);
    if (longest.kind == RONDEL_WAIT_MATCH)
        activity->stuck_ns = rondel__min(
            longest.age_ns, time_since(context, context->completed_ns));
    if (activity->stuck_ns > 0 && rondel__group_of(context->queues)->over)
        activity->sole_group = sole_group(context, &longest.group->queue);
    if (ranks)
        mark_needed(longest, ranks);
}

rondel_call_keys rondel__stalls_oldest_unnamed(const rondel_group *group)
{
    const rondel_request *request;

    TAILQ_FOREACH (request, &group->queue.undecided, undecided)
        if (is_unmatched_collective(request) && request->entry->key->size == 0)
            return (rondel_call_keys){.group = group->queue.key,
                                      .keys = {key_of(request)},
                                      .count = 1,
                                      .ignores_joined = true};
    return (rondel_call_keys){0};
}

/* ---- Who waits ---- */

rondel_waiter rondel__stalls_waiter(const rondel_context *context)
{
    const rondel_pending_group *creation;
    const rondel_request *request;

    if (context->wake.main_waits)
        return RONDEL_MAIN_WAITS;
    LIST_FOREACH (creation, &context->pending_groups, link)
        if (creation->on_main_thread)
            return RONDEL_MAIN_WAITS;
    /* A callback that only logs a dropped handle's failure is not a waiter. */
    for (const rondel_queue *at = context->queues; at; at = at->next_active)
        TAILQ_FOREACH (request, &at->history.pending, pending)
            if ((request->callback && !request->logs_failure) ||
                request->on_queued.state == RONDEL_AWAITS_FENCE)
                return RONDEL_OTHERS_WAIT;
    return context->wake.callers > 0 || !LIST_EMPTY(&context->pending_groups)
               ? RONDEL_OTHERS_WAIT
               : RONDEL_NOBODY_WAITS;
}

/* ---- Replying to a query ---- */

/* Only collectives are looked up. If this rank had submitted the counterpart of
 * a send or a receive, the two would have matched. */
unsigned rondel__stalls_submitted(const rondel_context *context,
                                  const rondel_call_keys *calls)
{
    const rondel_queue *queue = context->queues;
    const rondel_pending_group *creation;
    const rondel_request *request;
    unsigned submitted = 0;

    LIST_FOREACH (creation, &context->pending_groups, link)
        if (creation->key == calls->group)
            return 1;
    while (queue && queue->key != calls->group)
        queue = queue->next_active;
    if (!queue)
        return 0;
    if (queue->joined && calls->ignores_joined)
        return ~0U;
    TAILQ_FOREACH (request, &queue->undecided, undecided) {
        uint64_t key = key_of(request);

        for (int i = 0; i < calls->count; i++)
            submitted |= (unsigned)(calls->keys[i] == key) << i;
    }
    return submitted;
}
