#include "core/node/heap.h"

#include "core/containers/hash.h"
#include "core/containers/hash_table.h"

#include <stdlib.h>
#include <unistd.h>

/* Pages that no block uses are kept up to this much, since a training step
 * frees and allocates the same buffers again and again. */
#define CACHE_BYTES (128 * RONDEL_MIB)

/* Memory is reserved and released by the huge page. */
#define PAGE_BYTES RONDEL_HUGE_PAGE_BYTES

typedef struct page {
    uint16_t blocks; /* that lie on it, wholly or in part */
    bool reserved;
} page;

/* This is kept apart from the memory, which a forked child sees change. */
typedef struct block {
    rondel_hash_link link;
    rondel_bounds interval;
} block;

struct rondel_heap {
    LIST_ENTRY(rondel_heap) link;
    rondel_heap_file file;
    rondel_free_list free;
    rondel_hash_table blocks; /* by their start */
    page *pages;
    size_t idle_pages; /* reserved, and without blocks */
    bool closed;
};

/* A block is freed by its address alone, and a fork concerns every heap. So the
 * process has a list of them. Its lock guards the heaps too. */
static struct {
    pthread_mutex_t lock;
    pthread_once_t forks_are_watched;
    LIST_HEAD(, rondel_heap) list;
} heaps = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_ONCE_INIT, {NULL}};

static void lock(void)
{
    pthread_mutex_lock(&heaps.lock);
}

static void unlock(void)
{
    pthread_mutex_unlock(&heaps.lock);
}

/* What a child writes or frees must not reach its parent. */
static void detach_in_child(void)
{
    rondel_heap *heap;

    LIST_FOREACH (heap, &heaps.list, link)
        rondel__heap_file_detach(&heap->file);
    unlock();
}

static void watch_forks(void)
{
    pthread_atfork(lock, unlock, detach_in_child);
}

/* ---- Pages ---- */

/* Here an interval counts pages. */
static rondel_bounds pages_under(rondel_bounds bytes)
{
    return (rondel_bounds){bytes.start / PAGE_BYTES,
                           rondel__divide_up(bytes.end, PAGE_BYTES)};
}

static rondel_bounds bytes_of(size_t first_page, size_t end_page)
{
    return (rondel_bounds){first_page * PAGE_BYTES, end_page * PAGE_BYTES};
}

static bool is_idle(page any)
{
    return any.reserved && any.blocks == 0;
}

/* The highest go first, since the lowest are reused first. */
static void trim(rondel_heap *self)
{
    size_t most = self->closed ? 0 : CACHE_BYTES / PAGE_BYTES;
    size_t at = rondel__heap_file_own(&self->file)->mapped_bytes / PAGE_BYTES;

    while (self->idle_pages > most) {
        size_t end;

        while (!is_idle(self->pages[at - 1]))
            at--;
        for (end = at; self->idle_pages > most && is_idle(self->pages[at - 1]);
             self->idle_pages--)
            self->pages[--at].reserved = false;
        rondel__heap_file_release(&self->file, bytes_of(at, end));
    }
}

/* The pages are then idle, even if only some could be had. */
static bool reserve_pages(rondel_heap *self, rondel_bounds pages)
{
    for (size_t at = pages.start, end; at < pages.end; at = end + 1) {
        for (end = at; end < pages.end && !self->pages[end].reserved;)
            end++;
        if (end > at && rondel__heap_file_reserve(
                            &self->file, bytes_of(at, end)) != RONDEL_OK)
            return false;
        self->idle_pages += end - at;
        while (at < end)
            self->pages[at++].reserved = true;
    }
    return true;
}

static void hold_pages(rondel_heap *self, rondel_bounds pages)
{
    for (size_t at = pages.start; at < pages.end; at++)
        self->idle_pages -= self->pages[at].blocks++ == 0;
}

static void drop_pages(rondel_heap *self, rondel_bounds pages)
{
    for (size_t at = pages.start; at < pages.end; at++)
        self->idle_pages += --self->pages[at].blocks == 0;
}

/* ---- Heaps ---- */

static void destroy(rondel_heap *self)
{
    rondel__heap_file_close(&self->file);
    rondel__free_list_destroy(&self->free);
    rondel__hash_table_destroy(&self->blocks);
    free(self->pages);
    free(self);
}

/* Release the pages that are too many, and the heap once it has no more use. */
static void settle(rondel_heap *self)
{
    trim(self);
    if (self->closed && self->blocks.count == 0) {
        LIST_REMOVE(self, link);
        destroy(self);
    }
}

static rondel_status init_tables(rondel_heap *self)
{
    size_t bytes = self->file.range_bytes;

    self->pages = calloc(bytes / PAGE_BYTES, sizeof *self->pages);
    return self->pages && rondel__free_list_init(&self->free, bytes) &&
                   rondel__hash_table_init(&self->blocks)
               ? RONDEL_OK
               : rondel__no_memory("shared tensors");
}

