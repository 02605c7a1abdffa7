#include "core/node/heap_file.h"

#include "core/node/segment.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* The most that all ranges together may take of a process's addresses. */
#define MOST_FILE_BYTES ((uint64_t)16 << 40)

static uint64_t limit_of(int resource)
{
    struct rlimit limit;

    return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY
               ? limit.rlim_cur
               : UINT64_MAX;
}

/* A rank that cannot map a peer's range would have to fail in mid-transfer. */
static rondel_status check_address_space(void)
{
    return limit_of(RLIMIT_AS) == UINT64_MAX && SIZE_MAX > MOST_FILE_BYTES
               ? RONDEL_OK
               : rondel__fail(RONDEL_ERR_SYSTEM,
                              "the address space is limited (ulimit -v)");
}

/* A range can hold all of the host's memory, as far as the limits allow. */
static rondel_status create(rondel_heap_file *self)
{
    uint64_t memory_bytes =
        (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t file_bytes = rondel__min(limit_of(RLIMIT_FSIZE), MOST_FILE_BYTES);
    uint64_t ranks = (uint64_t)self->local_size;
    uint64_t pages =
        rondel__min(memory_bytes, file_bytes / ranks) / RONDEL_HUGE_PAGE_BYTES;

    if (pages == 0)
        return rondel__fail(RONDEL_ERR_SYSTEM,
                            "the file size limit (ulimit -f) is too low");
    return self->os->memory_create(pages * RONDEL_HUGE_PAGE_BYTES * ranks,
                                   &self->fd);
}

static rondel_status prepare(rondel_heap_file *self)
{
    rondel_status status = check_address_space();

    if (!self->os->memory_release)
        return rondel__fail(RONDEL_ERR_UNSUPPORTED,
                            "POSIX cannot free a part of shared memory");
    self->views = calloc((size_t)self->local_size, sizeof *self->views);
    if (!self->views)
        return rondel__no_memory("shared tensors");
    return status == RONDEL_OK && self->local_rank == 0 ? create(self) : status;
}

static rondel_status measure(rondel_heap_file *self)
{
    struct stat facts;

    if (fstat(self->fd, &facts) != 0)
        return rondel__fail_errno("fstat");
    self->range_bytes = (size_t)facts.st_size / (size_t)self->local_size;
    return RONDEL_OK;
}

rondel_status rondel__heap_file_open(rondel_heap_file *self,
                                     const rondel_bootstrap *local,
                                     const rondel_os *os)
{
    rondel_status status;

    *self = (rondel_heap_file){.os = os,
                               .fd = -1,
                               .local_rank = local->placement->local_rank,
                               .local_size = local->placement->local_size};
    status = rondel__bootstrap_agree(local, prepare(self));
    if (status == RONDEL_OK)
        status = rondel__fd_broadcast(os, local, &self->fd);
    return status == RONDEL_OK ? rondel__bootstrap_agree(local, measure(self))
                               : status;
}

static off_t offset_in_file(const rondel_heap_file *self, int local_rank,
                            size_t offset)
{
    return (off_t)((size_t)local_rank * self->range_bytes + offset);
}

/* A huge page can be mapped only at an address that is aligned to it. */
static rondel_status reserve_addresses(rondel_heap_view *view, size_t bytes)
{
    char *start = mmap(NULL, bytes + RONDEL_HUGE_PAGE_BYTES, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    size_t head_bytes = -(uintptr_t)start % RONDEL_HUGE_PAGE_BYTES;

    if (start == MAP_FAILED)
        return rondel__fail_errno("cannot map shared tensors");
    view->base = start + head_bytes;
    if (head_bytes > 0)
        munmap(start, head_bytes);
    munmap(view->base + bytes, RONDEL_HUGE_PAGE_BYTES - head_bytes);
    return RONDEL_OK;
}

static bool map_over(const rondel_heap_file *self, int local_rank,
                     rondel_bounds part, int flags)
{
    return mmap(self->views[local_rank].base + part.start,
                part.end - part.start, PROT_READ | PROT_WRITE,
                flags | MAP_FIXED, self->fd,
                offset_in_file(self, local_rank, part.start)) != MAP_FAILED;
}

rondel_status rondel__heap_file_map(rondel_heap_file *self, int local_rank,
                                    size_t bytes)
{
    rondel_heap_view *view = &self->views[local_rank];
    rondel_bounds more = {view->mapped_bytes,
                          rondel__round_up(bytes, RONDEL_HUGE_PAGE_BYTES)};
    rondel_status status = RONDEL_OK;

    if (more.end <= more.start)
        return RONDEL_OK;
    if (more.end > self->range_bytes)
        return rondel__fail(RONDEL_ERR_PROTOCOL,
                            "a shared tensor lies outside its rank's memory");
    if (!view->base)
        status = reserve_addresses(view, self->range_bytes);
    if (status != RONDEL_OK)
        return status;
    if (!map_over(self, local_rank, more, MAP_SHARED))
        return rondel__fail_errno("cannot map shared tensors");
    view->mapped_bytes = more.end;
    return RONDEL_OK;
}

static void unmap(rondel_heap_file *self, int local_rank)
{
    rondel_heap_view *view = &self->views[local_rank];

    if (view->base)
        munmap(view->base, self->range_bytes);
    view->base = NULL;
    view->mapped_bytes = 0;
}

void rondel__heap_file_unmap_peers(rondel_heap_file *self)
{
    for (int peer = 0; peer < self->local_size; peer++)
        if (peer != self->local_rank)
            unmap(self, peer);
}

void rondel__heap_file_close(rondel_heap_file *self)
{
    for (int rank = 0; self->views && rank < self->local_size; rank++)
        unmap(self, rank);
    free(self->views);
    if (self->fd >= 0)
        close(self->fd);
}

rondel_status rondel__heap_file_reserve(rondel_heap_file *self,
                                        rondel_bounds pages)
{
    size_t offset = (size_t)offset_in_file(self, self->local_rank, pages.start);
    size_t bytes = pages.end - pages.start;
    rondel_status status =
        rondel__heap_file_map(self, self->local_rank, pages.end);

    if (status != RONDEL_OK)
        return status;
    self->os->memory_prefer_huge(
        self->fd, offset, rondel__heap_file_own(self)->base + pages.start,
        bytes);
    status = self->os->memory_reserve(self->fd, offset, bytes);
    if (status != RONDEL_OK)
        rondel__heap_file_release(self, pages);
    return status;
}

/* A detached view leaves the file alone, since its pages may be a parent's. */
void rondel__heap_file_release(rondel_heap_file *self, rondel_bounds pages)
{
    size_t bytes = pages.end - pages.start;

    if (self->detached)
        madvise(rondel__heap_file_own(self)->base + pages.start, bytes,
                MADV_DONTNEED);
    else
        self->os->memory_release(
            self->fd,
            (size_t)offset_in_file(self, self->local_rank, pages.start), bytes);
}

/* A host that never overcommits may refuse, and unmap the view as it does. */
void rondel__heap_file_detach(rondel_heap_file *self)
{
    rondel_bounds all = {0, rondel__heap_file_own(self)->mapped_bytes};

    if (atomic_exchange(&self->detached, true) || all.end == 0)
        return;
    if (!map_over(self, self->local_rank, all, MAP_PRIVATE | MAP_NORESERVE))
        map_over(self, self->local_rank, all, MAP_SHARED);
}
