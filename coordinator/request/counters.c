#include "coordinator/api/engine.h"

/* Copy into a struct of the caller's, which starts with its size. That may be
 * any from `least`, the size in the first release. */
static rondel_status hand_over(rondel_engine *engine, const char *type,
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
    rondel__engine_lock(engine);
    memcpy(out + 1, source + 1, rondel__min(*out, known) - sizeof *out);
    rondel__engine_unlock(engine);
    return RONDEL_OK;
}

rondel_status rondel_counters_read(rondel_engine *engine,
                                   rondel_counters *counters)
{
    if (!engine)
        return rondel__no_engine();
    return hand_over(engine, "rondel_counters", (size_t *)counters,
                     (const size_t *)&engine->counters,
                     RONDEL_BYTES_THROUGH(rondel_counters, blocked_ns),
                     sizeof *counters);
}

rondel_status rondel_lateness_read(rondel_engine *engine, int rank,
                                   rondel_lateness *lateness)
{
    if (!engine)
        return rondel__no_engine();
    if (rank < 0 || rank >= engine->job.placement.size)
        return rondel__fail(RONDEL_ERR_INVALID,
                            "the rank is %d, but ranks go from 0 to %d", rank,
                            engine->job.placement.size - 1);
    return hand_over(engine, "rondel_lateness", (size_t *)lateness,
                     (const size_t *)&engine->lateness[rank],
                     RONDEL_BYTES_THROUGH(rondel_lateness, worst_ns),
                     sizeof *lateness);
}
