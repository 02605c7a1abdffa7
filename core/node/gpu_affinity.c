#include "core/node/gpu_affinity.h"

#include "core/util/status.h"

#include <stdlib.h>
#include <string.h>

/* The search of the buses is slow, so start-up leaves it out. */
static hwloc_topology_t load_with_buses(void)
{
    hwloc_topology_t machine;

    if (hwloc_topology_init(&machine) != 0)
        return NULL;
    hwloc_topology_set_type_filter(machine, HWLOC_OBJ_PCI_DEVICE,
                                   HWLOC_TYPE_FILTER_KEEP_ALL);
    if (hwloc_topology_load(machine) == 0)
        return machine;
    hwloc_topology_destroy(machine);
    return NULL;
}

void rondel__gpu_affinity_find(const rondel_topology *topology,
                               const rondel_bus_id *ids, int count,
                               hwloc_bitmap_t *near)
{
    hwloc_topology_t machine = NULL;

    if (hwloc_get_nbobjs_by_type(topology->machine, HWLOC_OBJ_NUMANODE) > 1)
        machine = load_with_buses();
    if (!machine)
        return;
    for (int i = 0; i < count; i++) {
        hwloc_obj_t device =
            hwloc_get_pcidev_by_busidstring(machine, ids[i].text);
        hwloc_obj_t above =
            device ? hwloc_get_non_io_ancestor_obj(machine, device) : NULL;

        if (above && above->parent)
            hwloc_bitmap_copy(near[i], above->cpuset);
    }
    hwloc_topology_destroy(machine);
}

void *rondel__gpu_affinity_allocate(const rondel_topology *topology,
                                    hwloc_const_bitmap_t near, size_t bytes)
{
    void *memory = hwloc_alloc(topology->machine, bytes);

    if (memory && !hwloc_bitmap_iszero(near))
        hwloc_set_area_membind(topology->machine, memory, bytes, near,
                               HWLOC_MEMBIND_BIND, 0);
    return memory;
}

void rondel__gpu_affinity_thread_cpus(const rondel_topology *topology,
                                      hwloc_const_bitmap_t near,
                                      hwloc_bitmap_t cpus)
{
    hwloc_bitmap_andnot(cpus, topology->launcher, topology->taken);
    hwloc_bitmap_or(cpus, cpus, topology->mine);
    hwloc_bitmap_and(cpus, cpus, near);
}

void rondel__gpu_affinity_bind_thread(const rondel_topology *topology,
                                      hwloc_const_bitmap_t near,
                                      const char *affinity, pthread_t thread)
{
    hwloc_bitmap_t cpus =
        strcmp(affinity, "auto") == 0 ? hwloc_bitmap_alloc() : NULL;

    if (!cpus)
        return;
    rondel__gpu_affinity_thread_cpus(topology, near, cpus);
    if (!hwloc_bitmap_iszero(cpus))
        hwloc_set_thread_cpubind(topology->machine, thread, cpus, 0);
    hwloc_bitmap_free(cpus);
}

/* ---- Assigning devices ---- */

typedef struct assignment {
    const rondel_topology *topology;
    hwloc_bitmap_t *near; /* by device */
    bool *taken;          /* by device, in this run of ranks */
    int count;
} assignment;

static bool is_near(const assignment *self, int device, int rank)
{
    return rank < RONDEL_KNOWN_RANKS &&
           hwloc_bitmap_isset(self->near[device],
                              (unsigned)self->topology->first_cpus[rank]);
}

/* Take the first free device near the rank, or any for rank -1; else -1. */
static int take(assignment *self, int rank)
{
    for (int device = 0; device < self->count; device++)
        if (!self->taken[device] && (rank < 0 || is_near(self, device, rank))) {
            self->taken[device] = true;
            return device;
        }
    return -1;
}

/* Each run of as many ranks as there are devices shares all of them out. The
 * ranks with none left nearby choose last. */
static int device_for(assignment *self, int wanted, int local_size)
{
    int first = wanted - wanted % self->count;
    int unserved = 0, device = -1;

    for (int rank = first; rank < first + self->count && rank < local_size;
         rank++) {
        device = take(self, rank);
        if (rank == wanted && device >= 0)
            return device;
        unserved += device < 0 && rank <= wanted;
    }
    while (unserved-- > 0)
        device = take(self, -1);
    return device;
}

rondel_status rondel__gpu_affinity_assign(const rondel_topology *topology,
                                          const rondel_bus_id *ids, int count,
                                          int local_rank, int local_size,
                                          int *device)
{
    assignment self = {topology, calloc((size_t)count, sizeof(hwloc_bitmap_t)),
                       calloc((size_t)count, sizeof(bool)), count};
    bool complete = self.near && self.taken;

    for (int i = 0; complete && i < count; i++)
        complete = (self.near[i] = hwloc_bitmap_alloc()) != NULL;
    if (complete) {
        rondel__gpu_affinity_find(topology, ids, count, self.near);
        *device = device_for(&self, local_rank, local_size);
    }
    for (int i = 0; self.near && i < count; i++)
        hwloc_bitmap_free(self.near[i]);
    free(self.taken);
    free(self.near);
    return complete ? RONDEL_OK : rondel__no_memory("the list of GPUs");
}
