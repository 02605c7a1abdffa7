#include "coordinator/group/idle_groups.h"

/* A rank that waits for other things polls far more often than parked groups
 * need. */
#define PROBE_INTERVAL_NS (10 * RONDEL_MS)

/* A probe for any tag finds only one message, which hides the rest until it is
 * received. After this long, each parked group gets a probe of its own. */
#define LONGEST_HIDDEN_NS (4 * RONDEL_IDLE_NS)

static int own_number(const rondel_group *group)
{
    return rondel__group_number(group, group->queue.placement->rank);
}

void rondel__idle_add(rondel_idle_groups *idle, rondel_group *group)
{
    idle->by_number[own_number(group)] = group;
    if (!group->backend_ctx.shm_collectives && group->queue.placement->size > 1)
        idle->use_transport = true;
    group->queue.parked = true;
    if (group->aborting || !rondel__segment_is_idle(group->backend_ctx.segment))
        rondel__queue_activate(&group->queue);
}

static void deactivate(rondel_queue *queue)
{
    rondel_queue *before = queue->context->queues;

    while (before->next_active != queue)
        before = before->next_active;
    before->next_active = queue->next_active;
    queue->parked = true;
}

void rondel__idle_remove(rondel_idle_groups *idle, rondel_group *group)
{
    idle->by_number[own_number(group)] = NULL;
    deactivate(&group->queue);
}

/* ---- Parking ---- */

static bool pause_receives(rondel_group *group)
{
    rondel_channel *channel = group->channel;
    bool paused = !channel->ops->pause || channel->ops->pause(channel);

    return rondel__p2p_pause(&group->p2p) && paused;
}

rondel_progress rondel__idle_try_to_park(rondel_group *group)
{
    rondel_context *context = group->queue.context;
    rondel_progress progress;

    if (group->queue.report_at_ns != RONDEL_NEVER && !group->over)
        return RONDEL_DONE; /* A call lingers. */
    rondel__segment_set_idle(group->backend_ctx.segment, true);
    progress =
        rondel__group_step(group, (rondel_step_flags){.poll_peers = true});
    if (progress != RONDEL_DONE)
        return progress;
    /* A group that is over reads no more messages. */
    if (!pause_receives(group) && !group->over)
        return RONDEL_DONE;
    rondel__lock(context);
    if (!group->freed && !rondel__group_has_work(group))
        deactivate(&group->queue);
    rondel__unlock(context);
    return RONDEL_DONE;
}

/* ---- Hearing from peers ---- */

static bool is_listening(const rondel_group *group)
{
    return group && group->queue.parked && !group->over;
}

static void activate(rondel_group *group)
{
    rondel__lock(group->queue.context);
    rondel__queue_activate(&group->queue);
    rondel__unlock(group->queue.context);
}

/* The lock keeps this from missing a group that is just being added. */
static void activate_notified(rondel_idle_groups *idle, rondel_context *context)
{
    int number;

    while ((number = rondel__segment_take_notified(context->segment)) >= 0) {
        rondel_group *group;

        rondel__lock(context);
        group = idle->by_number[number];
        if (is_listening(group))
            rondel__queue_activate(&group->queue);
        rondel__unlock(context);
    }
}

/* A probe that fails activates the group too, which then reports the error. */
static void probe_each(rondel_idle_groups *idle, const rondel_comm *comm,
                       int kind)
{
    rondel_envelope found;

    for (int number = 1; number < RONDEL_MOST_GROUPS; number++)
        if (is_listening(idle->by_number[number]) &&
            rondel__comm_probe(comm, RONDEL_ANY,
                               number * RONDEL_GROUP_TAGS + kind,
                               &found) != RONDEL_PENDING)
            activate(idle->by_number[number]);
}

static void probe(rondel_idle_groups *idle, const rondel_comm *comm, int kind,
                  uint64_t *seen_ns, uint64_t now_ns)
{
    rondel_envelope found = {0};
    rondel_group *group;

    if (rondel__comm_progress_and_probe(comm, RONDEL_ANY, RONDEL_ANY, &found) ==
        RONDEL_PENDING) {
        *seen_ns = now_ns;
        return;
    }
    group = idle->by_number[found.tag / RONDEL_GROUP_TAGS];
    if (is_listening(group)) {
        activate(group);
        idle->probe_at_ns = now_ns;
    }
    if (now_ns - *seen_ns >= LONGEST_HIDDEN_NS) {
        probe_each(idle, comm, kind);
        *seen_ns = now_ns;
    }
}

static void poll_peers(rondel_idle_groups *idle, rondel_context *context)
{
    uint64_t now_ns = idle->use_transport ? rondel_clock_ns() : 0;

    activate_notified(idle, context);
    if (now_ns > idle->probe_at_ns) {
        idle->probe_at_ns = now_ns + PROBE_INTERVAL_NS;
        probe(idle, &context->job.control, RONDEL_TAG_NEGOTIATION,
              &idle->control_seen_ns, now_ns);
        probe(idle, &context->job.data, RONDEL_TAG_P2P, &idle->data_seen_ns,
              now_ns);
    }
}

/* The count may be that of groups which have all been freed since. */
void rondel__idle_poll(rondel_idle_groups *idle, rondel_context *context)
{
    if (context->queues->next)
        poll_peers(idle, context);
    if (context->activations > 0)
        context->activations = 0;
}
