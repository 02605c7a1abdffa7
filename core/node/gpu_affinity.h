/*
 * Where PCI devices, such as GPUs, sit among a machine's NUMA nodes. It is all
 * a matter of speed, so what hwloc does not know or cannot do is no error.
 */
#ifndef RONDEL_CORE_NODE_GPU_AFFINITY_H
#define RONDEL_CORE_NODE_GPU_AFFINITY_H

#include "core/node/topology.h"

#include <pthread.h>

typedef struct rondel_bus_id {
    char text[32]; /* such as "0000:3b:00.0" */
} rondel_bus_id;

/* Find the processors near each device. The set stays empty if all are near. */
void rondel__gpu_affinity_find(const rondel_topology *topology,
                               const rondel_bus_id *ids, int count,
                               hwloc_bitmap_t *near);

/* Allocate whole pages near a device, for hwloc_free(). NULL means no memory.
 */
void *rondel__gpu_affinity_allocate(const rondel_topology *topology,
                                    hwloc_const_bitmap_t near, size_t bytes);

/* The processors near a device that the engine's thread may have: its own
 * rank's, and those of the job that no rank is bound to. */
void rondel__gpu_affinity_thread_cpus(const rondel_topology *topology,
                                      hwloc_const_bitmap_t near,
                                      hwloc_bitmap_t cpus);

/* Bind the thread to those, if there are any and RONDEL_AFFINITY is auto. */
void rondel__gpu_affinity_bind_thread(const rondel_topology *topology,
                                      hwloc_const_bitmap_t near,
                                      const char *affinity, pthread_t thread);

/* Assign the devices evenly to the local ranks, each near its rank if possible,
 * and return one rank's. All ranks compute the same assignment. */
rondel_status rondel__gpu_affinity_assign(const rondel_topology *topology,
                                          const rondel_bus_id *ids, int count,
                                          int local_rank, int local_size,
                                          int *device);

#endif
