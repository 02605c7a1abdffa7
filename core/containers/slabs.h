/*
 * Small blocks that outlive the call that made them, kept together in slabs.
 *
 * From malloc() they would land in the holes that the application's tensors
 * have just left, and each would keep one hole from being used again: a MiB of
 * names can so pin down tens of MiB.
 */
#ifndef RONDEL_CORE_CONTAINERS_SLABS_H
#define RONDEL_CORE_CONTAINERS_SLABS_H

#include <stddef.h>
#include <sys/queue.h>

#define RONDEL_SLAB_CLASSES 40

/* All zeros has no blocks. It must not move once it has. */
typedef struct rondel_slabs {
    /* For each size of block, the slabs that have room. */
    LIST_HEAD(rondel_slab_list, rondel_slab) open[RONDEL_SLAB_CLASSES];
} rondel_slabs;

/* Of any size, uninitialised and aligned to 8; NULL if memory is short. */
void *rondel__slabs_alloc(rondel_slabs *slabs, size_t bytes);
void rondel__slabs_free(rondel_slabs *slabs, void *memory);

/* All blocks must have been given back. */
void rondel__slabs_destroy(rondel_slabs *slabs);

#endif
