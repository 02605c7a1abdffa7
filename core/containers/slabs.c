#include "core/containers/slabs.h"

#include "core/util/util.h"

#include <stdbool.h>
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
    slab *home;        /* while it is taken; NULL if it is too large for one */
    union block *next; /* while it is free */
    uint64_t alignment;
} block;

struct rondel_slab {
    LIST_ENTRY(rondel_slab) link;
    block *free;
    size_t block_bytes;
    size_t taken, carved; /* blocks */
    block blocks[];
};

static bool is_full(const slab *self)
{
    return (self->taken + 1) * self->block_bytes > SLAB_BYTES - sizeof *self;
}

static slab *open_slab(struct rondel_slab_list *open, size_t block_bytes)
{
    slab *self = malloc(SLAB_BYTES);

    if (!self)
        return NULL;
    *self = (slab){.block_bytes = block_bytes};
    ASAN_POISON_MEMORY_REGION(self->blocks, SLAB_BYTES - sizeof *self);
    LIST_INSERT_HEAD(open, self, link);
    return self;
}

static void *take_from(slab *self, size_t bytes)
{
    block *taken = self->free;

    if (taken)
        self->free = taken->next;
    else
        taken =
            self->blocks + self->carved++ * self->block_bytes / sizeof *taken;
    ASAN_UNPOISON_MEMORY_REGION(taken, sizeof *taken + bytes);
    (void)bytes;
    taken->home = self;
    self->taken++;
    if (is_full(self))
        LIST_REMOVE(self, link);
    return taken + 1;
}

static void *take_large(size_t bytes)
{
    block *taken = malloc(sizeof *taken + bytes);

    if (!taken)
        return NULL;
    taken->home = NULL;
    return taken + 1;
}

void *rondel__slabs_alloc(rondel_slabs *slabs, size_t bytes)
{
    size_t kind = (sizeof(block) + bytes - 1) / CLASS_BYTES;
    slab *self;

    if (kind >= RONDEL_SLAB_CLASSES)
        return take_large(bytes);
    self = LIST_FIRST(&slabs->open[kind]);
    if (!self)
        self = open_slab(&slabs->open[kind], (kind + 1) * CLASS_BYTES);
    return self ? take_from(self, bytes) : NULL;
}

static void give_to(slab *self, struct rondel_slab_list *open, block *given)
{
    if (is_full(self))
        LIST_INSERT_HEAD(open, self, link);
    ASAN_POISON_MEMORY_REGION(given + 1, self->block_bytes - sizeof *given);
    given->next = self->free;
    self->free = given;
    /* The last one stays, or a lone block would cost a slab each time. */
    if (--self->taken == 0 &&
        (LIST_FIRST(open) != self || LIST_NEXT(self, link))) {
        LIST_REMOVE(self, link);
        free(self);
    }
}

void rondel__slabs_free(rondel_slabs *slabs, void *memory)
{
    block *given = (block *)memory - 1;
    slab *self = given->home;

    if (self)
        give_to(self, &slabs->open[self->block_bytes / CLASS_BYTES - 1], given);
    else
        free(given);
}

void rondel__slabs_destroy(rondel_slabs *slabs)
{
    for (size_t kind = 0; kind < RONDEL_SLAB_CLASSES; kind++) {
        for (slab *self = LIST_FIRST(&slabs->open[kind]), *next; self;
             self = next) {
            next = LIST_NEXT(self, link);
            free(self);
        }
        LIST_INIT(&slabs->open[kind]);
    }
}
