#include "core/node/segment.h"

#include "core/util/status.h"
#include "core/util/util.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SET_WORDS = RONDEL_MOST_GROUPS / 64 };

/* The start of each rank's part. Peers read the first line after every store
 * they publish, so it holds only what seldom changes. */
typedef struct wake_state {
    _Alignas(RONDEL_LINE_BYTES) _Atomic rondel_sleeper listener;
    atomic_bool idle;
    _Alignas(RONDEL_LINE_BYTES) rondel_doorbell thread_doorbell;
    rondel_doorbell caller_doorbell;
    _Atomic uint64_t notified[SET_WORDS]; /* a bit for each group */
    atomic_bool any_notified;
} wake_state;

/* Where a local rank's doorbells are, and its number for this group. */
typedef struct member {
    wake_state *state;
    int group;
} member;

struct rondel_segment {
    const rondel_os *os;
    rondel_region parts;
    size_t reserved_bytes; /* of each part */
    int local_rank, local_size;
    atomic_int users;
    member members[]; /* [local_size] */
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

    *self = malloc(sizeof **self + (size_t)local_size * sizeof(member));
    if (!*self)
        return rondel__no_memory("the shared segment");
    **self = (rondel_segment){.os = os,
                              .parts.stride = header_bytes + bytes,
                              .reserved_bytes = header_bytes,
                              .local_rank = local_rank,
                              .local_size = local_size,
                              .users = 1};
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
        self->members[i] = (member){.state = rondel__region_at(self->parts, i)};
    return RONDEL_OK;
}

static rondel_status init_doorbells(rondel_segment *self)
{
    wake_state *mine = self->members[self->local_rank].state;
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
    rondel__topology_place_memory(
        topology, self->members[self->local_rank].state, part_bytes);
    status = self->os->memory_reserve(fd, (size_t)self->local_rank * part_bytes,
                                      part_bytes);
    return status == RONDEL_OK ? init_doorbells(self) : status;
}

static void destroy(rondel_segment *self)
{
    if (self && self->parts.base)
        munmap(self->parts.base, segment_bytes(self));
    free(self);
}

static rondel_status publish(rondel_status status, rondel_segment *self,
                             rondel_segment **out)
{
    if (status != RONDEL_OK)
        destroy(self);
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
    if (self && --self->users == 0)
        destroy(self);
}

void rondel__segment_share_doorbells(rondel_segment *self, int local_rank,
                                     const rondel_segment *owner,
                                     int owner_local_rank, int group)
{
    self->members[local_rank] =
        (member){owner->members[owner_local_rank].state, group};
}

static void unpin(void *self)
{
    rondel__segment_close(self);
}

void rondel__segment_pin(rondel_segment *self, const rondel_comm *comm)
{
    self->users++;
    rondel__comm_release_later(comm, unpin, self);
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

/* Unlike the doorbells, this flag is in the group's own segment. */
static atomic_bool *idle_flag(const rondel_segment *self, int local_rank)
{
    return &((wake_state *)rondel__region_at(self->parts, local_rank))->idle;
}

static void end_idleness(rondel_segment *self, int peer)
{
    member to = self->members[peer];

    if (!atomic_exchange(idle_flag(self, peer), false))
        return;
    to.state->notified[to.group / 64] |= UINT64_C(1) << to.group % 64;
    to.state->any_notified = true;
    full_fence();
}

void rondel__segment_notify(rondel_segment *self)
{
    full_fence();
    for (int peer = 0; peer < self->local_size; peer++) {
        wake_state *at = self->members[peer].state;
        rondel_sleeper sleeper;

        if (peer == self->local_rank)
            continue;
        if (atomic_load_explicit(idle_flag(self, peer), memory_order_relaxed))
            end_idleness(self, peer);
        if (!atomic_load_explicit(&at->listener, memory_order_relaxed))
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
            self->os->doorbell_ring(
                &self->members[peer].state->thread_doorbell);
}

void rondel__segment_set_idle(rondel_segment *self, bool idle)
{
    atomic_store(idle_flag(self, self->local_rank), idle);
    full_fence();
}

bool rondel__segment_is_idle(const rondel_segment *self)
{
    return atomic_load(idle_flag(self, self->local_rank));
}

int rondel__segment_take_notified(rondel_segment *self)
{
    wake_state *mine = self->members[self->local_rank].state;

    if (!mine->any_notified)
        return -1;
    mine->any_notified = false;
    for (int word = 0; word < SET_WORDS; word++) {
        uint64_t bits = mine->notified[word];

        if (bits == 0)
            continue;
        mine->notified[word] &= ~(bits & -bits);
        mine->any_notified = true;
        return word * 64 + __builtin_ctzll(bits);
    }
    return -1;
}

uint32_t rondel__segment_doorbell_count(rondel_segment *self,
                                        rondel_sleeper sleeper)
{
    return atomic_load(
        &doorbell_of(self->members[self->local_rank].state, sleeper)->count);
}

void rondel__segment_listen(rondel_segment *self, rondel_sleeper sleeper)
{
    wake_state *mine = self->members[self->local_rank].state;

    if (atomic_load(&mine->listener) == sleeper)
        return;
    atomic_store(&mine->listener, sleeper);
    full_fence();
}

void rondel__segment_sleep(rondel_segment *self, rondel_sleeper sleeper,
                           uint32_t count, uint64_t timeout_ns)
{
    self->os->doorbell_wait(
        doorbell_of(self->members[self->local_rank].state, sleeper), count,
        timeout_ns);
}

void rondel__segment_wake(rondel_segment *self, rondel_sleeper sleeper)
{
    self->os->doorbell_ring(
        doorbell_of(self->members[self->local_rank].state, sleeper));
}
