#include "coordinator/watchdog/stalls.h"

#include "coordinator/group/group_list.h"
#include "core/containers/hash.h"

enum { SHOWN_NAME_BYTES = 72 };

/* No limit is shorter. It is also how long a driver or a waiter may be away. */
#define MOMENT_NS (RONDEL_SECOND / 2)

/* Of a request, of the making of a group, or else of a group's end. */
typedef struct wait {
    rondel_wait_kind kind;
    uint64_t age_ns;
    const rondel_group *group;
    const rondel_request *request;
    const rondel_pending_group *founder;
} wait;

static uint64_t time_since(const rondel_context *context, uint64_t then_ns)
{
    uint64_t now_ns = rondel__coarse_now(context);

    return now_ns - rondel__min(then_ns, now_ns);
}

/* ---- Finding the longest ---- */

static bool awaits_all(const rondel_request *request)
{
    return !request->agreed && request->local.role == RONDEL_ROLE_COLLECTIVE;
}

/* A receive may stand ready for hours, and a join lasts as long as the others
 * work. Those are stalls only while nothing else completes. */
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
    } else if (awaits_all(request) && !request->reported) {
        since_ns = rondel__max(since_ns, group->moved_ns); /* it is held back */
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
                rondel__max(longest->age_ns, MOMENT_NS))
            break;
        keep_longer(longest, wait_of(at));
    }
}

/* Time in which this rank's own driver was away is not held against peers. */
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
    wait ending = {0};

    for (const rondel_group *at = rondel__group_of(context->queues); at;
         at = rondel__group_next(at)) {
        if (at->aborting)
            continue;
        if (rondel__group_is_closing(at))
            keep_longer(&ending, wait_for_end(at));
        else if (at->queue.leaving) /* and the driver is away */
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
                           rondel__group_of(at->queue), .founder = at});
    if (ending.age_ns >= limit_of(context, RONDEL_WAIT_END))
        return ending;
    keep_longer(&longest, ending);
    return longest;
}

/* ---- Describing it ---- */

/* The same on all ranks that have made the call. */
static uint64_t key_of(const rondel_request *request)
{
    const rondel_key *name = request->entry->key;

    if (request->local.role != RONDEL_ROLE_COLLECTIVE)
        return rondel__hash(1, &request->local.tag, sizeof(int64_t));
    return name->size > 0 ? rondel__hash(0, name->text, name->size)
                          : request->number + 1;
}

/* On one line, and cut between characters. */
static void say_name(rondel_text *out, const rondel_key *name)
{
    size_t shown = rondel__min(name->size, SHOWN_NAME_BYTES);

    while (shown > 0 && (name->text[shown] & 0xc0) == 0x80)
        shown--;
    rondel__append(out, "\"");
    for (size_t i = 0; i < shown; i++)
        rondel__append(out, "%c",
                       (unsigned char)name->text[i] < ' ' ? '?'
                                                          : name->text[i]);
    rondel__append(out, "%s\"", shown < name->size ? "..." : "");
}

static void say_request(rondel_text *out, const rondel_request *request)
{
    const rondel_key *name = request->entry->key;
    rondel_label room;

    if (request->agreed)
        rondel__append(out, "the transfer of ");
    if (name->joins)
        rondel__append(out, "the join");
    else if (name->size > 0)
        say_name(out, name);
    else
        rondel__append(out, "%s %s",
                       request->local.role ? "the" : "unnamed call",
                       rondel__request_label(request, &room));
}

static void add_call(rondel_longest_wait *subject, wait call)
{
    const char *group = call.group->queue.label;
    int index = subject->calls.count++;
    rondel_text text = {0};

    if (call.request) {
        say_request(&text, call.request);
        rondel__append(&text, "%s%s", *group ? " in the group of " : "", group);
        subject->calls.keys[index] = key_of(call.request);
    } else {
        rondel__append(&text, "the %s of the %s%s",
                       call.founder ? "making" : "end",
                       *group ? "group of " : "job", group);
    }
    memcpy(subject->labels[index], text.bytes, RONDEL_WAIT_LABEL_BYTES - 1);
}

static void add_later_calls(rondel_longest_wait *subject, wait first)
{
    const rondel_request *at =
        awaits_all(first.request) ? TAILQ_NEXT(first.request, undecided) : NULL;

    for (; at && subject->calls.count < RONDEL_QUERY_MAX_CALLS;
         at = TAILQ_NEXT(at, undecided))
        add_call(subject, wait_of(at));
    subject->calls.ignores_joined = awaits_all(first.request);
    subject->unlisted =
        first.group->queue.history.pending_count - (size_t)subject->calls.count;
}

