/*
 * Sets an engine up, stage by stage. All ranks agree on each stage's outcome,
 * so a rank that fails never leaves its peers waiting in the next stage.
 */
#include "coordinator/api/engine.h"

#include "core/host/host.h"
#include "core/host/interfaces.h"
#include "core/mpi/runtime.h"
#include "core/transport/transport.h"

#include <stdlib.h>

/* The state that only start-up needs. */
typedef struct setup {
    rondel_engine *engine;
    rondel_context *context;
    rondel_job *job;
    const char *const *given_settings;
    rondel_deadline *deadline;
    uint64_t stage_began_ns; /* on the deadline's clock */
    hwloc_bitmap_t thread_cpus;
    rondel_settings rank0;
} setup;

static rondel_status configure(setup *self)
{
    rondel_context *context = self->context;
    rondel_settings *settings = &context->settings;
    rondel_status status =
        rondel__settings_read(settings, self->given_settings);

    context->log.level = (rondel_log_level)settings->log_level;
    context->log.rank = self->job->control.rank;
    if (context->log.rank == 0)
        rondel__settings_warn_unknown(&context->log);
    if (context->log.rank == 0 && *settings->interface &&
        strcmp(self->job->control.transport->name, "mpi") == 0 &&
        !rondel__runtime_started_mpi())
        rondel__log(
            &context->log, RONDEL_LOG_WARNING,
            "RONDEL_INTERFACE has no effect, as the application has "
            "started MPI: call rondel_init() first, or tell MPI itself");
    if (status == RONDEL_OK)
        status = rondel__interfaces_resolve(settings->interface,
                                            &(rondel_names){""});
    if (status == RONDEL_OK)
        status = rondel__isa_select((rondel_simd)settings->simd, &context->isa);
    if (status == RONDEL_OK)
        status = rondel__topology_open(&context->topology);
    if (status == RONDEL_OK && !(self->thread_cpus = hwloc_bitmap_alloc()))
        status = rondel__no_memory("the machine's topology");
    return status;
}

static const char *host_name(rondel_context *context)
{
    const char *host = context->settings.host_id;

    return *host ? host : rondel__topology_host(&context->topology);
}

static rondel_status place_ranks(setup *self)
{
    return rondel__job_place(self->job, host_name(self->context));
}

static rondel_status compare_settings(setup *self)
{
    const rondel_settings *settings = &self->context->settings;
    rondel_status status;

    self->rank0 = *settings;
    memset(self->rank0.secret, 0, sizeof self->rank0.secret);
    status = rondel__bootstrap_broadcast(&self->job->startup, &self->rank0,
                                         sizeof self->rank0);
    return status == RONDEL_OK
               ? rondel__settings_compare(settings, &self->rank0)
               : status;
}

static rondel_status inspect_node(setup *self)
{
    rondel_context *context = self->context;
    rondel_status status =
        rondel__topology_share(&context->topology, &self->job->local);

    if (status != RONDEL_OK)
        return status;
    context->ranks_per_core = rondel__topology_ranks_per_core(
        &context->topology, context->job.placement.local_size);
    rondel__quota_open(&context->quota, "");
    return rondel__topology_thread_cpus(
        &context->topology, &context->job.placement, context->settings.affinity,
        self->thread_cpus);
}

static rondel_status prepare_world(setup *self)
{
    rondel_context *context = self->context;
    rondel_status status = rondel__group_init(&self->engine->groups.world,
                                              context, &self->job->placement);

    if (status != RONDEL_OK)
        return status;
    return rondel__timeline_create(&context->job, &context->log,
                                   &context->timeline);
}

static rondel_status prepare_watchdog(setup *self)
{
    rondel_context *context = self->context;
    const rondel_placement *placement = &context->job.placement;

    context->hosts =
        calloc((size_t)placement->node_count, sizeof *context->hosts);
    context->lateness =
        calloc((size_t)placement->size, sizeof *context->lateness);
    if (!context->hosts || !context->lateness)
        return rondel__no_memory("the list of ranks");
    return rondel__watchdog_open(&self->engine->watchdog);
}

