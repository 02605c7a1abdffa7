/* What hwloc knows of this machine, and where the engine should sit on it. */
#ifndef RONDEL_CORE_NODE_TOPOLOGY_H
#define RONDEL_CORE_NODE_TOPOLOGY_H

#include "core/net/bootstrap.h"

#include <hwloc.h>

/* Only so many local ranks share their first processor and their cache size. */
enum { RONDEL_KNOWN_RANKS = 256 };

typedef struct rondel_topology {
    hwloc_topology_t machine;
    hwloc_bitmap_t mine;     /* processors this rank is bound to */
    hwloc_bitmap_t taken;    /* those that any local rank is bound to */
    hwloc_bitmap_t launcher; /* those that the job was given */
    unsigned long first_cpus[RONDEL_KNOWN_RANKS]; /* by local rank */
    uint64_t cache_bytes; /* the smallest level 2 cache among those ranks */
} rondel_topology;

/* Call rondel__topology_close() whatever this returns. */
rondel_status rondel__topology_open(rondel_topology *topology);
void rondel__topology_close(rondel_topology *topology);

/* Collective on the node. Learn where the local ranks are bound, and the sizes
 * of their caches. */
rondel_status rondel__topology_share(rondel_topology *topology,
                                     const rondel_bootstrap *local);

const char *rondel__topology_host(const rondel_topology *topology);

/* The size of this rank's level 2 cache, or a common size if it is unknown. */
size_t rondel__topology_cache_bytes(const rondel_topology *topology);

/* The node's ranks for each of their processors, rounded up. */
unsigned rondel__topology_ranks_per_core(const rondel_topology *topology,
                                         int local_size);

/* Ask that pages not yet touched come from this rank's NUMA node. */
void rondel__topology_place_memory(const rondel_topology *topology,
                                   void *address, size_t bytes);

/* The processors for the engine's thread, under RONDEL_AFFINITY. */
rondel_status rondel__topology_thread_cpus(const rondel_topology *topology,
                                           const rondel_placement *placement,
                                           const char *affinity,
                                           hwloc_bitmap_t cpus);

#endif