static void mark_needed(wait subject, rondel_rank_status *ranks)
{
    const rondel_placement *members = subject.group->queue.placement;
    const rondel_local_args *local =
        subject.request && subject.request->local.role ? &subject.request->local
                                                       : NULL;

    for (int rank = 0; rank < members->size; rank++)
        ranks[members->world_rank[rank]].needed =
            !local || local->peer == rank ||
            (local->peer == RONDEL_ANY_RANK && rank != members->rank);
}

static bool is_busy(const rondel_context *context)
{
    for (const rondel_group *at = rondel__group_of(context->queues); at;
         at = rondel__group_next(at))
        if (rondel__group_is_closing(at) &&
            at->queue.history.pending_count > 0 &&
            time_since(context, at->moved_ns) <= 2 * MOMENT_NS)
            return true;
    return false;
}

/* Of a rank that waits for a match. */
static uint64_t sole_group(const rondel_context *context, wait longest)
{
    const rondel_request *request;

    if (!LIST_EMPTY(&context->pending_groups))
        return RONDEL_EVERY_GROUP;
    for (const rondel_group *at = rondel__group_of(context->queues); at;
         at = rondel__group_next(at))
        if (at != longest.group && at->queue.history.pending_count > 0)
            return RONDEL_EVERY_GROUP;
    TAILQ_FOREACH (request, &longest.group->queue.history.pending, pending)
        if (!awaits_all(request))
            return RONDEL_EVERY_GROUP;
    return longest.group->queue.key;
}

void rondel__waits_survey(const rondel_context *context,
                          rondel_longest_wait *subject,
                          rondel_activity *activity, rondel_rank_status *ranks)
{
    wait longest = find_longest(context);

    activity->no_progress =
        time_since(context, context->stepped_ns) > MOMENT_NS;
    activity->draining = is_busy(context);
    if (longest.kind == RONDEL_WAIT_NONE)
        return;
    subject->kind = longest.kind;
    subject->age_ns = longest.age_ns;
    subject->limit_ns = limit_of(context, longest.kind);
    subject->calls.group =
        longest.founder ? longest.founder->key : longest.group->queue.key;
    add_call(subject, longest);
    if (longest.request)
        add_later_calls(subject, longest);
    memcpy(activity->label, subject->labels[0], sizeof activity->label);
    if (longest.kind == RONDEL_WAIT_MATCH)
        activity->stuck_ns = rondel__min(
            longest.age_ns, time_since(context, context->completed_ns));
    if (activity->stuck_ns > 0 && rondel__group_of(context->queues)->over)
        activity->sole_group = sole_group(context, longest);
    if (ranks)
        mark_needed(longest, ranks);
}

static bool has_callback(const rondel_group *group)
{
    const rondel_request *request;

    /* A dropped handle may have one too, but nothing waits for that. */
    TAILQ_FOREACH (request, &group->queue.history.pending, pending)
        if (request->callback && !request->logs_failure)
            return true;
    return false;
}

rondel_waiter rondel__waits_waiter(const rondel_context *context)
{
    const rondel_pending_group *founder;

    if (context->wake.main_waits)
        return RONDEL_MAIN_WAITS;
    LIST_FOREACH (founder, &context->pending_groups, link)
        if (founder->on_main_thread)
            return RONDEL_MAIN_WAITS;
    for (const rondel_group *at = rondel__group_of(context->queues); at;
         at = rondel__group_next(at))
        if (has_callback(at))
            return RONDEL_OTHERS_WAIT;
    return context->wake.callers > 0 || !LIST_EMPTY(&context->pending_groups)
               ? RONDEL_OTHERS_WAIT
               : RONDEL_NOBODY_WAITS;
}

/* ---- Answering ---- */

/* Had a peer made a send's or a receive's counterpart, they would match. */
static unsigned made_in(const rondel_group *group,
                        const rondel_call_keys *question)
{
    unsigned made = 0;

    for (const rondel_request *at = TAILQ_FIRST(&group->queue.undecided); at;
         at = TAILQ_NEXT(at, undecided)) {
        uint64_t key = key_of(at);

        for (int i = 0; i < question->count; i++)
            made |= (unsigned)(question->keys[i] == key) << i;
    }
    return made;
}

unsigned rondel__waits_made(const rondel_context *context,
                            const rondel_call_keys *question)
{
    for (const rondel_pending_group *at = LIST_FIRST(&context->pending_groups);
         at; at = LIST_NEXT(at, link))
        if (at->key == question->group)
            return 1;
    for (const rondel_group *at = rondel__group_of(context->queues); at;
         at = rondel__group_next(at))
        if (at->queue.key == question->group)
            return at->queue.joined && question->ignores_joined
                       ? ~0U
                       : made_in(at, question);
    return 0;
}
