#include "core/node/topology.h"

#include "core/util/status.h"
#include "core/util/util.h"

#include <string.h>
#include <unistd.h>

/* Enough for 8,192 processors. */
enum { MASK_WORDS = 8192 / (8 * sizeof(unsigned long)) };

/* A binding that cannot be read counts as no binding. */
static void read_bindings(rondel_topology *topology)
{
    hwloc_topology_t machine = topology->machine;
    hwloc_const_cpuset_t allowed = hwloc_topology_get_allowed_cpuset(machine);

    if (hwloc_get_cpubind(machine, topology->mine, HWLOC_CPUBIND_THREAD) != 0)
        hwloc_bitmap_copy(topology->mine, allowed);
    /* hwloc's process-wide query would include the launcher's other threads. */
    if (hwloc_get_proc_cpubind(machine, getppid(), topology->launcher,
                               HWLOC_CPUBIND_THREAD) != 0)
        hwloc_bitmap_copy(topology->launcher, topology->mine);
    hwloc_bitmap_copy(topology->taken, topology->mine);
}

rondel_status rondel__topology_open(rondel_topology *topology)
{
    *topology = (rondel_topology){.mine = hwloc_bitmap_alloc(),
                                  .taken = hwloc_bitmap_alloc(),
                                  .launcher = hwloc_bitmap_alloc()};
    if (!topology->mine || !topology->taken || !topology->launcher)
        return rondel__no_memory("the machine's topology");
    if (hwloc_topology_init(&topology->machine) != 0 ||
        hwloc_topology_load(topology->machine) != 0)
        return rondel__fail_errno("hwloc cannot read the topology");
    read_bindings(topology);
    return RONDEL_OK;
}

void rondel__topology_close(rondel_topology *topology)
{
    if (topology->machine)
        hwloc_topology_destroy(topology->machine);
    hwloc_bitmap_free(topology->mine);
    hwloc_bitmap_free(topology->taken);
    hwloc_bitmap_free(topology->launcher);
    *topology = (rondel_topology){0};
}

rondel_status rondel__topology_share(rondel_topology *topology,
                                     const rondel_bootstrap *local)
{
    struct {
        unsigned long mask[MASK_WORDS], first_cpus[RONDEL_KNOWN_RANKS];
        uint64_t cache_bytes[RONDEL_KNOWN_RANKS];
    } all = {0};
    int rank = local->placement->local_rank;
    rondel_status status;

    for (unsigned i = 0; i < MASK_WORDS; i++)
        all.mask[i] = hwloc_bitmap_to_ith_ulong(topology->mine, i);
    if (rank < RONDEL_KNOWN_RANKS) {
        all.first_cpus[rank] = (unsigned)hwloc_bitmap_first(topology->mine);
        all.cache_bytes[rank] = rondel__topology_cache_bytes(topology);
    }
    status = rondel__bootstrap_merge(local, RONDEL_OK, &all, sizeof all);
    for (unsigned i = 0; i < MASK_WORDS; i++)
        if (all.mask[i])
            hwloc_bitmap_set_ith_ulong(topology->taken, i, all.mask[i]);
    memcpy(topology->first_cpus, all.first_cpus, sizeof topology->first_cpus);
    topology->cache_bytes = UINT64_MAX;
    for (int i = 0; i < RONDEL_KNOWN_RANKS && all.cache_bytes[i]; i++)
        topology->cache_bytes =
            rondel__min(topology->cache_bytes, all.cache_bytes[i]);
    return status;
}

const char *rondel__topology_host(const rondel_topology *topology)
{
    const char *name = hwloc_obj_get_info_by_name(
        hwloc_get_root_obj(topology->machine), "HostName");

    return name ? name : "";
}

size_t rondel__topology_cache_bytes(const rondel_topology *topology)
{
    hwloc_obj_t cache = hwloc_get_next_obj_covering_cpuset_by_type(
        topology->machine, topology->mine, HWLOC_OBJ_L2CACHE, NULL);

    return cache && cache->attr->cache.size ? cache->attr->cache.size
                                            : 512 * RONDEL_KIB;
}

