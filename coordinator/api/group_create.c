/* A group's life, as the application sees it. Its members meet on their own
 * threads, while the engine goes on with the other groups. */
#include "coordinator/api/engine.h"
#include "coordinator/call/mismatch.h"
#include "core/containers/hash.h"
#include "core/os/thread_states.h"

#include <inttypes.h>
#include <stdlib.h>

typedef rondel_founder founder;

/* Under the lock. Fails if a member is known to have left. */
static rondel_status check_members(const founder *self)
{
    const rondel_engine *engine = self->group->engine;
    const rondel_notice *end = &engine->roster.end;

    if (end->status == RONDEL_OK &&
        rondel__placement_find(self->group->placement,
                               engine->world.end.rank) >= 0)
        end = &engine->world.end;
    return end->status == RONDEL_OK
               ? RONDEL_OK
               : rondel__fail(end->status, "%s", end->text);
}

/* Once the last verdict may have gone out, others have the group, and so this
 * rank must see it through. */
static bool may_withdraw(const founder *self, const rondel_vigil *vigil)
{
    return !self->last_round ||
           (self->group->placement->rank == 0 && !vigil->sending);
}

/* A member may take as long as it likes to come. But once the world has ended,
 * nothing would tell of its leaving too. */
static rondel_status be_patient(void *context, const rondel_vigil *vigil)
{
    founder *self = context;
    rondel_engine *engine = self->group->engine;
    uint64_t seconds = engine->settings.shutdown_seconds;
    rondel_status status = RONDEL_OK;

    rondel__engine_lock(engine);
    if (self->group->condemned)
        status =
            rondel__fail(RONDEL_ERR_TIMEOUT, "%s", self->group->sentence.text);
    else if (may_withdraw(self, vigil))
        status = check_members(self);
    if (self->all_came || engine->world.end.status != RONDEL_OK)
        self->waited_ns += vigil->passed_ns;
    rondel__engine_unlock(engine);
    if (status != RONDEL_OK || self->waited_ns < seconds * RONDEL_SECOND)
        return status;
    return rondel__fail(RONDEL_ERR_TIMEOUT,
                        "rank %d did not answer for %" PRIu64
                        " s (RONDEL_SHUTDOWN_SECONDS), and may have shut down",
                        vigil->rank, seconds);
}

static rondel_status enrol(founder *self)
{
    rondel_group *group = self->group;
    rondel_roster *roster = &group->engine->roster;
    rondel_status status = check_members(self);
    const founder *other = LIST_FIRST(&roster->founders);

    while (other && other->meeting.key != self->meeting.key)
        other = LIST_NEXT(other, link);
    if (status == RONDEL_OK && other)
        status = rondel__fail(RONDEL_ERR_BUSY,
                              "another thread is making such a group");
    if (status != RONDEL_OK)
        return status;
    group->tags[group->placement->rank] = rondel__roster_take_tags(roster);
    self->born_ns = rondel__engine_now(group->engine);
    LIST_INSERT_HEAD(&roster->founders, self, link);
    return RONDEL_OK;
}

static rondel_status meet(founder *self)
{
    rondel_group *group = self->group;
    rondel_status status = RONDEL_OK;

    if (group->tags[group->placement->rank] == 0)
        status =
            rondel__fail(RONDEL_ERR_STATE,
                         "it is in %d groups, which is the limit: free some",
                         RONDEL_MOST_GROUPS);
    status = rondel__bootstrap_share(&self->meeting, status, group->tags);
    if (status != RONDEL_OK)
        return status;
    self->all_came = true;
    self->waited_ns = 0;
    status = rondel__group_house(group, &self->meeting);
    if (status == RONDEL_OK)
        status = rondel__group_open(group);
    self->last_round = true;
    return rondel__bootstrap_agree(&self->meeting, status);
}

/* If a meeting was given up, some members may think that the group exists, and
 * send to its tags. */
static void resign(founder *self, uint16_t tags, rondel_status status)
{
    rondel_engine *engine = self->group->engine;

    if (status != RONDEL_OK)
        rondel__group_disconnect(self->group);
    rondel__engine_lock(engine);
    LIST_REMOVE(self, link);
    if (status == RONDEL_OK)
        rondel__roster_add(engine, self->group);
    else if (!engine->desk.strays)
        rondel__roster_return_tags(&engine->roster, tags);
    if (engine->progress.stopping)
        rondel__progress_nudge(engine);
    rondel__engine_unlock(engine);
}

static rondel_status found(rondel_group *group)
{
    rondel_engine *engine = group->engine;
    const rondel_placement *placement = group->placement;
    founder self = {
        .group = group,
        .on_main_thread = rondel__is_main_thread(),
        .meeting = {.desk = &engine->desk,
                    .key = rondel__hash(0, placement->world_rank,
                                        (size_t)placement->size * sizeof(int)),
                    .placement = placement,
                    .count = placement->size,
                    .patience = be_patient,
                    .context = &self}};
    rondel_status status;

    rondel__explain_members(placement, group->label, sizeof group->label);
    rondel__engine_lock(engine);
    status = enrol(&self);
    rondel__engine_unlock(engine);
    if (status == RONDEL_OK) {
        uint16_t tags = group->tags[placement->rank];

        status = meet(&self);
        resign(&self, tags, status);
    }
    if (status != RONDEL_OK)
        rondel__set_error("cannot make the group of %s: %s", group->label,
                          rondel_last_error());
    return status;
}

/* Without this much, a rank cannot even tell the members, and so must leave. */
static rondel_status allocate(rondel_engine *engine, const int *ranks,
                              size_t count, rondel_group **out)
{
    rondel_group *group = *out = calloc(1, sizeof *group);
    rondel_status status =
        group ? rondel__placement_select(&group->selection,
                                         &engine->job.placement, ranks, count)
              : rondel__no_memory("a group");

    if (status == RONDEL_OK) {
        group->engine = engine;
        group->placement = &group->selection;
        group->tags = calloc(count, sizeof *group->tags);
        if (!group->tags)
            status = rondel__no_memory("a group");
    }
    if (status == RONDEL_ERR_NOMEM) {
        rondel__engine_lock(engine);
        rondel__group_leave(&engine->world, status, "rank %d is out of memory",
                            engine->log.rank);
        rondel__engine_unlock(engine);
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
    if (rondel__progress_in_callback(engine))
        return rondel__fail(RONDEL_ERR_STATE, "a callback cannot make a group");
    status = allocate(engine, ranks, count, &made);
    if (status == RONDEL_OK)
        status = found(made);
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
    rondel_engine *engine = group ? group->engine : NULL;

    if (!group)
        return RONDEL_OK;
    if (group == &engine->world)
        return rondel__fail(RONDEL_ERR_INVALID,
                            "the world cannot be freed: shut the engine down");
    rondel__engine_lock(engine);
    rondel__group_leave(group, RONDEL_ERR_SHUTDOWN,
                        "rank %d has freed the group", engine->log.rank);
    group->freed = true;
    rondel__progress_nudge(engine);
    rondel__engine_unlock(engine);
    return RONDEL_OK;
}
