/*
 * One step of a group's work: report calls, exchange control messages, run
 * batches, and end.
 */
#include "coordinator/group/group.h"

/* Only a rank's sole call in flight goes eagerly. So an exchange in which every
 * rank sends an eager payload can decide no other call. */
static bool pack_eager(rondel_group *group)
{
    rondel_request *request = group->queue.unreported;

    return request && !TAILQ_NEXT(request, undecided) && group->reported == 0 &&
           !rondel__runner_has_work(&group->runner) &&
           rondel__runner_pack_eager(&group->runner, request, group->channel);
}

/* A join returns the rank that came last, so its stamp must be exact. */
static uint64_t stamp_of(const rondel_request *request, uint64_t roughly_now)
{
    const rondel_stamps *stamps = &request->context->stamps;

    if (request->entry->key->joins)
        return rondel__stamp_of(stamps, request->queue->join_ns);
    return request->submitted_ns
               ? rondel__stamp_of(stamps, request->submitted_ns)
               : roughly_now;
}

static void report(rondel_group *group)
{
    uint64_t roughly_now = rondel__stamp_roughly(&group->queue.context->stamps);
    rondel_request *request;

    /* Advance before each report, since a report can be decided at once. */
    while (!group->queue.joined && (request = group->queue.unreported) &&
           !rondel__request_is_held(request)) {
        group->queue.unreported = TAILQ_NEXT(request, undecided);
        request->reported = true;
        group->reported++;
        group->queue.joined = request->entry->key->joins;
        rondel__negotiator_report(&group->negotiator, request->entry,
                                  stamp_of(request, roughly_now));
    }
    rondel__p2p_take(&group->p2p, &group->queue.transfers);
    group->queue.unreported_bytes = 0;
    group->queue.awaited &= group->queue.report_at_ns == 0;
    atomic_store_explicit(&group->queue.report_at_ns, RONDEL_NEVER,
                          memory_order_relaxed);
}

static rondel_progress note_movement(rondel_group *group)
{
    atomic_store_explicit(&group->moved_ns,
                          rondel__coarse_now(group->queue.context),
                          memory_order_relaxed);
    return RONDEL_MOVED;
}

/* It needs the lock, so that the watchdog never sees a group that is ending
 * together with an old `moved_ns`. */
static void exchange(rondel_group *group)
{
    rondel_channel *channel = group->channel;

    note_movement(group);
    channel->ops->exchange(channel, &group->negotiator);
}

static void read_clock(rondel_group *group)
{
    group->now_ns = rondel__tracing_clock(group->queue.context);
}

void rondel__group_try_eager(rondel_group *group, int polls)
{
    rondel_channel *channel = group->channel;

    if (group->queue.leaving || !pack_eager(group))
        return;
    read_clock(group);
    report(group);
    exchange(group);
    for (; polls > 0 && group->reported > 0; polls--) {
        if (channel->ops->poll(channel)) {
            read_clock(group);
            exchange(group);
            return;
        }
        rondel__relax();
    }
}

static void negotiate(rondel_group *group, bool reporting)
{
    rondel__lock(group->queue.context);
    read_clock(group);
    if (reporting && !group->queue.leaving) {
        pack_eager(group);
        report(group);
    }
    if (group->queue.leaving) {
        rondel_notice notice = group->queue.end;

        atomic_store(&group->queue.leaving, false);
        rondel__negotiator_leave(&group->negotiator, &notice);
    }
    exchange(group);
    rondel__unlock(group->queue.context);
}

/* While batches are queued, reports are held back. They then form one larger
 * batch. */
uint64_t rondel__group_report_in(const rondel_group *group, bool flush)
{
    uint64_t at_ns =
        atomic_load_explicit(&group->queue.report_at_ns, memory_order_relaxed);

    if (atomic_load_explicit(&group->queue.leaving, memory_order_relaxed))
        return 0;
    if (at_ns == RONDEL_NEVER || rondel__fusion_ready(&group->runner.fusion))
        return RONDEL_NEVER;
    if (at_ns == 0 || flush)
        return 0;
    return at_ns - rondel__min(at_ns, rondel_clock_ns());
}

static bool expects_messages(const rondel_group *group)
{
    return group->reported > 0 ||
           rondel__fusion_awaits_cut(&group->runner.fusion) ||
           group->channel->ops->busy(group->channel) ||
           rondel__group_is_closing(group);
}

bool rondel__group_has_work(const rondel_group *group)
{
    return !group->over &&
           (group->queue.end.status != RONDEL_OK || group->queue.unreported ||
            !STAILQ_EMPTY(&group->queue.transfers) || group->p2p.active ||
            rondel__runner_has_work(&group->runner) || expects_messages(group));
}

