/*
 * A slab allocator for small blocks that outlive the call that made them.
 *
 * malloc() would put them in the holes that the application's tensors have just
 * left, and keep those holes from being reused. One MiB of names could then pin
 * down tens of MiB.
 */
#ifndef RONDEL_CORE_CONTAINERS_SLABS_H
#define RONDEL_CORE_CONTAINERS_SLABS_H

#include <stddef.h>
#include <sys/queue.h>

#define RONDEL_SLAB_CLASSES 40

/* A zeroed allocator is empty. It must not move once it is in use. */
typedef struct rondel_slabs {
    /* For each size of block, the slabs that have room. */
    LIST_HEAD(rondel_slab_list, rondel_slab) partial[RONDEL_SLAB_CLASSES];
} rondel_slabs;

/* Blocks may have any size, and are aligned to 8. NULL means out of memory. */
void *rondel__slabs_alloc(rondel_slabs *slabs, size_t bytes);
void rondel__slabs_free(rondel_slabs *slabs, void *memory);

/* All blocks must have been freed. */
void rondel__slabs_destroy(rondel_slabs *slabs);

#endif
