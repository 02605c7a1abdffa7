/*
 * The public calls that ask about groups, ranks, counters and the flight
 * record.
 */
#include "coordinator/api/engine.h"

rondel_group *rondel_world(rondel_engine *engine)
{
    return engine ? &engine->groups.world : NULL;
}

int rondel_rank(const rondel_group *group)
{
    return group ? group->queue.placement->rank : -1;
}

int rondel_size(const rondel_group *group)
{
    return group ? group->queue.placement->size : -1;
}

int rondel_local_rank(const rondel_group *group)
{
    return group ? group->queue.placement->local_rank : -1;
}

int rondel_local_size(const rondel_group *group)
{
    return group ? group->queue.placement->local_size : -1;
}

int rondel_host_index(const rondel_group *group)
{
    return group ? group->queue.placement->node : -1;
}

int rondel_host_count(const rondel_group *group)
{
    return group ? group->queue.placement->node_count : -1;
}

static bool is_member(const rondel_group *group, int rank)
{
    return group && rank >= 0 && rank < group->queue.placement->size;
}

int rondel_world_rank(const rondel_group *group, int rank)
{
    return is_member(group, rank) ? group->queue.placement->world_rank[rank]
                                  : -1;
}

int rondel_host_of(const rondel_group *group, int rank)
{
    return is_member(group, rank)
               ? rondel__placement_node_of(group->queue.placement, rank)
               : -1;
}

int64_t rondel_share(const rondel_group *group, int rank, int64_t rows)
{
    if (!is_member(group, rank) || rows < 0)
        return -1;
    return (int64_t)rondel__share_rows((uint64_t)rows, rank,
                                       group->queue.placement->size);
}

/* ---- Counters and the flight record ---- */

/* Copy into the caller's struct, which starts with its size. That size may be
 * anything from `least`, which it was in the first release. */
static rondel_status copy_out(rondel_engine *engine, const char *type,
                              size_t *out, const size_t *source, size_t least,
                              size_t known)
{
    if (!out)
        return rondel__fail(RONDEL_ERR_INVALID,
                            "the pointer for the %s is NULL", type);
    if (*out < least || *out > 4 * known)
        return rondel__fail(RONDEL_ERR_INVALID,
                            "%s.size is %zu, but must be sizeof(%s)", type,
                            *out, type);
    memset(out + 1, 0, *out - sizeof *out);
    rondel__lock(&engine->context);
    memcpy(out + 1, source + 1, rondel__min(*out, known) - sizeof *out);
    rondel__unlock(&engine->context);
    return RONDEL_OK;
}

rondel_status rondel_counters_read(rondel_engine *engine,
                                   rondel_counters *counters)
{
    if (!engine)
        return rondel__no_engine();
    return copy_out(engine, "rondel_counters", (size_t *)counters,
                    (const size_t *)&engine->context.counters,
                    RONDEL_BYTES_THROUGH(rondel_counters, blocked_ns),
                    sizeof *counters);
}

rondel_status rondel_lateness_read(rondel_engine *engine, int rank,
                                   rondel_lateness *lateness)
{
    if (!engine)
        return rondel__no_engine();
    if (rank < 0 || rank >= engine->context.job.placement.size)
        return rondel__fail(RONDEL_ERR_INVALID,
                            "the rank is %d, but ranks go from 0 to %d", rank,
                            engine->context.job.placement.size - 1);
    return copy_out(engine, "rondel_lateness", (size_t *)lateness,
                    (const size_t *)&engine->context.lateness[rank],
                    RONDEL_BYTES_THROUGH(rondel_lateness, worst_ns),
                    sizeof *lateness);
}

rondel_status rondel_dump(rondel_engine *engine, const char *path)
{
    if (!engine)
        return rondel__no_engine();
    if (!path)
        return rondel__fail(RONDEL_ERR_INVALID, "the path is NULL");
    return rondel__dump_now(&engine->context, path);
}

rondel_status rondel_find_missing(rondel_group *group, int *ranks, int *count)
{
    if (!group || !ranks || !count)
        return rondel__fail(RONDEL_ERR_INVALID, "the %s is NULL",
                            group ? "pointer for the answer" : "group");
    return rondel__inquiry_ask(
        &rondel__engine_of(group->queue.context)->watchdog.inquiry, group,
        ranks, count);
}
