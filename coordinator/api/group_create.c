/*
 * The public calls that create and free a group. The members run a bootstrap on
 * their calling threads, while the engine goes on with the other groups.
 */
#include "coordinator/api/engine.h"
#include "coordinator/call/mismatch.h"
#include "core/containers/hash.h"
#include "core/os/thread_states.h"

#include <inttypes.h>
#include <stdlib.h>

/* The state of a thread that is making a group. */
typedef struct creation {
    rondel_engine *engine;
    rondel_pending_group pending;
    rondel_group *group; /* its `abort_notice` ends the bootstrap */
    rondel_bootstrap bootstrap;
    bool all_arrived, last_agreement;
    uint64_t waited_ns; /* counted against RONDEL_SHUTDOWN_SECONDS */
} creation;

/* Under the lock. Fails if a member is known to have left. */
static rondel_status check_members(const creation *self)
{
    const rondel_engine *engine = self->engine;
    const rondel_notice *end = &engine->groups.end;

    if (end->status == RONDEL_OK &&
        rondel__placement_find(self->group->queue.placement,
                               engine->groups.world.queue.end.rank) >= 0)
        end = &engine->groups.world.queue.end;
    return rondel__notice_raise(end);
}

/* Once the result of the last agreement may have been sent, other members have
 * the group, so this rank must finish too. */
static bool may_give_up(const creation *self, const rondel_wait_info *wait)
{
    return !self->last_agreement ||
           (self->group->queue.placement->rank == 0 && !wait->sending);
}

/* A member may take as long as it likes to arrive. But once the world has
 * ended, nothing would report that it has left, so the wait is then limited. */
static rondel_status should_wait(void *context, const rondel_wait_info *wait)
{
    creation *self = context;
    rondel_engine *engine = self->engine;
    uint64_t seconds = engine->context.settings.shutdown_seconds;
    rondel_status status = RONDEL_OK;

    rondel__lock(&engine->context);
    if (self->group->aborting)
        status = rondel__notice_raise(&self->group->abort_notice);
    else if (may_give_up(self, wait))
        status = check_members(self);
    if (self->all_arrived || engine->groups.world.queue.end.status != RONDEL_OK)
        self->waited_ns += wait->passed_ns;
    rondel__unlock(&engine->context);
    if (status != RONDEL_OK || self->waited_ns < seconds * RONDEL_SECOND)
        return status;
    return rondel__fail(RONDEL_ERR_TIMEOUT,
                        "rank %d did not answer for %" PRIu64
                        " s (RONDEL_SHUTDOWN_SECONDS), and may have shut down",
                        wait->rank, seconds);
}

static rondel_status add_pending(creation *self)
{
    rondel_group *group = self->group;
    rondel_engine *engine = self->engine;
    rondel_status status = check_members(self);
    const rondel_pending_group *other;

    if (status != RONDEL_OK)
        return status;
    LIST_FOREACH (other, &engine->context.pending_groups, link)
        if (other->key == self->bootstrap.key)
            return rondel__fail(RONDEL_ERR_BUSY,
                                "another thread is making such a group");
    group->tags[group->queue.placement->rank] =
        rondel__groups_take_tags(&engine->groups);
    self->pending.key = self->bootstrap.key;
    self->pending.created_ns = rondel__coarse_now(&engine->context);
    LIST_INSERT_HEAD(&engine->context.pending_groups, &self->pending, link);
    return RONDEL_OK;
}

static rondel_status open_with_members(creation *self)
{
    rondel_group *group = self->group;
    rondel_status status = RONDEL_OK;

    if (group->tags[group->queue.placement->rank] == 0)
        status =
            rondel__fail(RONDEL_ERR_STATE,
                         "it is in %d groups, which is the limit: free some",
                         RONDEL_MOST_GROUPS);
    status = rondel__bootstrap_merge(&self->bootstrap, status, group->tags,
                                     (size_t)group->queue.placement->size *
                                         sizeof *group->tags);
    if (status != RONDEL_OK)
        return status;
    self->all_arrived = true;
    self->waited_ns = 0;
    status = rondel__group_open_segment(group, &self->bootstrap);
    if (status == RONDEL_OK)
        status = rondel__group_open(group);
    self->last_agreement = true;
    return rondel__bootstrap_agree(&self->bootstrap, status);
}

