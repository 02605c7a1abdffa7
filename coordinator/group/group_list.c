#include "coordinator/group/group_list.h"

#include "coordinator/request/flight_recorder.h"
#include "core/mpi/runtime.h"

#include <stdarg.h>
#include <stdlib.h>

uint16_t rondel__groups_take_tags(rondel_group_list *groups)
{
    for (int range = 1; range < RONDEL_MOST_GROUPS; range++) {
        if (!groups->taken[range]) {
            groups->taken[range] = true;
            return (uint16_t)(range * RONDEL_GROUP_TAGS);
        }
    }
    return 0;
}

void rondel__groups_return_tags(rondel_group_list *groups, uint16_t first)
{
    groups->taken[first / RONDEL_GROUP_TAGS] = false;
}

static void pass_on_end(const rondel_group_list *groups, rondel_group *group)
{
    if (groups->end.status != RONDEL_OK)
        rondel__queue_leave(&group->queue, groups->end.status, "%s",
                            groups->end.text);
}

void rondel__groups_add(rondel_group_list *groups, rondel_group *group)
{
    rondel__idle_add(&groups->idle, group);
    pass_on_end(groups, group);
    group->queue.next = groups->world.queue.next;
    groups->world.queue.next = &group->queue;
}

void rondel__groups_leave(rondel_group_list *groups, rondel_status status,
                          const char *format, ...)
{
    rondel_notice *end = &groups->end;
    va_list args;

    if (end->status != RONDEL_OK)
        return;
    end->status = status; /* each group's queue adds the rank */
    va_start(args, format);
    vsnprintf(end->text, sizeof end->text, format, args);
    va_end(args);
    for (rondel_group *group = &groups->world; group;
         group = rondel__group_next(group))
        pass_on_end(groups, group);
}

static void request_abort(rondel_group *group,
                          const rondel_notice *abort_notice, bool peer_lost)
{
    group->abort_notice = *abort_notice;
    group->peer_lost |= peer_lost;
    group->aborting = true;
}

void rondel__groups_abort(rondel_group_list *groups, uint64_t key, int origin,
                          rondel_status status, const char *text,
                          bool peer_lost)
{
    bool all = key == RONDEL_EVERY_GROUP;
    rondel_notice abort_notice = {
        .status = status, .rank = origin, .broken = true};
    rondel_pending_group *pending;

    snprintf(abort_notice.text, sizeof abort_notice.text, "%s", text);
    if (peer_lost)
        rondel__runtime_mark_fault();
    rondel__dump_on_failure(groups->context, &abort_notice);
    LIST_FOREACH (pending, &groups->context->pending_groups, link)
        if (all || pending->key == key)
            request_abort(rondel__group_of(pending->queue), &abort_notice,
                          peer_lost);
    for (rondel_group *at = &groups->world; at; at = rondel__group_next(at)) {
        if (at->over || !(all || at->queue.key == key))
            continue;
        request_abort(at, &abort_notice, peer_lost);
        rondel__queue_leave(&at->queue, status, "%s", text);
    }
    if (all)
        rondel__groups_leave(groups, status, "%s", text);
    rondel__wake_owner(groups->context);
}

bool rondel__groups_have_work(const rondel_group_list *groups)
{
    if (rondel__idle_parking_is_due(groups->context))
        return true;
    for (const rondel_group *at = &groups->world; at;
         at = rondel__group_next_active(at))
        if (rondel__group_has_work(at))
            return true;
    return false;
}

bool rondel__groups_are_over(const rondel_group_list *groups)
{
    if (!LIST_EMPTY(&groups->context->pending_groups))
        return false;
    for (const rondel_group *at = &groups->world; at;
         at = rondel__group_next(at))
        if (!at->over)
            return false;
    return true;
}

uint64_t rondel__groups_report_in(const rondel_group_list *groups, bool flush)
{
    uint64_t soonest_ns = RONDEL_NEVER;

    for (const rondel_group *at = &groups->world; at;
         at = rondel__group_next_active(at))
        soonest_ns =
            rondel__min(soonest_ns, rondel__group_report_in(at, flush));
    return soonest_ns;
}

bool rondel__groups_move_data(const rondel_group_list *groups)
{
    for (const rondel_group *at = &groups->world; at;
         at = rondel__group_next_active(at))
        if (rondel__runner_moves_data(&at->runner) ||
            rondel__p2p_moves_data(&at->p2p))
            return true;
    return false;
}

/* Its tags can be reused only after its receives are cancelled, and never if
 * messages for them may still arrive. */
static void remove_group(rondel_group_list *groups, rondel_group *group)
{
    rondel_queue *before = &groups->world.queue;

    rondel__lock(groups->context);
    while (before->next != &group->queue)
        before = before->next;
    before->next = group->queue.next;
    rondel__idle_remove(&groups->idle, group);
    if (!group->queue.end.broken)
        rondel__groups_return_tags(groups,
                                   group->tags[group->queue.placement->rank]);
    rondel__unlock(groups->context);
    rondel__group_close(group);
    free(group);
}

/* Returns false while another thread frees what the group has on the GPU. */
static bool release_group(rondel_group *group)
{
    if (!rondel__p2p_release(&group->p2p))
        return false;
    rondel__group_disconnect(group);
    return rondel__cuda_release(group->runner.cuda);
}

/* The group may be parked or gone afterwards. */
static rondel_progress step_other(rondel_group_list *groups,
                                  rondel_group *group, rondel_step_flags flags)
{
    rondel_progress progress = rondel__group_step(group, flags);

    if (!group->freed)
        return progress == RONDEL_DONE && flags.poll_peers
                   ? rondel__idle_try_to_park(group)
                   : progress;
    if (!group->over || groups->context->exiting)
        return progress;
    if (!release_group(group))
        return rondel__progress_of_both(progress, RONDEL_POLLING);
    remove_group(groups, group);
    return progress;
}

rondel_progress rondel__groups_step(rondel_group_list *groups,
                                    rondel_step_flags flags)
{
    rondel_progress progress;

    flags.poll_peers |= rondel__idle_parking_is_due(groups->context);
    if (flags.poll_peers)
        rondel__idle_poll(&groups->idle, groups->context);
    progress = rondel__group_step(&groups->world, flags);
    for (rondel_group *group = rondel__group_next_active(&groups->world), *next;
         group; group = next) {
        next = rondel__group_next_active(group);
        progress = rondel__progress_of_both(progress,
                                            step_other(groups, group, flags));
    }
    return progress;
}

/* Close the world last, since the other groups wake ranks by its doorbells. */
void rondel__groups_close(rondel_group_list *groups)
{
    for (rondel_group *group = rondel__group_next(&groups->world), *next; group;
         group = next) {
        next = rondel__group_next(group);
        rondel__group_close(group);
        free(group);
    }
    rondel__group_close(&groups->world);
}