/* UCX has a handshake for each direction, and may fail an assertion if the two
 * ranks of a pair begin theirs at once and one of them exits. */
static rondel_status link_watchdogs(setup *self)
{
    rondel_watchdog *watchdog = &self->engine->watchdog;
    rondel_status status = rondel__bootstrap_agree(
        &self->job->startup, rondel__watchdog_link(watchdog, true));

    if (status != RONDEL_OK)
        return status;
    return rondel__bootstrap_agree(&self->job->startup,
                                   rondel__watchdog_link(watchdog, false));
}

static rondel_status share_hosts(setup *self)
{
    rondel_context *context = self->context;
    rondel_status status =
        rondel__job_share_hosts(&context->job, host_name(context),
                                context->settings.interface, context->hosts);

    if (status == RONDEL_OK && context->log.rank == 0)
        rondel__fabric_check(context->hosts, context->job.placement.node_count,
                             context->job.control.transport->title,
                             &context->log);
    if (status == RONDEL_OK)
        status = rondel__stamps_align(&context->stamps, &context->job);
    return status == RONDEL_OK ? rondel__dump_open(context) : status;
}

static void describe(rondel_engine *engine)
{
    const rondel_backend_context *backend_ctx =
        &engine->groups.world.backend_ctx;
    const rondel_placement *placement = backend_ctx->placement;
    const rondel_comm *comm = &engine->context.job.control;
    const rondel_host *host = &engine->context.hosts[placement->node];
    char path[64] = "shared memory", transport[160], fabric[48] = "";

    if (!backend_ctx->shm_collectives)
        snprintf(path, sizeof path, "%s%s point-to-point",
                 backend_ctx->node_shares_segment ? "shared memory and " : "",
                 comm->transport->title);
    if (placement->node_count > 1)
        snprintf(fabric, sizeof fabric, ", %s%s",
                 host->uses_adapter ? "RDMA on " : "no RDMA",
                 host->uses_adapter ? host->adapter : "");
    rondel__comm_describe(comm, transport, sizeof transport);
    snprintf(engine->description, sizeof engine->description,
             "%d rank%s on %d host%s, %s, %s kernels, %zu KiB chunks; %s%s",
             placement->size, placement->size == 1 ? "" : "s",
             placement->node_count, placement->node_count == 1 ? "" : "s", path,
             rondel__isa_name(backend_ctx->isa),
             backend_ctx->chunk_bytes / RONDEL_KIB, transport, fabric);
}

/* Without a heap, rondel_alloc() gives ordinary memory. */
static rondel_status open_heap(rondel_context *context)
{
    const rondel_bootstrap *local = &context->job.local;
    rondel_status status = rondel__heap_open(
        local, rondel__os_select(context->settings.portable), &context->heap);

    if (status == RONDEL_OK || rondel__bootstrap_is_abandoned(local))
        return status;
    if (context->job.placement.local_rank == 0)
        rondel__log(&context->log, RONDEL_LOG_INFO,
                    "no shared tensors on this host: %s", rondel_last_error());
    return RONDEL_OK;
}

static rondel_status open_world(setup *self)
{
    rondel_engine *engine = self->engine;
    rondel_context *context = self->context;
    rondel_group *world = &engine->groups.world;
    rondel_status status = rondel__group_open_segment(world, &self->job->local);

    if (status == RONDEL_OK && world->backend_ctx.node_shares_segment)
        status = open_heap(context);
    if (status != RONDEL_OK)
        return status;
    context->segment = world->backend_ctx.segment;
    describe(engine);
    return rondel__group_open(world);
}

static rondel_status open_timeline(setup *self)
{
    return rondel__engine_open_timeline(self->context, self->rank0.timeline);
}

/* Holding the lock keeps the threads from working until all ranks have started
 * theirs. A binding that the system refuses costs only speed, so it is
 * ignored. */