static void fail(rondel_group *group, rondel_status status)
{
    rondel__lock(group->queue.context);
    rondel__negotiator_fail(&group->negotiator, status);
    exchange(group);
    rondel__unlock(group->queue.context);
}

static rondel_progress finish(rondel_group *group)
{
    if (!group->queue.context->exiting &&
        !rondel__cuda_detach(group->runner.cuda))
        return RONDEL_POLLING;
    rondel__lock(group->queue.context);
    group->finished = true;
    rondel__negotiator_finish(&group->negotiator);
    exchange(group);
    rondel__unlock(group->queue.context);
    return RONDEL_MOVED;
}

static rondel_progress step_p2p(rondel_group *group, bool poll_peers,
                                rondel_status *status)
{
    rondel_group_state state = group->negotiator.delivered;

    if (state == RONDEL_FAILED)
        return group->p2p.active ? RONDEL_POLLING : RONDEL_DONE;
    if (state == RONDEL_RUNNING && !poll_peers && !group->p2p.active)
        return RONDEL_DONE;
    return rondel__p2p_step(
        &group->p2p, state == RONDEL_ENDED ? &group->queue.end : NULL, status);
}

static void fail_all(rondel_group *group, bool wait_for_gpu)
{
    rondel__runner_fail_all(&group->runner, &group->queue.end, wait_for_gpu);
    rondel__p2p_fail_all(&group->p2p, &group->queue.end, wait_for_gpu);
}

/* A rank that is about to exit still confirms the end, for which its peers
 * wait. */
static rondel_progress leave_kernels(rondel_group *group)
{
    if (!group->queue.context->exiting ||
        group->negotiator.delivered == RONDEL_RUNNING)
        return RONDEL_POLLING;
    return group->finished ? RONDEL_DONE : finish(group);
}

static rondel_progress move_data(rondel_group *group, bool poll_peers)
{
    rondel_group_state state = group->negotiator.delivered;
    rondel_status status = RONDEL_OK;
    rondel_progress progress;

    if ((state == RONDEL_FAILED ||
         rondel__runner_cancels_next(&group->runner)) &&
        !rondel__group_may_cancel(group, state == RONDEL_FAILED))
        return leave_kernels(group);
    if (state == RONDEL_FAILED)
        fail_all(group, false);
    progress = rondel__runner_step(&group->runner, &status);
    if (progress != RONDEL_BROKEN)
        progress = rondel__progress_of_both(
            progress, step_p2p(group, poll_peers, &status));
    if (progress == RONDEL_DONE && state != RONDEL_RUNNING && !group->finished)
        return finish(group);
    if (progress != RONDEL_BROKEN)
        return progress;
    fail(group, status);
    return RONDEL_MOVED;
}

/* One group's kernels may be queued behind another's. So if a peer is lost, all
 * groups begin their aborts in one step, and wait for them in the next. */
static void carry_out_abort(rondel_group *group)
{
    rondel_context *context = group->queue.context;
    bool peer_lost;

    rondel__lock(context);
    group->aborting = false;
    peer_lost = group->peer_lost;
    if (peer_lost && context->peer_lost.status == RONDEL_OK &&
        !rondel__is_elastic(context))
        context->peer_lost = group->abort_notice;
    rondel__negotiator_abort(&group->negotiator, &group->abort_notice);
    exchange(group);
    rondel__unlock(context);
    group->giving_up = peer_lost;
    if (peer_lost && rondel__group_may_cancel(group, true))
        fail_all(group, false);
}

rondel_progress rondel__group_step(rondel_group *group, rondel_step_flags flags)
{
    rondel_channel *channel = group->channel;
    bool reporting = rondel__group_report_in(group, flags.flush) == 0;
    bool moved;
    rondel_progress data;

    if (group->over)
        return RONDEL_DONE;
    if (group->giving_up) {
        if (!rondel__group_may_cancel(group, true))
            return RONDEL_POLLING;
        fail_all(group, true);
        group->over = true;
        return RONDEL_MOVED;
    }
    if (atomic_load_explicit(&group->aborting, memory_order_relaxed)) {
        carry_out_abort(group);
        return RONDEL_MOVED;
    }
    moved = reporting;
    if (flags.poll_peers || expects_messages(group))
        moved |= channel->ops->poll(channel);
    if (moved)
        negotiate(group, reporting);

    data = move_data(group, flags.poll_peers);
    if (group->negotiator.closed && data == RONDEL_DONE &&
        !channel->ops->busy(channel))
        group->over = true;
    if (moved || group->over || data == RONDEL_MOVED)
        return note_movement(group);
    if (data == RONDEL_DONE && !expects_messages(group))
        return RONDEL_DONE;
    return channel->notifies && data != RONDEL_POLLING ? RONDEL_BLOCKED
                                                       : RONDEL_POLLING;
}
