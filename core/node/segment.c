#include "core/node/segment.h"

#include "core/util/status.h"
#include "core/util/util.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* The start of each rank's part. Peers read `listener` after every store they
 * publish, so it has a line to itself and changes only around a sleep. */
typedef struct wake_state {
    _Alignas(RONDEL_LINE_BYTES) _Atomic rondel_sleeper listener;
    _Alignas(RONDEL_LINE_BYTES) rondel_doorbell thread_doorbell;
    rondel_doorbell caller_doorbell;
} wake_state;

struct rondel_segment {
    const rondel_os *os;
    rondel_region parts;
    size_t reserved_bytes; /* of each part */
    int local_rank, local_size;
    bool pinned;
    wake_state *states[]; /* [local_size] */
};

static rondel_doorbell *doorbell_of(wake_state *at, rondel_sleeper sleeper)
{
    return sleeper == RONDEL_SLEEPER_CALLER ? &at->caller_doorbell
                                            : &at->thread_doorbell;
}

static size_t segment_bytes(const rondel_segment *self)
{
    return self->parts.stride * (size_t)self->local_size;
}

size_t rondel__segment_footprint(size_t bytes)
{
    return rondel__round_up(bytes, (size_t)sysconf(_SC_PAGESIZE));
}

static rondel_status create(const rondel_os *os, size_t bytes, int local_rank,
                            int local_size, rondel_segment **self)
{
    size_t header_bytes = rondel__segment_footprint(sizeof(wake_state));

    *self = malloc(sizeof **self + (size_t)local_size * sizeof(wake_state *));
    if (!*self)
        return rondel__no_memory("the shared segment");
    **self = (rondel_segment){.os = os,
                              .parts.stride = header_bytes + bytes,
                              .reserved_bytes = header_bytes,
                              .local_rank = local_rank,
                              .local_size = local_size};
    return RONDEL_OK;
}

static rondel_status map(rondel_segment *self, int flags, int fd)
{
    void *base =
        mmap(NULL, segment_bytes(self), PROT_READ | PROT_WRITE, flags, fd, 0);

    if (base == MAP_FAILED)
        return rondel__fail_errno("cannot map the shared segment");
    self->parts.base = base;
    for (int i = 0; i < self->local_size; i++)
        self->states[i] = rondel__region_at(self->parts, i);
    return RONDEL_OK;
}

static rondel_status init_doorbells(rondel_segment *self)
{
    wake_state *mine = self->states[self->local_rank];
    rondel_status status = self->os->doorbell_init(&mine->thread_doorbell);

    return status == RONDEL_OK ? self->os->doorbell_init(&mine->caller_doorbell)
                               : status;
}

/* Each rank backs its own part, so that the pages are near it. */
static rondel_status attach(rondel_segment *self,
                            const rondel_topology *topology, int fd)
{
    size_t part_bytes = self->parts.stride;
    rondel_status status = map(self, MAP_SHARED, fd);

    if (status != RONDEL_OK)
        return status;
    rondel__topology_place_memory(topology, self->states[self->local_rank],
                                  part_bytes);
    status = self->os->memory_reserve(fd, (size_t)self->local_rank * part_bytes,
                                      part_bytes);
    return status == RONDEL_OK ? init_doorbells(self) : status;
}

static rondel_status publish(rondel_status status, rondel_segment *self,
                             rondel_segment **out)
{
    if (status != RONDEL_OK)
        rondel__segment_close(self);
    *out = status == RONDEL_OK ? self : NULL;
    return status;
}