/* If the bootstrap was abandoned, some members may think that the group exists
 * and send to its tags. Those tags are then never reused. */
static void remove_pending(creation *self, uint16_t tags, rondel_status status)
{
    rondel_engine *engine = self->engine;

    if (status != RONDEL_OK)
        rondel__group_disconnect(self->group);
    rondel__lock(&engine->context);
    LIST_REMOVE(&self->pending, link);
    if (status == RONDEL_OK)
        rondel__groups_add(&engine->groups, self->group);
    else if (!rondel__bootstrap_is_abandoned(&self->bootstrap))
        rondel__groups_return_tags(&engine->groups, tags);
    if (engine->progress.stopping)
        rondel__wake_owner(&engine->context);
    rondel__unlock(&engine->context);
}

static rondel_status create(rondel_engine *engine, rondel_group *group)
{
    const rondel_placement *placement = group->queue.placement;
    creation self = {.engine = engine,
                     .group = group,
                     .pending = {.queue = &group->queue,
                                 .on_main_thread = rondel__is_main_thread()},
                     .bootstrap = {.inbox = &engine->context.job.inbox,
                                   .key = rondel__hash(0, placement->world_rank,
                                                       (size_t)placement->size *
                                                           sizeof(int)),
                                   .placement = placement,
                                   .is_watched = true,
                                   .should_wait = should_wait,
                                   .context = &self}};
    rondel_status status;

    rondel__explain_members(placement, group->queue.label,
                            sizeof group->queue.label);
    rondel__lock(&engine->context);
    status = add_pending(&self);
    rondel__unlock(&engine->context);
    if (status == RONDEL_OK) {
        uint16_t tags = group->tags[placement->rank];

        status = open_with_members(&self);
        remove_pending(&self, tags, status);
    }
    if (status != RONDEL_OK)
        rondel__set_error("cannot make the group of %s: %s", group->queue.label,
                          rondel_last_error());
    return status;
}

/* If this fails, the rank cannot even tell the members, and so it leaves the
 * world. */
static rondel_status allocate(rondel_engine *engine, const int *ranks,
                              size_t count, rondel_group **out)
{
    rondel_group *group = *out = calloc(1, sizeof *group);
    rondel_status status =
        group ? rondel__placement_select(&group->selection,
                                         &engine->context.job.placement, ranks,
                                         count)
              : rondel__no_memory("a group");

    if (status == RONDEL_OK)
        status = rondel__group_init(group, &engine->context, &group->selection);
    if (status == RONDEL_ERR_NOMEM) {
        rondel__lock(&engine->context);
        rondel__queue_leave(&engine->groups.world.queue, status,
                            "rank %d is out of memory",
                            engine->context.log.rank);
        rondel__unlock(&engine->context);
    }
    return status;
}

rondel_status rondel_group_create(rondel_engine *engine, const int *ranks,
                                  size_t count, rondel_group **group)
{
    rondel_group *made;
    rondel_status status;

    if (!group)
        return rondel__fail(RONDEL_ERR_INVALID,
                            "the pointer for the group is NULL");
    *group = NULL;
    if (!engine)
        return rondel__no_engine();
    if (!ranks || count == 0)
        return rondel__fail(RONDEL_ERR_INVALID,
                            "the list of the group's ranks is %s",
                            count ? "NULL" : "empty");
    if (rondel__progress_in_callback(&engine->progress))
        return rondel__fail(RONDEL_ERR_STATE, "a callback cannot make a group");
    status = allocate(engine, ranks, count, &made);
    if (status == RONDEL_OK)
        status = create(engine, made);
    if (status == RONDEL_OK) {
        *group = made;
    } else if (made) {
        rondel__group_close(made);
        free(made);
    }
    return status;
}

rondel_status rondel_group_free(rondel_group *group)
{
    rondel_engine *engine;

    if (!group)
        return RONDEL_OK;
    engine = rondel__engine_of(group->queue.context);
    if (group == group->world)
        return rondel__fail(RONDEL_ERR_INVALID,
                            "the world cannot be freed: shut the engine down");
    rondel__lock(&engine->context);
    rondel__queue_leave(&group->queue, RONDEL_ERR_SHUTDOWN,
                        "rank %d has freed the group",
                        engine->context.log.rank);
    group->freed = true;
    rondel__wake_owner(&engine->context);
    rondel__unlock(&engine->context);
    return RONDEL_OK;
}
