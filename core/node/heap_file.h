/*
 * The file in which a node's ranks keep their shared tensors.
 *
 * It is sparse, and has one *range* for each local rank. Only that rank gives
 * its range pages and takes them away. A rank maps a range when it first needs
 * to, so a job without shared tensors pays one descriptor and nothing else.
 */
#ifndef RONDEL_CORE_NODE_HEAP_FILE_H
#define RONDEL_CORE_NODE_HEAP_FILE_H

#include "core/containers/free_list.h"
#include "core/net/bootstrap.h"
#include "core/os/os.h"
#include "core/util/util.h"

/* The addresses of one range. They stay fixed while more of it is mapped. */
typedef struct rondel_heap_view {
    char *base;
    _Atomic size_t mapped_bytes; /* Read `base` only once this is above 0. */
} rondel_heap_view;

typedef struct rondel_heap_file {
    const rondel_os *os;
    int fd;
    size_t range_bytes;
    int local_rank, local_size;
    rondel_heap_view *views; /* [local_size] */
    atomic_bool detached;    /* The own view no longer writes to the file. */
} rondel_heap_file;

/* Collective on the node; all its ranks succeed, or all fail. Call
 * rondel__heap_file_close() whatever this returns. */
rondel_status rondel__heap_file_open(rondel_heap_file *self,
                                     const rondel_bootstrap *local,
                                     const rondel_os *os);
void rondel__heap_file_close(rondel_heap_file *self);

/* Map at least the first `bytes` of a rank's range. */
rondel_status rondel__heap_file_map(rondel_heap_file *self, int local_rank,
                                    size_t bytes);
void rondel__heap_file_unmap_peers(rondel_heap_file *self);

/* These take whole huge pages of the own range. Once they are reserved,
 * touching them cannot raise SIGBUS. */
rondel_status rondel__heap_file_reserve(rondel_heap_file *self,
                                        rondel_bounds pages);
void rondel__heap_file_release(rondel_heap_file *self, rondel_bounds pages);

/* Make the own view copy-on-write, at the same addresses. No write is lost,
 * even if another thread makes it meanwhile. */
void rondel__heap_file_detach(rondel_heap_file *self);

static inline const rondel_heap_view *
rondel__heap_file_own(const rondel_heap_file *self)
{
    return &self->views[self->local_rank];
}

#endif
