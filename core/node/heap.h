/*
 * The allocator behind rondel_alloc(). It hands out blocks of this rank's range
 * of the heap file, and tells the data path where tensors lie in that file.
 */
#ifndef RONDEL_CORE_NODE_HEAP_H
#define RONDEL_CORE_NODE_HEAP_H

#include "core/node/heap_file.h"

#define RONDEL_NOT_SHARED UINT64_MAX

typedef struct rondel_heap rondel_heap;

/* Collective on the node; all its ranks succeed, or all fail. */
rondel_status rondel__heap_open(const rondel_bootstrap *local,
                                const rondel_os *os, rondel_heap **out);

/* The heap lasts until its last block is freed too. NULL is ignored. */
void rondel__heap_close(rondel_heap *self);

/* Any thread may call these two. The first gives ordinary memory if the heap is
 * NULL or has no room, and NULL if there is none of that either. */
void *rondel__heap_alloc(rondel_heap *self, size_t bytes);
void rondel__heap_free(void *memory);

/* ---- For the progress owner ---- */

/* Only the progress owner maps the peers' ranges, so that needs no lock. */
rondel_heap_file *rondel__heap_file(rondel_heap *self);

/* Where some memory lies in this rank's range, or RONDEL_NOT_SHARED. */
static inline uint64_t rondel__heap_offset(const rondel_heap_file *file,
                                           const void *memory, size_t bytes)
{
    const rondel_heap_view *own = rondel__heap_file_own(file);
    size_t mapped_bytes = own->mapped_bytes, offset;

    if (bytes > mapped_bytes || mapped_bytes == 0 || file->detached)
        return RONDEL_NOT_SHARED;
    offset = (uintptr_t)memory - (uintptr_t)own->base;
    return offset <= mapped_bytes - bytes ? offset : RONDEL_NOT_SHARED;
}

/* If the memory is the heap's, put it and its contents out of the peers' reach.
 * The heap is then ordinary memory for good. No other thread may be writing
 * these bytes. */
void rondel__heap_unshare(rondel_heap *self, void *memory, size_t bytes);

#endif
