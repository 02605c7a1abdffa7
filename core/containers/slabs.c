#include "core/containers/slabs.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(memory, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(memory, bytes) ((void)0)
#endif

enum { CLASS_BYTES = 32, SLAB_BYTES = 16 * 1024 };

typedef struct rondel_slab slab;

/* The user's memory follows. */
typedef union block {
    slab *owner;       /* while allocated; NULL if it is too large for a slab */
    union block *next; /* while it is free */
    uint64_t alignment;
} block;

struct rondel_slab {
    LIST_ENTRY(rondel_slab) link;
    block *free;
    size_t block_bytes;
    size_t taken; /* the blocks that are allocated */
    size_t used;  /* the blocks that ever were */
    block blocks[];
};

static bool is_full(const slab *self)
{
    return (self->taken + 1) * self->block_bytes > SLAB_BYTES - sizeof *self;
}

static slab *new_slab(struct rondel_slab_list *partial, size_t block_bytes)
{
    slab *self = malloc(SLAB_BYTES);

    if (!self)
        return NULL;
    *self = (slab){.block_bytes = block_bytes};
    ASAN_POISON_MEMORY_REGION(self->blocks, SLAB_BYTES - sizeof *self);
    LIST_INSERT_HEAD(partial, self, link);
    return self;
}

static void *alloc_from(slab *self, size_t bytes)
{
    block *taken = self->free;

    if (taken)
        self->free = taken->next;
    else
        taken = self->blocks + self->used++ * self->block_bytes / sizeof *taken;
    ASAN_UNPOISON_MEMORY_REGION(taken, sizeof *taken + bytes);
    (void)bytes;
    taken->owner = self;
    self->taken++;
    if (is_full(self))
        LIST_REMOVE(self, link);
    return taken + 1;
}

static void *alloc_large(size_t bytes)
{
    block *taken = malloc(sizeof *taken + bytes);

    if (!taken)
        return NULL;
    taken->owner = NULL;
    return taken + 1;
}

void *rondel__slabs_alloc(rondel_slabs *slabs, size_t bytes)
{
    size_t size_class = (sizeof(block) + bytes - 1) / CLASS_BYTES;
    slab *self;

    if (size_class >= RONDEL_SLAB_CLASSES)
        return alloc_large(bytes);
    self = LIST_FIRST(&slabs->partial[size_class]);
    if (!self)
        self = new_slab(&slabs->partial[size_class],
                        (size_class + 1) * CLASS_BYTES);
    return self ? alloc_from(self, bytes) : NULL;
}

void rondel__slabs_free(rondel_slabs *slabs, void *memory)
{
    block *freed = (block *)memory - 1;
    slab *self = freed->owner;
    struct rondel_slab_list *partial;

    if (!self) {
        free(freed);
        return;
    }
    partial = &slabs->partial[self->block_bytes / CLASS_BYTES - 1];
    if (is_full(self))
        LIST_INSERT_HEAD(partial, self, link);
    ASAN_POISON_MEMORY_REGION(freed + 1, self->block_bytes - sizeof *freed);
    freed->next = self->free;
    self->free = freed;
    /* Keep the last slab, or a lone block would cost a malloc() each time. */
    if (--self->taken == 0 &&
        (LIST_FIRST(partial) != self || LIST_NEXT(self, link))) {
        LIST_REMOVE(self, link);
        free(self);
    }
}

void rondel__slabs_destroy(rondel_slabs *slabs)
{
    /* Only one empty slab of each size is ever kept. */
    for (int size_class = 0; size_class < RONDEL_SLAB_CLASSES; size_class++) {
        free(LIST_FIRST(&slabs->partial[size_class]));
        LIST_INIT(&slabs->partial[size_class]);
    }
}
