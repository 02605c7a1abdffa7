/* Builds an engine, stage by stage. All ranks agree on each stage's outcome, so
 * one that fails never leaves its peers waiting in the next. */
#include "coordinator/api/engine.h"

#include "coordinator/request/trace_events.h"
#include "core/host/fabric.h"
#include "core/host/interfaces.h"

#include <stdlib.h>

/* What only start-up needs. */
typedef struct setup {
    rondel_engine *engine;
    MPI_Comm comm;
    hwloc_bitmap_t thread_cpus;
    rondel_settings rank0;
} setup;

static void warn_of_idle_settings(const rondel_engine *engine)
{
    rondel__settings_warn_unknown(&engine->log);
    if (*engine->settings.interface && !rondel__runtime_started_mpi())
        rondel__log(
            &engine->log, RONDEL_LOG_WARNING,
            "RONDEL_INTERFACE has no effect, as the application has "
            "started MPI: call rondel_init() first, or tell MPI itself");
}

static rondel_status configure(setup *self)
{
    rondel_engine *engine = self->engine;
    rondel_settings *settings = &engine->settings;
    rondel_status status = rondel__settings_read(settings);

    engine->log.level = (rondel_log_level)settings->log_level;
    MPI_Comm_rank(self->comm, &engine->log.rank);
    if (engine->log.rank == 0)
        warn_of_idle_settings(engine);
    if (status == RONDEL_OK)
        status = rondel__interfaces_check(settings->interface);
    if (status == RONDEL_OK)
        status = rondel__isa_select((rondel_simd)settings->simd, &engine->isa);
    if (status == RONDEL_OK)
        status = rondel__topology_open(&engine->topology);
    if (status == RONDEL_OK && !(self->thread_cpus = hwloc_bitmap_alloc()))
        status = rondel__no_memory("the machine's topology");
    return status;
}

static const char *host_name(rondel_engine *engine)
{
    const char *host = engine->settings.host_id;

    return *host ? host : rondel__topology_host(&engine->topology);
}

static rondel_status open_job(setup *self)
{
    return rondel__job_open(&self->engine->job, self->comm,
                            host_name(self->engine));
}

static rondel_status compare_settings(setup *self)
{
    rondel_engine *engine = self->engine;
    int code;

    self->rank0 = engine->settings;
    code = MPI_Bcast(&self->rank0, sizeof self->rank0, MPI_BYTE, 0,
                     engine->job.control);
    if (code != MPI_SUCCESS)
        return rondel__mpi_check(code, "MPI_Bcast");
    return rondel__settings_compare(&engine->settings, &self->rank0);
}

static rondel_status survey_node(setup *self)
{
    rondel_engine *engine = self->engine;
    rondel_status status =
        rondel__topology_share(&engine->topology, engine->job.local);

    if (status != RONDEL_OK)
        return status;
    engine->crowded = rondel__topology_oversubscribed(
        &engine->topology, engine->job.placement.local_size);
    return rondel__topology_thread_cpus(
        &engine->topology, engine->settings.affinity, self->thread_cpus);
}

static rondel_status measure_caches(setup *self)
{
    rondel_engine *engine = self->engine;

    engine->cache_bytes = rondel__topology_cache_bytes(&engine->topology);
    return rondel__mpi_check(MPI_Allreduce(MPI_IN_PLACE, &engine->cache_bytes,
                                           1, MPI_UINT64_T, MPI_MIN,
                                           engine->job.local),
                             "MPI_Allreduce");
}

static rondel_status prepare_world(setup *self)
{
    rondel_engine *engine = self->engine;
    rondel_group *world = &engine->world;

    engine->desk.comm = engine->job.control;
    world->engine = engine;
    world->placement = &engine->job.placement;
    world->tags = calloc((size_t)world->placement->size, sizeof *world->tags);
    if (!world->tags)
        return rondel__no_memory("the list of ranks");
    return rondel__timeline_create(&engine->job, &engine->log,
                                   &engine->timeline);
}

static rondel_status prepare_watchdog(setup *self)
{
    rondel_engine *engine = self->engine;
    const rondel_placement *placement = &engine->job.placement;

    engine->hosts =
        calloc((size_t)placement->node_count, sizeof *engine->hosts);
    engine->lateness =
        calloc((size_t)placement->size, sizeof *engine->lateness);
    if (!engine->hosts || !engine->lateness)
        return rondel__no_memory("the list of ranks");
    return rondel__watchdog_open(engine);
}