rondel_status rondel__segment_open_shared(const rondel_bootstrap *local,
                                          const rondel_os *os,
                                          const rondel_topology *topology,
                                          size_t bytes, rondel_segment **out)
{
    const rondel_placement *placement = local->placement;
    rondel_segment *made;
    int fd = -1;
    rondel_status status =
        create(os, bytes, placement->local_rank, placement->local_size, &made);

    if (status == RONDEL_OK && rondel__exceeds_file_limit(segment_bytes(made)))
        status = rondel__fail(RONDEL_ERR_SYSTEM,
                              "the file size limit (ulimit -f) is below the "
                              "%zu bytes of the shared segment",
                              segment_bytes(made));
    if (status == RONDEL_OK && placement->local_rank == 0)
        status = os->memory_create(segment_bytes(made), &fd);
    status = rondel__bootstrap_agree(local, status);
    if (status == RONDEL_OK)
        status = rondel__fd_broadcast(os, local, &fd);
    if (status == RONDEL_OK && made)
        status = rondel__bootstrap_agree(local, attach(made, topology, fd));
    if (fd >= 0)
        close(fd);
    return publish(status, made, out);
}

rondel_status rondel__segment_open_private(const rondel_os *os, size_t bytes,
                                           rondel_segment **out)
{
    rondel_segment *made;
    rondel_status status = create(os, bytes, 0, 1, &made);

    if (status == RONDEL_OK)
        status = map(made, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    if (status == RONDEL_OK)
        status = init_doorbells(made);
    return publish(status, made, out);
}

void rondel__segment_close(rondel_segment *self)
{
    if (self && self->parts.base && !self->pinned)
        munmap(self->parts.base, segment_bytes(self));
    free(self);
}

void rondel__segment_share_doorbells(rondel_segment *self, int local_rank,
                                     const rondel_segment *owner,
                                     int owner_local_rank)
{
    self->states[local_rank] = owner->states[owner_local_rank];
}

void rondel__segment_pin(rondel_segment *self)
{
    self->pinned = true;
}

rondel_region rondel__segment_reserve(rondel_segment *self, size_t bytes)
{
    rondel_region region = self->parts;

    region.base += self->reserved_bytes;
    self->reserved_bytes += rondel__segment_footprint(bytes);
    assert(self->reserved_bytes <= region.stride);
    return region;
}

/* A notifier stores data and then reads `listener`. A sleeper stores `listener`
 * and then reads the data. With this in between, one of them sees the other. */
static void full_fence(void)
{
#ifdef __SANITIZE_THREAD__ /* which rejects fences */
    atomic_int dummy = 0;

    atomic_fetch_add(&dummy, 0);
#else
    atomic_thread_fence(memory_order_seq_cst);
#endif
}

void rondel__segment_notify(rondel_segment *self)
{
    full_fence();
    for (int peer = 0; peer < self->local_size; peer++) {
        wake_state *at = self->states[peer];
        rondel_sleeper sleeper;

        if (peer == self->local_rank ||
            !atomic_load_explicit(&at->listener, memory_order_relaxed))
            continue;
        sleeper = atomic_exchange(&at->listener, RONDEL_SLEEPER_NONE);
        if (sleeper != RONDEL_SLEEPER_NONE)
            self->os->doorbell_ring(doorbell_of(at, sleeper));
    }
}

void rondel__segment_notify_all(rondel_segment *self)
{
    rondel__segment_notify(self);
    for (int peer = 0; peer < self->local_size; peer++)
        if (peer != self->local_rank)
            self->os->doorbell_ring(&self->states[peer]->thread_doorbell);
}

uint32_t rondel__segment_doorbell_count(rondel_segment *self,
                                        rondel_sleeper sleeper)
{
    return atomic_load(
        &doorbell_of(self->states[self->local_rank], sleeper)->count);
}

void rondel__segment_listen(rondel_segment *self, rondel_sleeper sleeper)
{
    wake_state *mine = self->states[self->local_rank];

    if (atomic_load(&mine->listener) == sleeper)
        return;
    atomic_store(&mine->listener, sleeper);
    full_fence();
}

void rondel__segment_sleep(rondel_segment *self, rondel_sleeper sleeper,
                           uint32_t count, uint64_t timeout_ns)
{
    self->os->doorbell_wait(
        doorbell_of(self->states[self->local_rank], sleeper), count,
        timeout_ns);
}

void rondel__segment_wake(rondel_segment *self, rondel_sleeper sleeper)
{
    self->os->doorbell_ring(
        doorbell_of(self->states[self->local_rank], sleeper));
}