static rondel_status start_threads(setup *self)
{
    rondel_engine *engine = self->engine;
    rondel_context *context = self->context;
    rondel_status status;

    rondel__lock(context);
    status = rondel__watchdog_start(&engine->watchdog);
    if (status == RONDEL_OK)
        status = rondel__progress_start(&engine->progress);
    if (status == RONDEL_OK)
        hwloc_set_thread_cpubind(context->topology.machine, context->thread,
                                 self->thread_cpus, 0);
    status = rondel__bootstrap_agree(&self->job->startup, status);
    engine->groups.world.over = status != RONDEL_OK;
    rondel__unlock(context);
    if (status != RONDEL_OK)
        rondel__progress_stop(&engine->progress);
    return status;
}

/* All workers of an elastic job are known to have come, so a long wait can only
 * be for one that is frozen or cut off. */
static rondel_status check_deadline(void *arg, const rondel_wait_info *wait)
{
    setup *self = arg;
    const rondel_deadline *deadline = self->deadline;

    if (!rondel__is_elastic(self->context))
        return rondel__deadline_check(self->deadline);
    if (rondel__timer_now(&deadline->timer) - self->stage_began_ns <
        rondel__membership_silence_ns(&deadline->settings))
        return RONDEL_OK;
    rondel__set_error("rank %d has had no word from rank %d during start-up",
                      self->job->control.rank, wait->rank);
    rondel__membership_fail(wait->rank);
    return rondel__membership_check();
}

static void limit_waits(setup *self, bool is_limited)
{
    rondel_job *job = self->job;

    job->startup.context = job->local.context = self;
    job->startup.should_wait = job->local.should_wait =
        is_limited ? check_deadline : NULL;
}

rondel_status rondel__engine_set_up(rondel_engine *engine,
                                    const rondel_comm *comm,
                                    const char *const *given_settings,
                                    rondel_deadline *deadline)
{
    static const struct {
        rondel_status (*run)(setup *self);
        bool agrees; /* the stage ends in an agreement of its own */
    } stages[] = {
        {configure, false},        {place_ranks, true},
        {compare_settings, false}, {inspect_node, false},
        {prepare_world, false},    {prepare_watchdog, false},
        {link_watchdogs, true},    {share_hosts, false},
        {open_world, false},       {open_timeline, true},
        {start_threads, true},
    };
    rondel_context *context = &engine->context;
    setup self = {engine, context, &context->job, given_settings,
                  .deadline = deadline};
    rondel_status status = rondel__job_open(self.job, comm);

    limit_waits(&self, !deadline->ends_process);
    for (size_t i = 0; i < RONDEL_COUNT_OF(stages) && status == RONDEL_OK;
         i++) {
        self.stage_began_ns = rondel__timer_now(&deadline->timer);
        status = stages[i].run(&self);
        if (!stages[i].agrees)
            status = rondel__bootstrap_agree(&self.job->startup, status);
    }
    limit_waits(&self, false);
    rondel__comm_close_on_exec(comm);
    if (status == RONDEL_OK && context->log.rank == 0)
        rondel__log(&context->log, RONDEL_LOG_INFO, "%s", engine->description);
    hwloc_bitmap_free(self.thread_cpus);
    return status;
}

void rondel__engine_disconnect(rondel_engine *engine)
{
    rondel__watchdog_stop(&engine->watchdog);
    for (rondel_group *at = &engine->groups.world; at;
         at = rondel__group_next(at))
        rondel__group_disconnect(at);
    rondel__job_close(&engine->context.job);
}

void rondel__engine_tear_down(rondel_engine *engine)
{
    rondel__engine_disconnect(engine);
    rondel__watchdog_close(&engine->watchdog);
    rondel__groups_close(&engine->groups);
    rondel__heap_close(engine->context.heap);
    free(engine->context.lateness);
    free(engine->context.hosts);
    rondel__timeline_destroy(engine->context.timeline);
    rondel__topology_close(&engine->context.topology);
    rondel__placement_destroy(&engine->context.job.placement);
}