static rondel_status meet_hosts(setup *self)
{
    rondel_engine *engine = self->engine;
    rondel_status status =
        rondel__hosts_share(&engine->job, host_name(engine),
                            engine->settings.interface, engine->hosts);

    if (status == RONDEL_OK && engine->log.rank == 0)
        rondel__fabric_check(engine->hosts, engine->job.placement.node_count,
                             &engine->log);
    if (status == RONDEL_OK)
        status = rondel__stamps_align(&engine->stamps, &engine->job);
    return status == RONDEL_OK ? rondel__dump_open(engine) : status;
}

static void describe(rondel_engine *engine)
{
    const rondel_backend_context *backend_ctx = &engine->world.backend_ctx;
    const rondel_placement *placement = backend_ctx->placement;
    const char *path = backend_ctx->segment
                           ? "shared memory and MPI point-to-point"
                           : "MPI point-to-point";

    snprintf(engine->description, sizeof engine->description,
             "%d rank%s on %d host%s, %s, %s kernels, %zu KiB chunks",
             placement->size, placement->size == 1 ? "" : "s",
             placement->node_count, placement->node_count == 1 ? "" : "s",
             backend_ctx->shm ? "shared memory" : path,
             rondel__isa_name(backend_ctx->isa),
             backend_ctx->chunk_bytes / RONDEL_KIB);
}

static rondel_status open_world(setup *self)
{
    rondel_engine *engine = self->engine;
    rondel_group *world = &engine->world;
    rondel_bootstrap meeting = {.desk = &engine->desk,
                                .placement = world->placement,
                                .count = world->placement->size};
    rondel_status status = rondel__group_house(world, &meeting);

    if (status != RONDEL_OK)
        return status;
    engine->node = world->backend_ctx.node;
    describe(engine);
    return rondel__group_open(world);
}

static rondel_status open_timeline(setup *self)
{
    return rondel__tracing_open(self->engine, self->rank0.timeline);
}

/* The lock holds the threads back until all ranks are known to have theirs. A
 * binding that the system refuses costs only speed. */
static rondel_status start_threads(setup *self)
{
    rondel_engine *engine = self->engine;
    rondel_status status;

    rondel__engine_lock(engine);
    status = rondel__watchdog_start(engine);
    if (status == RONDEL_OK)
        status = rondel__progress_start(engine);
    if (status == RONDEL_OK)
        hwloc_set_thread_cpubind(engine->topology.machine,
                                 engine->progress.thread, self->thread_cpus, 0);
    status = rondel__job_agree(self->comm, status);
    engine->world.over = status != RONDEL_OK;
    rondel__engine_unlock(engine);
    if (status != RONDEL_OK)
        rondel__progress_stop(engine);
    return status;
}

rondel_status rondel__engine_set_up(rondel_engine *engine, MPI_Comm comm)
{
    static const struct {
        rondel_status (*run)(setup *self);
        bool agrees; /* by itself */
    } stages[] = {
        {configure, false},        {open_job, true},
        {compare_settings, false}, {survey_node, false},
        {measure_caches, false},   {prepare_world, false},
        {prepare_watchdog, false}, {meet_hosts, false},
        {open_world, false},       {open_timeline, true},
        {start_threads, true},
    };
    setup self = {.engine = engine, .comm = comm};
    rondel_status status = RONDEL_OK;

    engine->job.control = engine->job.data = engine->job.local = MPI_COMM_NULL;
    rondel__desk_init(&engine->desk);
    for (size_t i = 0; i < RONDEL_COUNT_OF(stages) && status == RONDEL_OK;
         i++) {
        status = stages[i].run(&self);
        if (!stages[i].agrees)
            status = rondel__job_agree(comm, status);
    }
    if (status == RONDEL_OK && engine->log.rank == 0)
        rondel__log(&engine->log, RONDEL_LOG_INFO, "%s", engine->description);
    hwloc_bitmap_free(self.thread_cpus);
    return status;
}

/* After a fault, messages may still be on their way. MPI would hand them to the
 * next communicator that gets the same context, so these are never freed. */
void rondel__engine_disconnect(rondel_engine *engine)
{
    rondel__watchdog_stop(&engine->watchdog);
    if (rondel__roster_disconnect(engine) && !engine->strays &&
        !engine->desk.strays && !engine->watchdog.strays)
        rondel__job_close(&engine->job);
}

void rondel__engine_tear_down(rondel_engine *engine)
{
    rondel__engine_disconnect(engine);
    rondel__watchdog_close(&engine->watchdog);
    rondel__roster_close(engine);
    free(engine->lateness);
    free(engine->hosts);
    rondel__timeline_destroy(engine->timeline);
    rondel__desk_destroy(&engine->desk);
    rondel__topology_close(&engine->topology);
    rondel__placement_destroy(&engine->job.placement);
}