unsigned rondel__topology_ranks_per_core(const rondel_topology *topology,
                                         int local_size)
{
    int cpus = hwloc_bitmap_weight(topology->taken);

    return cpus > 0 ? (unsigned)rondel__divide_up(local_size, cpus) : 1;
}

/* This is only a preference: it must not fail when the near node is full. */
void rondel__topology_place_memory(const rondel_topology *topology,
                                   void *address, size_t bytes)
{
    if (hwloc_get_nbobjs_by_type(topology->machine, HWLOC_OBJ_NUMANODE) > 1)
        hwloc_set_area_membind(topology->machine, address, bytes,
                               topology->mine, HWLOC_MEMBIND_BIND, 0);
}

/* mpirun binds a rank to one core, and its threads inherit that. Spare cores
 * nearby let the engine move data without pausing the application. */
static void add_spare_cpus(const rondel_topology *topology, hwloc_bitmap_t cpus)
{
    hwloc_obj_t numa = NULL;

    hwloc_bitmap_zero(cpus);
    while ((numa = hwloc_get_next_obj_by_type(topology->machine,
                                              HWLOC_OBJ_NUMANODE, numa)))
        if (hwloc_bitmap_intersects(numa->cpuset, topology->mine))
            hwloc_bitmap_or(cpus, cpus, numa->cpuset);
    hwloc_bitmap_and(cpus, cpus, topology->launcher);
    hwloc_bitmap_andnot(cpus, cpus, topology->taken);
    hwloc_bitmap_or(cpus, cpus, topology->mine);
}

/* The engines' threads wake each other, so Linux tends to put them on one core,
 * where they take turns while another core idles. So each rank keeps every
 * `local_size`th processor, which leaves it some in each NUMA node. */
static void keep_own_share(const rondel_placement *placement,
                           hwloc_bitmap_t cpus)
{
    int position = 0;

    if (hwloc_bitmap_weight(cpus) < placement->local_size)
        return;
    for (int cpu = hwloc_bitmap_first(cpus); cpu >= 0;
         cpu = hwloc_bitmap_next(cpus, cpu))
        if (position++ % placement->local_size != placement->local_rank)
            hwloc_bitmap_clr(cpus, (unsigned)cpu);
}

/* hwloc's parser takes "1-" as endless, and allocates for any index. */
static bool is_plain_list(const char *text)
{
    for (;; text++) {
        size_t digits = strspn(text, "0123456789");

        if (digits == 0 || digits > 5)
            return false;
        text += digits;
        if (*text != ',' && *text != '-')
            return *text == '\0';
    }
}

rondel_status rondel__topology_thread_cpus(const rondel_topology *topology,
                                           const rondel_placement *placement,
                                           const char *affinity,
                                           hwloc_bitmap_t cpus)
{
    hwloc_const_cpuset_t allowed =
        hwloc_topology_get_allowed_cpuset(topology->machine);
    char list[256];

    if (strcmp(affinity, "auto") == 0) {
        add_spare_cpus(topology, cpus);
        if (hwloc_bitmap_isequal(topology->mine, topology->taken))
            keep_own_share(placement, cpus);
        return RONDEL_OK;
    }
    if (strcmp(affinity, "inherit") == 0) {
        hwloc_bitmap_copy(cpus, topology->mine);
        return RONDEL_OK;
    }
    if (is_plain_list(affinity) &&
        hwloc_bitmap_list_sscanf(cpus, affinity) == 0 &&
        !hwloc_bitmap_iszero(cpus) && hwloc_bitmap_isincluded(cpus, allowed))
        return RONDEL_OK;
    hwloc_bitmap_list_snprintf(list, sizeof list, allowed);
    return rondel__fail(RONDEL_ERR_SETTING,
                        "RONDEL_AFFINITY is \"%s\", but must be auto, inherit "
                        "or a list of processors among %s",
                        affinity, list);
}