rondel_status rondel__heap_open(const rondel_bootstrap *local,
                                const rondel_os *os, rondel_heap **out)
{
    rondel_heap *self = calloc(1, sizeof *self);
    rondel_status status = rondel__bootstrap_agree(
        local, self ? RONDEL_OK : rondel__no_memory("shared tensors"));

    *out = NULL;
    if (status != RONDEL_OK || !self) {
        free(self);
        return status;
    }
    status = rondel__heap_file_open(&self->file, local, os);
    if (status == RONDEL_OK)
        status = rondel__bootstrap_agree(local, init_tables(self));
    if (status != RONDEL_OK) {
        destroy(self);
        return status;
    }
    pthread_once(&heaps.forks_are_watched, watch_forks);
    lock();
    LIST_INSERT_HEAD(&heaps.list, self, link);
    unlock();
    *out = self;
    return RONDEL_OK;
}

void rondel__heap_close(rondel_heap *self)
{
    if (!self)
        return;
    lock();
    rondel__heap_file_unmap_peers(&self->file);
    self->closed = true;
    settle(self);
    unlock();
}

rondel_heap_file *rondel__heap_file(rondel_heap *self)
{
    return &self->file;
}

static bool lies_in(const rondel_heap *self, const void *memory)
{
    const rondel_heap_view *own = rondel__heap_file_own(&self->file);
    size_t mapped_bytes = own->mapped_bytes;

    return mapped_bytes > 0 &&
           (uintptr_t)memory - (uintptr_t)own->base < mapped_bytes;
}

/* Writing to a page of a detached view copies it. */
void rondel__heap_unshare(rondel_heap *self, void *memory, size_t bytes)
{
    size_t step = (size_t)sysconf(_SC_PAGESIZE);
    volatile char *start = memory;

    if (!lies_in(self, memory))
        return;
    lock();
    rondel__heap_file_detach(&self->file);
    unlock();
    for (size_t at = 0; at < bytes; at += step - (uintptr_t)&start[at] % step) {
        char value = start[at];

        start[at] = value;
    }
}

/* ---- Blocks ---- */

static uint64_t hash_of(size_t offset)
{
    return rondel__hash(0, &offset, sizeof offset);
}

static bool place(rondel_heap *self, block *made, size_t bytes)
{
    if (self->file.detached ||
        !rondel__free_list_take(&self->free, bytes, &made->interval))
        return false;
    if (!reserve_pages(self, pages_under(made->interval))) {
        rondel__free_list_give(&self->free, made->interval);
        trim(self);
        return false;
    }
    hold_pages(self, pages_under(made->interval));
    rondel__hash_table_insert(&self->blocks, &made->link,
                              hash_of(made->interval.start));
    return true;
}

static void *alloc_shared(rondel_heap *self, size_t bytes)
{
    block *made = malloc(sizeof *made);
    void *memory = NULL;

    lock();
    if (made && place(self, made, bytes))
        memory =
            rondel__heap_file_own(&self->file)->base + made->interval.start;
    else
        free(made);
    unlock();
    return memory;
}

void *rondel__heap_alloc(rondel_heap *self, size_t bytes)
{
    void *memory;

    if (bytes > PTRDIFF_MAX - RONDEL_LINE_BYTES)
        return NULL;
    bytes = rondel__round_up(rondel__max(bytes, 1), RONDEL_LINE_BYTES);
    memory = self ? alloc_shared(self, bytes) : NULL;
    return memory ? memory : aligned_alloc(RONDEL_LINE_BYTES, bytes);
}

static block *find_block(const rondel_heap *self, const void *memory)
{
    size_t offset =
        (uintptr_t)memory - (uintptr_t)rondel__heap_file_own(&self->file)->base;
    rondel_hash_link *link =
        rondel__hash_table_chain(&self->blocks, hash_of(offset));

    while (link && ((block *)link)->interval.start != offset)
        link = link->next;
    return (block *)link;
}

static void free_block(rondel_heap *self, block *gone)
{
    rondel__hash_table_remove(&self->blocks, &gone->link);
    rondel__free_list_give(&self->free, gone->interval);
    drop_pages(self, pages_under(gone->interval));
    free(gone);
    settle(self);
}

static bool free_shared(const void *memory)
{
    rondel_heap *heap;

    LIST_FOREACH (heap, &heaps.list, link) {
        block *found = find_block(heap, memory);

        if (found) {
            free_block(heap, found);
            return true;
        }
    }
    return false;
}

void rondel__heap_free(void *memory)
{
    bool was_shared;

    lock();
    was_shared = free_shared(memory);
    unlock();
    if (!was_shared)
        free(memory);
}
