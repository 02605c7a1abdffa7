#include "coordinator/group/group_list.h"

#include "coordinator/api/engine.h"

#include <stdarg.h>
#include <stdlib.h>

uint16_t rondel__roster_take_tags(rondel_roster *roster)
{
    for (int range = 1; range < RONDEL_MOST_GROUPS; range++) {
        if (!roster->taken[range]) {
            roster->taken[range] = true;
            return (uint16_t)(range * RONDEL_GROUP_TAGS);
        }
    }
    return 0;
}

void rondel__roster_return_tags(rondel_roster *roster, uint16_t first)
{
    roster->taken[first / RONDEL_GROUP_TAGS] = false;
}

static void pass_on_end(const rondel_roster *roster, rondel_group *group)
{
    if (roster->end.status != RONDEL_OK)
        rondel__group_leave(group, roster->end.status, "%s", roster->end.text);
}

void rondel__roster_add(rondel_engine *engine, rondel_group *group)
{
    pass_on_end(&engine->roster, group);
    group->next = engine->world.next;
    engine->world.next = group;
}

void rondel__roster_leave(rondel_engine *engine, rondel_status status,
                          const char *format, ...)
{
    rondel_notice *end = &engine->roster.end;
    va_list args;

    if (end->status != RONDEL_OK)
        return;
    va_start(args, format);
    rondel__notice_write(end, status, engine->log.rank, format, args);
    va_end(args);
    for (rondel_group *group = &engine->world; group; group = group->next)
        pass_on_end(&engine->roster, group);
}

static void pass_sentence(rondel_group *group, const rondel_notice *sentence,
                          bool deserted)
{
    group->sentence = *sentence;
    group->deserted |= deserted;
    group->condemned = true;
}

void rondel__roster_condemn(rondel_engine *engine, int judge,
                            const rondel_abort_order *verdict)
{
    bool all = verdict->group == RONDEL_EVERY_GROUP;
    rondel_notice sentence = {
        .status = RONDEL_ERR_TIMEOUT, .rank = judge, .broken = true};

    memcpy(sentence.text, verdict->text, sizeof verdict->text);
    if (verdict->peer_lost)
        rondel__runtime_mark_fault();
    rondel__dump_on_failure(engine, &sentence);
    for (rondel_founder *at = LIST_FIRST(&engine->roster.founders); at;
         at = LIST_NEXT(at, link))
        if (all || at->meeting.key == verdict->group)
            pass_sentence(at->group, &sentence, verdict->peer_lost);
    for (rondel_group *at = &engine->world; at; at = at->next) {
        if (at->over || !(all || at->key == verdict->group))
            continue;
        pass_sentence(at, &sentence, verdict->peer_lost);
        rondel__group_leave(at, RONDEL_ERR_TIMEOUT, "%s", verdict->text);
    }
    if (all)
        rondel__roster_leave(engine, RONDEL_ERR_TIMEOUT, "%s", verdict->text);
    rondel__progress_nudge(engine);
}

bool rondel__roster_has_work(const rondel_engine *engine)
{
    for (const rondel_group *at = &engine->world; at; at = at->next)
        if (rondel__group_has_work(at))
            return true;
    return false;
}

bool rondel__roster_is_over(const rondel_engine *engine)
{
    for (const rondel_group *at = &engine->world; at; at = at->next)
        if (!at->over)
            return false;
    return LIST_EMPTY(&engine->roster.founders);
}

uint64_t rondel__roster_report_in(const rondel_engine *engine, bool hurried)
{
    uint64_t soonest_ns = RONDEL_NEVER;

    for (const rondel_group *at = &engine->world; at; at = at->next)
        soonest_ns =
            rondel__min(soonest_ns, rondel__group_report_in(at, hurried));
    return soonest_ns;
}

bool rondel__roster_moves_data(const rondel_engine *engine)
{
    for (const rondel_group *at = &engine->world; at; at = at->next)
        if (rondel__runner_moves_data(&at->runner) ||
            rondel__courier_moves_data(&at->courier))
            return true;
    return false;
}

static void unlink_group(rondel_engine *engine, const rondel_group *group)
{
    rondel_group *before = &engine->world;

    while (before->next != group)
        before = before->next;
    before->next = group->next;
}

/* Its tags are not free until its receives are withdrawn, and never if messages
 * for them may still come. */
static void retire(rondel_engine *engine, rondel_group *group)
{
    rondel__group_disconnect(group);
    rondel__engine_lock(engine);
    unlink_group(engine, group);
    engine->roster.broken |= group->end.broken;
    if (!group->end.broken)
        rondel__roster_return_tags(&engine->roster,
                                   group->tags[group->placement->rank]);
    rondel__engine_unlock(engine);
    rondel__group_close(group);
    free(group);
}

rondel_progress rondel__roster_step(rondel_engine *engine, rondel_manner manner)
{
    rondel_progress progress = rondel__group_step(&engine->world, manner);

    for (rondel_group *group = engine->world.next, *next; group; group = next) {
        next = group->next;
        progress = rondel__progress_of_both(progress,
                                            rondel__group_step(group, manner));
        if (group->over && group->freed)
            retire(engine, group);
    }
    return progress;
}

bool rondel__roster_disconnect(rondel_engine *engine)
{
    bool broken = engine->roster.broken;

    for (rondel_group *group = &engine->world; group; group = group->next) {
        rondel__group_disconnect(group);
        broken |= group->end.broken;
    }
    return !broken;
}

/* The world comes last, as the others ring its bells. */
void rondel__roster_close(rondel_engine *engine)
{
    for (rondel_group *group = engine->world.next, *next; group; group = next) {
        next = group->next;
        rondel__group_close(group);
        free(group);
    }
    rondel__group_close(&engine->world);
}
