/* Builds an engine, stage by stage. All ranks agree on each stage's outcome, so
 * one that fails never leaves its peers waiting in the next. */
#include "coordinator/engine.h"

#include "coordinator/tracing.h"
#include "core/interfaces.h"

/* What only start-up needs. */
typedef struct setup {
    rondel_engine *engine;
    MPI_Comm comm;
    rondel_topology topology;
    hwloc_bitmap_t thread_cpus;
    rondel_settings rank0;
    bool shm;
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
        status =
            rondel__isa_select((rondel_simd)settings->simd, &engine->site.isa);
    if (status == RONDEL_OK)
        status = rondel__topology_open(&self->topology);
    if (status == RONDEL_OK && !(self->thread_cpus = hwloc_bitmap_alloc()))
        status = rondel__no_memory("the machine's topology");
    return status;
}

static rondel_status open_job(setup *self)
{
    rondel_engine *engine = self->engine;
    const char *host = engine->settings.host_id;

    return rondel__job_open(&engine->job, self->comm,
                            *host ? host
                                  : rondel__topology_host(&self->topology));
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
        rondel__topology_share(&self->topology, engine->job.local);

    if (status != RONDEL_OK)
        return status;
    engine->crowded = rondel__topology_crowded(
        &self->topology, engine->job.placement.local_size);
    return rondel__topology_thread_cpus(
        &self->topology, engine->settings.affinity, self->thread_cpus);
}

/* Long shards suit the processor's prefetcher, but the chunks in flight, and
 * the stretch of tensor behind them, should stay in every rank's cache. */
static rondel_status size_shm_chunks(setup *self, size_t *chunk_bytes)
{
    const rondel_job *job = &self->engine->job;
    uint64_t cache_bytes = rondel__topology_cache_bytes(&self->topology);
    uint64_t least_bytes = (uint64_t)job->placement.size * 16 * RONDEL_KIB;
    int code = MPI_Allreduce(MPI_IN_PLACE, &cache_bytes, 1, MPI_UINT64_T,
                             MPI_MIN, job->local);

    *chunk_bytes =
        rondel__min(rondel__max(cache_bytes / 4, least_bytes), RONDEL_MIB);
    return rondel__mpi_check(code, "MPI_Allreduce");
}

static rondel_status size_chunks(setup *self)
{
    rondel_site *site = &self->engine->site;

    site->chunk_bytes = site->settings->chunk_bytes;
    if (site->chunk_bytes > 0)
        return RONDEL_OK;
    site->chunk_bytes = 256 * RONDEL_KIB;
    return self->shm ? size_shm_chunks(self, &site->chunk_bytes) : RONDEL_OK;
}

static rondel_status open_node(setup *self, bool sharing)
{
    rondel_engine *engine = self->engine;
    const rondel_placement *placement = &engine->job.placement;
    const rondel_os *os = rondel__os_select(engine->settings.portable);
    rondel_site *site = &engine->site;
    rondel_status status;
    size_t bytes;

    self->shm = sharing && placement->node_count == 1;
    site->segment = sharing && placement->local_size > 1;
    site->shared = self->shm || placement->size == 1;
    status = size_chunks(self);
    if (status != RONDEL_OK)
        return status;
    bytes = rondel__group_shared_bytes(site, self->shm);
    return site->segment
               ? rondel__node_open_shared(&engine->job, os, &self->topology,
                                          bytes, &engine->node)
               : rondel__node_open_private(os, bytes, &engine->node);
}

/* Each node chooses for itself; the others cannot tell. */
static rondel_status choose_path(setup *self)
{
    rondel_engine *engine = self->engine;
    rondel_site *site = &engine->site;
    rondel_status status;

    site->settings = &engine->settings;
    site->log = &engine->log;
    site->placement = &engine->job.placement;
    site->data = engine->job.data;

    status = open_node(self, engine->settings.shm);
    if (status == RONDEL_OK || !site->segment)
        return status;
    if (site->placement->local_rank == 0)
        rondel__log(&engine->log, RONDEL_LOG_WARNING,
                    "no shared memory on this host, so all goes over MPI, "
                    "which is slower: %s",
                    rondel_last_error());
    return open_node(self, false);
}

static const char *path_name(const setup *self)
{
    if (self->shm)
        return "shared memory";
    return self->engine->site.segment ? "shared memory and MPI point-to-point"
                                      : "MPI point-to-point";
}

static rondel_status open_world(setup *self)
{
    rondel_engine *engine = self->engine;
    const rondel_placement *placement = &engine->job.placement;
    rondel_status status =
        rondel__timeline_create(&engine->job, &engine->log, &engine->timeline);

    engine->site.node = engine->node;
    snprintf(engine->description, sizeof engine->description,
             "%d rank%s on %d host%s, %s, %s kernels, %zu KiB chunks",
             placement->size, placement->size == 1 ? "" : "s",
             placement->node_count, placement->node_count == 1 ? "" : "s",
             path_name(self), rondel__isa_name(engine->site.isa),
             engine->site.chunk_bytes / RONDEL_KIB);
    if (status != RONDEL_OK)
        return status;
    return rondel__group_open(&engine->world, engine, &engine->site, self->shm);
}

static rondel_status open_timeline(setup *self)
{
    return rondel__tracing_open(self->engine, self->rank0.timeline);
}

/* The lock holds the thread back until all ranks are known to have one. A
 * binding that the system refuses costs only speed. */
static rondel_status start_thread(setup *self)
{
    rondel_engine *engine = self->engine;
    rondel_status status;

    rondel__engine_lock(engine);
    status = rondel__progress_start(engine);
    if (status == RONDEL_OK)
        hwloc_set_thread_cpubind(self->topology.machine,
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
        {configure, false},    {open_job, true},     {compare_settings, false},
        {survey_node, false},  {choose_path, false}, {open_world, false},
        {open_timeline, true}, {start_thread, true},
    };
    setup self = {.engine = engine, .comm = comm};
    rondel_status status = RONDEL_OK;

    engine->job.control = engine->job.data = engine->job.local = MPI_COMM_NULL;
    for (size_t i = 0; i < RONDEL_COUNT_OF(stages) && status == RONDEL_OK;
         i++) {
        status = stages[i].run(&self);
        if (!stages[i].agrees)
            status = rondel__job_agree(comm, status);
    }
    if (status == RONDEL_OK && engine->log.rank == 0)
        rondel__log(&engine->log, RONDEL_LOG_INFO, "%s", engine->description);
    hwloc_bitmap_free(self.thread_cpus);
    rondel__topology_close(&self.topology);
    return status;
}

/* After a fault, messages may still be on their way. MPI would hand them to the
 * next communicator that gets the same context, so these are never freed. */
void rondel__engine_disconnect(rondel_engine *engine)
{
    rondel__group_disconnect(&engine->world);
    if (!engine->world.end.broken && !engine->strays)
        rondel__job_close(&engine->job);
}

void rondel__engine_tear_down(rondel_engine *engine)
{
    rondel__engine_disconnect(engine);
    if (engine->world.engine)
        rondel__group_close(&engine->world);
    rondel__timeline_destroy(engine->timeline);
    rondel__node_close(engine->node);
    rondel__placement_destroy(&engine->job.placement);
}
