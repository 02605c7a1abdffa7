#include "coordinator/watchdog/elastic.h"

static void give_up_on(rondel_watchdog *self, int rank, const char *why)
{
    const rondel_context *context = self->context;
    int node = rondel__placement_node_of(&context->job.placement, rank);

    rondel__set_error("rank %d on %s %s", rank, context->hosts[node].name, why);
    rondel__membership_fail(rank);
}

void rondel__elastic_lose(rondel_watchdog *self, int rank)
{
    if (rondel__detector_would_miss(&self->detector))
        give_up_on(self, rank, "has lost its connection");
}

/* Once the world has closed, a rank's exit harms only those that still wait. */
void rondel__elastic_tick(rondel_watchdog *self)
{
    rondel_detector *detector = &self->detector;
    rondel_context *context = self->context;

    if (detector->job_aborted ||
        (detector->disconnected && detector->wait.kind == RONDEL_WAIT_NONE))
        return;
    if (rondel__heartbeat_silence_ns(detector) >= detector->silence_ns)
        give_up_on(self, detector->monitored, "is frozen or cut off");
    if (rondel__membership_check() == RONDEL_OK)
        return;
    detector->job_aborted = true;
    rondel__timeline_generation(context->timeline, rondel_last_error(),
                                context->membership.generation);
    rondel__lock(context);
    rondel__groups_abort(self->groups, RONDEL_EVERY_GROUP, context->log.rank,
                         RONDEL_ERR_GENERATION, rondel_last_error(), true);
    rondel__unlock(context);
}
